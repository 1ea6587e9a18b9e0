"""What a handle may still spend. Ceilings are checked live up the tree, because siblings share their ancestors'."""

from collections.abc import Sequence

from msgspec.structs import astuple, replace

from toolnexus_sidecar.core.state import Handle, Session, Task
from toolnexus_sidecar.core.values import END_OF_TIME, NO_BUDGET, Budget, Limit

DEFAULT_TURNS = 6
DEFAULT_RUN_TURNS = 10
DEFAULT_CONCURRENT = 8
DEFAULT_DEPTH = 3
# No budget lifts this: a handle's id and the cost of its every step grow with its depth.
DEEPEST = 100


def overridden(budget: Budget, override: Budget) -> Budget:
    if override == NO_BUDGET:
        return budget
    return Budget(*(base if own is None else own for base, own in zip(astuple(budget), astuple(override), strict=True)))


def with_turns(budget: Budget, *, client_run: bool) -> Budget:
    if budget.max_turns is not None:
        return budget
    return replace(budget, max_turns=DEFAULT_RUN_TURNS if client_run else DEFAULT_TURNS)


def effective(own: Budget, ancestors: Sequence[Handle]) -> Budget:
    """A budget as hosts see it: with its defaults, and cut to what the ancestors have left."""
    tokens = own.max_tokens
    calls = own.max_tool_calls
    for ancestor in ancestors:
        tokens = _lesser(tokens, ancestor.budget.max_tokens, ancestor.usage.total_tokens)
        calls = _lesser(calls, ancestor.budget.max_tool_calls, ancestor.usage.tool_calls)
    return Budget(own.max_turns, tokens, calls, own.max_wall_ms, own.max_children, slots(own), depth(own, ancestors))


def _lesser(known: int | None, ceiling: int | None, used: int) -> int | None:
    """The lesser of `known` and what is left under the ceiling, where None stands for no limit."""
    if ceiling is None:
        return known
    left = max(0, ceiling - used)
    return left if known is None else min(known, left)


def slots(budget: Budget) -> int:
    return DEFAULT_CONCURRENT if budget.max_concurrent is None else budget.max_concurrent


def depth(own: Budget, ancestors: Sequence[Handle]) -> int:
    ceilings = [own.max_depth, *(ancestor.budget.max_depth for ancestor in ancestors)]
    return min(DEEPEST, min((ceiling for ceiling in ceilings if ceiling is not None), default=DEFAULT_DEPTH))


def tool_calls_left(session: Session, handle: Handle) -> int | None:
    left = None
    for holder in (handle, *session.ancestors(handle)):
        left = _lesser(left, holder.budget.max_tool_calls, holder.usage.tool_calls)
    return left


def wall_deadline(session: Session, handle: Handle, now: int) -> int:
    """When its wall budget, or an ancestor's, runs out if it runs from now on."""
    deadline = END_OF_TIME
    for holder in (handle, *session.ancestors(handle)):
        if (ceiling := holder.budget.max_wall_ms) is not None:
            running_since = holder.wall_since if holder.running_within else now
            deadline = min(deadline, running_since + ceiling - holder.wall_used)
    return deadline


def task_deadline(session: Session, task: Task, now: int) -> int:
    """When a run's timeout or a wall budget stops an unsettled task, if it runs from now on."""
    timeouts = [each.deadline or END_OF_TIME for each in session.lineage(task)]
    return min(wall_deadline(session, session.handle_of(task), now), *timeouts)


def spent(session: Session, handle: Handle, now: int) -> Limit | None:
    """The budget that stops wakes, spawns and model requests, if any."""
    for holder in (handle, *session.ancestors(handle)):
        if (ceiling := holder.budget.max_tokens) is not None and holder.usage.total_tokens >= ceiling:
            return Limit.MAX_TOKENS
    return Limit.MAX_WALL_MS if wall_deadline(session, handle, now) <= now else None

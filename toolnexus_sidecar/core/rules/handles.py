"""The tree: adding a handle, and moving one between states."""

from collections.abc import Iterator

from toolnexus_sidecar.core import budgets, texts
from toolnexus_sidecar.core.definitions import Agent
from toolnexus_sidecar.core.errors import Code, Refusal
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.records import BudgetSet, Spawned, StateChanged
from toolnexus_sidecar.core.state import Handle, Session
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.values import NO_BUDGET, Budget, Limit, State


def _limit_reached(handle: Handle, limit: Limit, message: str) -> Refusal:
    return Refusal(Code.LIMIT_REACHED, message, limit=limit, handle_id=handle.id)


def needs_to_wake(session: Session, handle_id: str) -> Iterator[HistoryKey]:
    """The handle, and the inline definition that its next task would run under."""
    yield HistoryKey(Kind.HANDLE, handle_id)
    if (handle := session.handles.get(handle_id)) and handle.inline:
        yield HistoryKey(Kind.DEFINITION, handle.inline)


def check_open(handle: Handle) -> None:
    if not handle.accepts_work:
        raise Refusal(Code.CLOSED, f"{handle.id} is closed", handle_id=handle.id)


def check_spawn(step: Step, parent: Handle) -> None:
    check_open(parent)
    ancestors = step.session.ancestors(parent)
    deepest = budgets.depth(parent.budget, ancestors)
    if len(ancestors) >= deepest:
        raise _limit_reached(parent, Limit.MAX_DEPTH, f"maxDepth {deepest} exceeded")
    most_children = parent.budget.max_children
    if most_children is not None and parent.children_spawned >= most_children:
        raise _limit_reached(parent, Limit.MAX_CHILDREN, f"maxChildren {most_children} exceeded")
    if limit := budgets.spent(step.session, parent, step.now):
        raise _limit_reached(parent, limit, texts.spawn_exhausted(limit))
    if step.session.handles_spawned >= (cap := step.caps.handles_per_session):
        raise Refusal(Code.OVERLOADED, f"the session has {cap} handles, which is limits.handles_per_session")


def has_free_slot(parent: Handle) -> bool:
    return parent.running_children < budgets.slots(parent.budget)


def check_slot(parent: Handle, *, may_wait: bool) -> None:
    """Refuses a child's task that would never get a slot, or that has none now and may not wait."""
    slots = budgets.slots(parent.budget)
    if not slots or not (may_wait or has_free_slot(parent)):
        raise _limit_reached(parent, Limit.MAX_CONCURRENT, f"{parent.id} is at maxConcurrent {slots}")


def spawn(
    step: Step, parent: Handle, agent: Agent, override: Budget = NO_BUDGET, call_id: str = "", client_run: bool = False
) -> Handle:
    handle_id = f"{parent.id}/{agent.name}.{parent.children_spawned + 1}"
    step.emit(Spawned(handle_id, 0, agent.name, parent.id, override, call_id))
    handle = step.session.handles[handle_id]
    take_budget(step, handle, agent, client_run=client_run)
    return handle


def take_budget(step: Step, handle: Handle, agent: Agent, *, client_run: bool) -> None:
    own = budgets.with_turns(budgets.overridden(agent.budget, handle.budget_override), client_run=client_run)
    effective = budgets.effective(own, step.session.ancestors(handle))
    if own != handle.budget or effective != handle.effective_budget:
        step.emit(BudgetSet(handle.id, 0, own, effective))


def set_state(step: Step, handle: Handle, state: State, task: int) -> None:
    if handle.state is not state:
        step.emit(StateChanged(handle.id, task, handle.state, state))
        # A slot may be free now, or the parent may have to suspend, resume or close in turn.
        step.revisit(handle.parent_id)

"""What a session's state wants done outside it: model requests, plans for compactions, and invocations.

The engine holds its own books against these values. So it needs no code of its own for recovery: after a load, or on
another replica, it is simply shown all the work that is open.
"""

from collections.abc import Iterable
from typing import NamedTuple

from toolnexus_sidecar.core import budgets, model_requests
from toolnexus_sidecar.core.compaction import WantedPlan
from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.estimates import Estimate, estimate
from toolnexus_sidecar.core.phases import InvocationPhase, Phase
from toolnexus_sidecar.core.records import (
    AccountSet,
    Dispatched,
    InvocationEnded,
    InvocationOpened,
    KeyUsed,
    Record,
    Requeued,
    Stage,
)
from toolnexus_sidecar.core.state import Session, Setbacks, Task, TaskId


class WantedReply(NamedTuple):
    """What admission must know of a task that needs a model's reply."""

    model_name: str
    setbacks: Setbacks
    # When a timeout or a wall budget stops the task.
    deadline: int
    request_bytes: int
    # The reply will be a Summary, and no turn.
    is_summary: bool = False
    # Set where an account pays for it.
    estimate: Estimate | None = None
    awaits_funds_since: int = 0


class TurnStatus(NamedTuple):
    # None where the task has no use for a reply now.
    wanted: WantedReply | None = None
    # The number of the request that it awaits, or zero.
    awaited_request: int = 0
    uncounted_requests: tuple[int, ...] = ()
    # Set where its compaction waits for a plan.
    wanted_plan: WantedPlan | None = None


class OpenInvocation(NamedTuple):
    spec: ToolSpec
    running: bool
    attempt: int
    sender: int
    open_time: int
    # A person has approved its call, so it runs only on a tool that takes its arguments the same way.
    is_approved: bool = False


class EndedInvocation(NamedTuple):
    # What whoever still runs it is told. None where it ended with a result.
    cancel_reason: Code | None


class Work(NamedTuple):
    """How some of a session's tasks and invocations stand."""

    turns: dict[TaskId, TurnStatus]
    invocations: dict[str, OpenInvocation | EndedInvocation]


def work_after(session: Session, records: Iterable[Record]) -> Work:
    """How the tasks and invocations stand that these records, just applied, were about."""
    task_ids: dict[tuple[str, int], None] = {}
    invocation_ids: dict[str, None] = {}
    for record in records:
        if isinstance(record, (InvocationOpened, Dispatched, Requeued, InvocationEnded)):
            invocation_ids[record.id] = None
        elif record.task and not isinstance(record, KeyUsed):
            task_ids[record.handle, record.task] = None
        elif type(record) is AccountSet:
            task_ids |= dict.fromkeys(_current_tasks(session))
    return work_of(session, task_ids, invocation_ids)


def open_work(session: Session) -> Work:
    return work_of(session, _current_tasks(session), session.invocations)


def _current_tasks(session: Session) -> list[TaskId]:
    return [task.id for handle in session.handles.values() if (task := handle.current)] if session.active else []


def work_of(session: Session, task_ids: Iterable[tuple[str, int]], invocation_ids: Iterable[str]) -> Work:
    """Those of the tasks and invocations that have finished must be in memory, or have been recalled."""
    turns = {TaskId(*task_id): _turn_status(session, session.find_task(*task_id)) for task_id in task_ids}
    return Work(turns, {invocation_id: _invocation_status(session, invocation_id) for invocation_id in invocation_ids})


def _turn_status(session: Session, task: Task | None) -> TurnStatus:
    if task is None:
        return TurnStatus()
    if not task.needs_reply:
        wanted_plan = model_requests.wanted_plan(session, task) if task.needs_plan else None
        return TurnStatus(None, 0, tuple(task.uncounted_requests), wanted_plan)
    deadline = budgets.task_deadline(session, task, session.time)
    model_name = model_requests.writer_model(session, task) if task.compacting else task.model_name
    request_bytes = model_requests.bytes_in_flight(session, task)
    is_summary = task.compacting is not None
    estimated = estimate(session, task) if session.account else None
    wanted = WantedReply(
        model_name, task.setbacks, deadline, request_bytes, is_summary, estimated, task.awaits_funds_since
    )
    awaited_request = task.model_requests if task.phase is Phase.AWAITING_MODEL else 0
    return TurnStatus(wanted, awaited_request, tuple(task.uncounted_requests))


def _invocation_status(session: Session, invocation_id: str) -> OpenInvocation | EndedInvocation:
    invocation = session.find_invocation(invocation_id)
    if invocation is None:
        return EndedInvocation(Code.TOOL_CANCELLED)
    if invocation.phase is InvocationPhase.ENDED:
        timed_out = invocation.code is Code.TOOL_TIMEOUT
        return EndedInvocation(invocation.code and (Code.TOOL_TIMEOUT if timed_out else Code.TOOL_CANCELLED))
    task = session.task(*invocation.task)
    spec = session.tool_of(task, invocation.stage, invocation.call_id)
    is_approved = invocation.stage is Stage.TOOL and task.open_calls[invocation.call_id].is_approved
    running = invocation.phase is InvocationPhase.RUNNING
    return OpenInvocation(spec, running, invocation.attempt, invocation.sender, invocation.open_time, is_approved)

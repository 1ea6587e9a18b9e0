"""What hosts see of a session: handles, results and invocations."""

from collections.abc import Iterator
from typing import NamedTuple

from toolnexus_sidecar.core import budgets, texts
from toolnexus_sidecar.core.records import Stage
from toolnexus_sidecar.core.state import Handle, Invocation, Phase, Session, Task, Wait
from toolnexus_sidecar.core.values import (
    NO_USAGE,
    Answer,
    Ending,
    HandleView,
    Limit,
    Request,
    State,
    Status,
    TaskResult,
    ToolRecord,
    WaitingOn,
    utf8_size,
)

_SHOWN_REQUESTS = 32
# Approvals carry whole arguments, and a view must fit a 4 MiB message.
_SHOWN_REQUEST_BYTES = 3 << 20
_WAITS = (
    (WaitingOn.TOOL, (Wait.TOOL,)),
    (WaitingOn.HOST, (Wait.HOST,)),
    (WaitingOn.CHILD, (Wait.CHILD, Wait.SUSPENDED_CHILD)),
    (WaitingOn.ANSWER, (Wait.ANSWER, Wait.SUSPENDED_CHILD)),
)


class Report(NamedTuple):
    """How a task stands."""

    number: int
    result: TaskResult
    pending: Request | None
    evidence: list[ToolRecord]
    # Of this task alone.
    turns: int
    # The provider's name for the model where it has replied, and the model's name in the config.
    replied_model: str
    model_name: str
    sequence: int


class Job(NamedTuple):
    """One attempt at an invocation, as whoever runs the tool gets it."""

    id: str
    call_id: str
    name: str
    arguments_json: str
    session_id: str
    handle_id: str
    labels: dict[str, str]
    attempt: int
    deadline: int
    answer: Answer | None
    traceparent: str
    context: dict[str, str]


def handle_view(session: Session, handle: Handle) -> HandleView:
    task, last = handle.current, handle.last_ending
    return HandleView(
        session.id,
        session.uid,
        handle.id,
        handle.ordinal,
        handle.agent,
        handle.state,
        session.labels,
        handle.carved,
        handle.usage,
        handle.own_usage,
        len(handle.inbox),
        len(handle.queue),
        handle.last_started.number if handle.last_started else 0,
        last.status if last else None,
        last.limit if last else None,
        last.failure.code if last and last.failure else None,
        _shown_requests(task) if task and task.asking else (),
        _waiting_on(handle),
        session.sequence,
        handle.update_time,
        handle.state_time,
        handle.model,
    )


def _open_requests(task: Task) -> Iterator[Request]:
    for call in task.open_calls.values():
        if call.asked and call.asked.answer is None:
            yield call.asked.request
        elif call.child and call.child.tasks[0].asking:
            yield from _open_requests(call.child.tasks[0])


def _shown_requests(task: Task) -> tuple[Request, ...]:
    shown: list[Request] = []
    size = 0
    for request in _open_requests(task):
        size += utf8_size(request.data_json) + utf8_size(request.prompt) + utf8_size(request.url)
        if len(shown) == _SHOWN_REQUESTS or (shown and size > _SHOWN_REQUEST_BYTES):
            break
        shown.append(request)
    return tuple(shown)


def _waiting_on(handle: Handle) -> tuple[WaitingOn, ...]:
    task = handle.current
    if task is None:
        return (WaitingOn.SLOT,) if handle.queue else ()
    if task.verifying:
        return (WaitingOn.TOOL if task.verifying.dispatched else WaitingOn.HOST,)
    if not task.open_calls:
        retrying = task.setbacks.next_models and task.phase is not Phase.ASKING
        return (WaitingOn.MODEL, WaitingOn.RETRY) if retrying else (WaitingOn.MODEL,)
    return tuple(shown for shown, waits in _WAITS if not task.waits.keys().isdisjoint(waits))


def report(session: Session, handle: Handle, number: int, *, until_settled: bool = False) -> Report | None:
    """None while the task has neither settled nor suspended. It may be a first task that has yet to come."""
    if number > len(handle.tasks):
        return _report(session, handle, number, texts.CLOSED) if handle.state is State.CLOSED else None
    task = handle.tasks[number - 1]
    if task.result:
        return _report(session, handle, number, task.result.ending)
    if until_settled or task.phase is Phase.QUEUED or handle.state is not State.SUSPENDED:
        return None
    request = next(_open_requests(task))
    return _report(session, handle, number, Ending(Status.PENDING, request.prompt), request)


def timeout_report(session: Session, handle: Handle, number: int, timeout_ms: int) -> Report:
    text = f"gave up waiting after {timeout_ms} ms; the handle is still {handle.state}"
    return _report(session, handle, number, Ending(Status.TIMEOUT, text, Limit.TIMEOUT))


def _report(session: Session, handle: Handle, number: int, ending: Ending, pending: Request | None = None) -> Report:
    task = handle.tasks[number - 1] if number <= len(handle.tasks) else None
    result = task.result if task else None
    if result is None:
        tokens, own_tokens = handle.usage.total_tokens, handle.own_usage.total_tokens
        result = TaskResult(ending, handle.turns, tokens, own_tokens, task.usage if task else NO_USAGE)
    if task is None:
        return Report(0, result, None, [], 0, "", "", session.sequence)
    evidence = [call.record for call in task.calls if call.record]
    model = task.last_reply.model if task.last_reply else ""
    model_name = task.model_name if task.start_time else ""
    return Report(number, result, pending, evidence, task.turns, model, model_name, session.sequence)


def verifier_arguments(task: Task, text: str) -> str:
    return texts.verifier_json(text, ((call.record, call.made.well_formed) for call in task.calls if call.record))


def job(session: Session, invocation: Invocation) -> Job:
    task, call = invocation.task, invocation.call
    if call is None:
        arguments = verifier_arguments(task, invocation.text)
    elif invocation.stage is Stage.GUARD:
        arguments = texts.call_json(call.made.name, call.made.arguments_json)
    else:
        arguments = call.made.arguments_json
    return Job(
        invocation.id,
        _call_id(invocation),
        invocation.spec.name,
        arguments,
        session.id,
        task.handle.id,
        session.labels,
        invocation.attempt,
        min(invocation.deadline, budgets.wall_deadline(task.handle, session.time)),
        invocation.answer,
        task.traceparent,
        task.context,
    )


def _call_id(invocation: Invocation) -> str:
    if invocation.call is None:
        return f"{invocation.id}_{invocation.stage}"
    made_id = invocation.call.made.id
    return made_id if invocation.stage is Stage.TOOL else f"{made_id}_{invocation.stage}"


def descends_from(session: Session, handle_id: str, number: int, run_handle_id: str, run_number: int) -> bool:
    """Whether an event of this handle and task belongs to a run's task, or to work that it delegated."""
    if handle_id == run_handle_id:
        return number == run_number
    handle = session.handles.get(handle_id)
    if handle is None or handle.serves is None or number > 1:
        return False
    return any(task.handle.id == run_handle_id and task.number == run_number for task in handle.serves.task.lineage())

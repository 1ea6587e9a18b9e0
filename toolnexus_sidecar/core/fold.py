"""The fold: what each record does to the state. It decides nothing, so old journals mean the same under new rules."""

import bisect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.definitions import PLAIN_ASSISTANT
from toolnexus_sidecar.core.entries import CallResult, InputEntry, ReplyEntry
from toolnexus_sidecar.core.history import HistoryKey, Kind, handle_keys, task_keys
from toolnexus_sidecar.core.phases import (
    HANDLE_TRANSITIONS,
    INVOCATION_TRANSITIONS,
    TASK_TRANSITIONS,
    InvocationPhase,
    Phase,
)
from toolnexus_sidecar.core.records import Stage
from toolnexus_sidecar.core.state import (
    EMPTY_INBOX,
    NO_SETBACKS,
    Call,
    CallRequest,
    Delegation,
    Handle,
    Inbox,
    Invocation,
    SentRequest,
    Session,
    Setbacks,
    Task,
    TaskId,
    Wait,
)
from toolnexus_sidecar.core.timers import TimerKind, Timers
from toolnexus_sidecar.core.values import NO_BUDGET, ROOT, TIMER_CHANNEL, State, Usage, after, utf8_size

_R = TypeVar("_R", bound=r.Record)
_K = TypeVar("_K")
FOLDS: dict[type[r.Record], Callable[[Session, Any], None]] = {}
_ONE_REQUEST = Usage(model_requests=1)


def fold(session: Session, page: r.Page) -> None:
    """What `needs` names for the page must have been recalled."""
    if (page.position, page.after_sequence) != (session.position + 1, session.sequence):
        raise ValueError(f"page {page.position} does not follow page {session.position}")
    session.position = page.position
    session.time = page.time
    for record in page.records:
        apply(session, record)


def needs(session: Session, page: r.Page) -> Iterator[HistoryKey]:
    """The history that folding the page uses: definitions, and whatever a late record says more about."""
    spawned = set()
    for record in page.records:
        if isinstance(record, r.TaskStarted):
            yield HistoryKey(Kind.DEFINITION, record.agent)
            yield HistoryKey(Kind.DEFINITION, record.toolset)
        elif isinstance(record, r.TaskAccepted):
            handle = session.handles.get(record.handle)
            if inline := record.inline or (handle.inline if handle else ""):
                yield HistoryKey(Kind.DEFINITION, inline)
        elif isinstance(record, r.Spawned):
            spawned.add(record.handle)
        elif isinstance(record, r.Spent) and record.handle not in spawned:
            yield from task_keys(record.handle, record.task)
        elif isinstance(record, r.KeyUsed) and record.handle not in spawned:
            yield from handle_keys(record.handle)


def apply(session: Session, record: r.Record) -> None:
    session.sequence += record.events
    FOLDS[type(record)](session, record)
    _touch(session, session.handles.get(record.handle) or session.handle(record.handle))


def _folds(kind: type[_R]) -> Callable[[Callable[[Session, _R], None]], None]:
    return lambda function: FOLDS.__setitem__(kind, function)


def _task(session: Session, record: r.Record) -> Task:
    """The unsettled task that a record is about."""
    return session.handles[record.handle].tasks[record.task]


def _touch(session: Session, handle: Handle) -> None:
    """Marks a handle as changed. One that is closed must then be written to the history again."""
    handle.update_time = session.time
    if handle.id not in session.handles:
        session.history.unsaved[HistoryKey(Kind.HANDLE, handle.id)] = handle


def _check_transition(table: Mapping[Any, str], subject: object, previous: object, current: object) -> None:
    if (previous, current) not in table:
        raise ValueError(f"{subject} cannot go from {previous!r} to {current!r}")


def _count(counts: dict[_K, int], key: _K, change: int) -> None:
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        del counts[key]


# The session


@_folds(r.SessionOpened)
def _session_opened(session: Session, record: r.SessionOpened) -> None:
    session.uid = record.uid
    session.labels = record.labels
    session.anonymous = record.anonymous
    session.handles[ROOT] = Handle(ROOT, 0, "", "", NO_BUDGET, None, session.time, session.time, budget=record.budget)


@_folds(r.KeyUsed)
def _key_used(session: Session, record: r.KeyUsed) -> None:
    session.history.unsaved[HistoryKey(Kind.IDEMPOTENCY_KEY, record.key)] = record


@_folds(r.ClockWentBack)
def _clock_went_back(session: Session, record: r.ClockWentBack) -> None:
    """Moves every time that a duration is counted from, so that each timer keeps the time that it had left."""
    by_ms = record.by_ms
    session.timers = Timers((timer, due - by_ms) for timer, due in session.timers.due.items())
    for invocation in session.invocations.values():
        invocation.open_time -= by_ms
        invocation.dispatch_time -= by_ms
        invocation.wait_deadline -= by_ms
        invocation.deadline -= by_ms
    for handle in session.handles.values():
        handle.wall_since -= by_ms
        for task in handle.tasks.values():
            _move_task_back(task, by_ms)


def _move_task_back(task: Task, by_ms: int) -> None:
    if task.start_time:
        task.start_time -= by_ms
    if task.deadline is not None:
        task.deadline -= by_ms
    if task.model_requests:
        task.last_request = task.last_request._replace(time=task.last_request.time - by_ms)
    if task.setbacks.since:
        task.setbacks = task.setbacks._replace(since=task.setbacks.since - by_ms)
    if reply := task.last_reply:
        reply.time -= by_ms


# Handles


@_folds(r.Spawned)
def _spawned(session: Session, record: r.Spawned) -> None:
    parent = session.handles[record.parent]
    delegation = None
    if record.call_id and (caller := parent.current):
        delegation = Delegation(caller.id, record.call_id, caller.run)
        call = caller.open_calls[record.call_id]
        call.child_id = record.handle
        call.started = True
        _set_wait(caller, call, Wait.CHILD)
        _touch(session, parent)
    session.handles_spawned += 1
    parent.children_spawned += 1
    parent.open_children[record.handle] = None
    now = session.time
    session.handles[record.handle] = Handle(
        record.handle, session.handles_spawned, record.agent, parent.id, record.override, delegation, now, now
    )


@_folds(r.BudgetSet)
def _budget_set(session: Session, record: r.BudgetSet) -> None:
    handle = session.handles[record.handle]
    handle.budget = record.own
    handle.effective_budget = record.effective
    _set_wall_timer(session, handle)


def _set_wall_timer(session: Session, handle: Handle) -> None:
    ceiling = handle.budget.max_wall_ms
    if ceiling is not None and handle.running_within:
        session.timers.set((TimerKind.WALL, handle.id, 0), after(handle.wall_since, ceiling - handle.wall_used))
    else:
        session.timers.clear((TimerKind.WALL, handle.id, 0))


@_folds(r.StateChanged)
def _state_changed(session: Session, record: r.StateChanged) -> None:
    handle = session.handles[record.handle]
    previous, current = handle.state, record.current
    _check_transition(HANDLE_TRANSITIONS, handle.id, previous, current)
    handle.state = current
    handle.state_time = session.time
    if change := (current is State.RUNNING) - (previous is State.RUNNING):
        _count_running(session, handle, change)
    if current is State.SUSPENDED and handle.current:
        _set_deadline(session, handle.current, None)
    if handle.delegation:
        _tell_caller(session, handle.delegation, current)
    if current is State.CLOSED:
        session.timers.clear((TimerKind.CLOSE, handle.id, 0))
        if handle.parent_id:
            del session.handles[handle.parent_id].open_children[handle.id]
            session.history.unsaved[HistoryKey(Kind.HANDLE, handle.id)] = session.handles.pop(handle.id)


def _tell_caller(session: Session, delegation: Delegation, child_state: State) -> None:
    parent = session.handles[delegation.caller.handle]
    caller = parent.tasks.get(delegation.caller.number)
    if caller and (call := caller.open_calls.get(delegation.call_id)):
        _set_wait(caller, call, Wait.SUSPENDED_CHILD if child_state is State.SUSPENDED else Wait.CHILD)
        _touch(session, parent)


def _count_running(session: Session, handle: Handle, change: int) -> None:
    """The handle has begun (+1) or ceased (-1) to run, which may start or stop the wall clocks above it."""
    session.handles[handle.parent_id].running_children += change
    for holder in (handle, *session.ancestors(handle)):
        holder.running_within += change
        if not holder.running_within:
            holder.wall_used += session.time - holder.wall_since
        elif holder.running_within == change:
            holder.wall_since = session.time
        else:
            continue
        if holder.budget.max_wall_ms is not None:
            _set_wall_timer(session, holder)


@_folds(r.CloseRequested)
def _close_requested(session: Session, record: r.CloseRequested) -> None:
    for member in session.open_subtree(session.handles[record.handle]):
        member.closing = True
    session.timers.set((TimerKind.CLOSE, record.handle, 0), record.deadline)


@_folds(r.Posted)
def _posted(session: Session, record: r.Posted) -> None:
    posted = Inbox(ticks=1) if record.item.channel == TIMER_CHANNEL else Inbox((record.item,))
    session.handles[record.handle].inbox += posted


# Tasks


def _set_phase(session: Session, task: Task, phase: Phase) -> None:
    _check_transition(TASK_TRANSITIONS, task.id, task.phase, phase)
    if task.phase is Phase.BACKING_OFF:
        session.timers.clear((TimerKind.RETRY, *task.id))
    elif task.phase is Phase.AWAITING_SOURCE:
        del session.awaiting_source[task.id.handle]
    task.phase = phase


def _set_deadline(session: Session, task: Task, deadline: int | None) -> None:
    if deadline is not None:
        session.timers.set((TimerKind.RUN, *task.id), deadline)
    elif task.deadline is not None:
        session.timers.clear((TimerKind.RUN, *task.id))
    task.deadline = deadline


def _update_slot_queue(session: Session, handle: Handle) -> None:
    """A handle stands in its parent's slot queue while it is idle and has a task that could start."""
    task = None if handle.current else handle.first_queued
    serial = task.serial if task and task.phase is Phase.QUEUED else 0
    if serial == handle.slot_serial:
        return
    slot_queue = session.handles[handle.parent_id].slot_queue
    if handle.slot_serial:
        slot_queue.remove((handle.slot_serial, handle.id))
    if serial:
        bisect.insort(slot_queue, (serial, handle.id))
    handle.slot_serial = serial


def _add_content(session: Session, task: Task, size: int) -> None:
    task.content_bytes += size
    session.open_bytes += size
    if task.start_time:
        session.handles[task.id.handle].transcript_bytes += size


@_folds(r.TaskAccepted)
def _task_accepted(session: Session, record: r.TaskAccepted) -> None:
    handle = session.handles[record.handle]
    session.serial += 1
    session.unsettled_tasks += 1
    handle.last_accepted = record.task
    handle.inline = record.inline or handle.inline
    # A client run says what it runs. A wake takes the last inline definition that the handle was given.
    inline = record.inline if record.client_run else handle.inline
    delegation = handle.delegation if record.task == 1 else None
    origin = session.task(*delegation.caller) if delegation else record
    handle.tasks[record.task] = Task(
        TaskId(handle.id, record.task),
        session.serial,
        origin.context,
        origin.traceparent,
        record.client_run,
        inline,
        delegation,
        record.choice,
        PLAIN_ASSISTANT.on_model(record.choice.model).model_name,
    )


@_folds(r.TaskQueued)
def _task_queued(session: Session, record: r.TaskQueued) -> None:
    handle = session.handles[record.handle]
    task = _task(session, record)
    task.queued_prompt_utf8 = record.prompt.encode()
    _add_content(session, task, len(task.queued_prompt_utf8))
    handle.queue.append(record.task)
    _update_slot_queue(session, handle)


@_folds(r.SourceAwaited)
def _source_awaited(session: Session, record: r.SourceAwaited) -> None:
    _set_phase(session, _task(session, record), Phase.AWAITING_SOURCE)
    session.awaiting_source[record.handle] = None
    _update_slot_queue(session, session.handles[record.handle])


@_folds(r.SourceWaitEnded)
def _source_wait_ended(session: Session, record: r.SourceWaitEnded) -> None:
    _set_phase(session, _task(session, record), Phase.QUEUED)
    _update_slot_queue(session, session.handles[record.handle])


@_folds(r.TaskStarted)
def _task_started(session: Session, record: r.TaskStarted) -> None:
    handle = session.handles[record.handle]
    task = _task(session, record)
    if record.task in handle.queue:
        handle.queue.remove(record.task)
        _add_content(session, task, -len(task.queued_prompt_utf8))
        task.queued_prompt_utf8 = b""
    _take_definitions(session, handle, task, record)
    handle.last_started = record.task
    task.start_time = session.time
    task.drained = handle.inbox
    handle.inbox = EMPTY_INBOX
    entry = InputEntry(record.prompt.encode(), record.inbox)
    task.entries.append(entry)
    _add_content(session, task, len(entry.prompt_utf8) + sum(utf8_size(item.text) for item in record.inbox))
    _set_phase(session, task, Phase.READY)
    _update_slot_queue(session, handle)


def _take_definitions(session: Session, handle: Handle, task: Task, record: r.TaskStarted) -> None:
    task.agent = record.agent
    task.toolset = record.toolset
    agent = session.agent_of(task)
    task.model_name = agent.on_model(task.choice.model).model_name
    task.settings = task.choice.settings.over(agent.settings)
    # The digests are taken anew from the values, since those in the record depend on the format that stored them.
    digest = agent.digest_without_settings + session.toolset_of(task).digest
    if digest != handle.prompt_digest:
        handle.prompt_version += 1
        handle.prompt_digest = digest
    task.prompt_version = handle.prompt_version


@_folds(r.DeadlineSet)
def _deadline_set(session: Session, record: r.DeadlineSet) -> None:
    _set_deadline(session, _task(session, record), record.deadline)


@_folds(r.TaskSettled)
def _task_settled(session: Session, record: r.TaskSettled) -> None:
    handle = session.handles[record.handle]
    task = handle.tasks.pop(record.task)
    session.history.unsaved[HistoryKey(Kind.TASK, *task.id)] = task
    session.unsettled_tasks -= 1
    session.open_bytes -= task.content_bytes
    ending = record.result.ending
    handle.last_status = ending.status
    handle.last_limit = ending.limit
    handle.last_error_code = ending.failure.code if ending.failure else None
    if record.task in handle.queue:
        handle.queue.remove(record.task)
    if record.inbox_restored:
        handle.inbox = task.drained + handle.inbox
        task.inbox_restored = True
    task.result = record.result
    task.cut_short = task.phase is Phase.AWAITING_MODEL
    _set_deadline(session, task, None)
    _set_phase(session, task, Phase.SETTLED)
    _update_slot_queue(session, handle)


# Turns


def _spend(session: Session, task: Task, usage: Usage) -> None:
    handle = session.handle_of(task)
    handle.own_usage += usage
    handle.usage += usage
    for ancestor in session.ancestors(handle):
        ancestor.usage += usage
        _touch(session, ancestor)
    for spender in session.lineage(task):
        spender.usage += usage


@_folds(r.ModelRequested)
def _model_requested(session: Session, record: r.ModelRequested) -> None:
    task = _task(session, record)
    task.model_requests += 1
    task.attempts += 1
    task.uncounted_requests.append(task.model_requests)
    task.earlier_request = task.last_request
    task.last_request = SentRequest(session.time, record.model or task.model_name)
    session.handles[record.handle].model = record.model
    _spend(session, task, _ONE_REQUEST)
    _set_phase(session, task, Phase.AWAITING_MODEL)


def _mark_counted(task: Task, request: int) -> None:
    if request in task.uncounted_requests:
        task.uncounted_requests.remove(request)


@_folds(r.ModelReplied)
def _model_replied(session: Session, record: r.ModelReplied) -> None:
    handle = session.handles[record.handle]
    task = _task(session, record)
    reply = record.reply
    session.serial += len(reply.calls)
    handle.turns += 1
    handle.has_seals |= bool(reply.replay)
    task.turns += 1
    task.attempts = 0
    task.setbacks = NO_SETBACKS
    if reply.calls:
        task.times_asked_again = 0
    task.entries.append(ReplyEntry(reply, session.time, {}))
    task.open_calls = {made.id: Call(made) for made in reply.calls}
    arguments_bytes = sum(utf8_size(made.arguments_json) for made in reply.calls)
    _add_content(session, task, utf8_size(reply.text) + len(reply.replay) + arguments_bytes)
    _mark_counted(task, task.model_requests)
    _spend(session, task, reply.usage)
    _set_phase(session, task, Phase.READY)


@_folds(r.ModelRetried)
def _model_retried(session: Session, record: r.ModelRetried) -> None:
    handle = session.handles[record.handle]
    task = _task(session, record)
    failed_models, next_models, since, ruled_out = task.setbacks
    if record.drops_seals:
        handle.seals_valid_from = (record.task, len(task.entries))
        handle.has_seals = False
    elif not record.lost:
        failed_models += (task.last_request.model,)
        since = since or record.held_since or session.time
    if record.rules_out:
        ruled_out += (task.last_request.model,)
    task.setbacks = Setbacks(failed_models, record.next_models or next_models, since, ruled_out)
    _set_phase(session, task, Phase.BACKING_OFF)
    session.timers.set((TimerKind.RETRY, *task.id), session.time + record.delay_ms)


@_folds(r.BackoffEnded)
def _backoff_ended(session: Session, record: r.BackoffEnded) -> None:
    _set_phase(session, _task(session, record), Phase.READY)


@_folds(r.Spent)
def _spent(session: Session, record: r.Spent) -> None:
    """What an aborted request cost may become known only after its task has settled."""
    task = session.task(record.handle, record.task)
    _mark_counted(task, record.request)
    _spend(session, task, record.usage)
    if task.result:
        session.history.unsaved[HistoryKey(Kind.TASK, *task.id)] = task


@_folds(r.AnswerRejected)
def _answer_rejected(session: Session, record: r.AnswerRejected) -> None:
    task = _task(session, record)
    task.rejections += 1
    task.times_asked_again = 0
    task.entries.append(InputEntry(feedback=record.reason))
    _add_content(session, task, utf8_size(record.reason))
    _set_phase(session, task, Phase.READY)


@_folds(r.AskedAgain)
def _asked_again(session: Session, record: r.AskedAgain) -> None:
    task = _task(session, record)
    task.times_asked_again += 1
    task.entries.append(InputEntry(feedback=record.text, asked_again=True))


# Calls


def _set_wait(task: Task, call: Call, wait: Wait | None) -> None:
    if call.wait:
        _count(task.waits, call.wait, -1)
    call.wait = wait
    if wait:
        _count(task.waits, wait, 1)


@_folds(r.CeilingHit)
def _ceiling_hit(session: Session, record: r.CeilingHit) -> None:
    _task(session, record).ceiling_hit = True


@_folds(r.InvocationOpened)
def _invocation_opened(session: Session, record: r.InvocationOpened) -> None:
    task = _task(session, record)
    call = task.open_calls.get(record.call_id)
    spec = session.tool_of(task, record.stage, record.call_id)
    session.serial += 1
    session.invocations[record.id] = invocation = Invocation(
        record.id,
        task.id,
        record.call_id,
        record.stage,
        spec.name,
        spec.source,
        open_time=session.time,
        wait_deadline=record.deadline,
        deadline=record.deadline,
        text=record.text,
        answer=call.answer if call and call.asked_by is record.stage else None,
    )
    _count(session.undispatched, spec.name, 1)
    _update_open_invocation(session, task, invocation)
    if call:
        call.invocation_id = record.id
    else:
        task.verifier_id = record.id
        _set_phase(session, task, Phase.VERIFYING)


def _set_invocation_phase(session: Session, invocation: Invocation, phase: InvocationPhase) -> None:
    _check_transition(INVOCATION_TRANSITIONS, invocation.id, invocation.phase, phase)
    if change := (phase is InvocationPhase.WAITING) - (invocation.phase is InvocationPhase.WAITING):
        _count(session.undispatched, invocation.tool, change)
    invocation.phase = phase


def _update_open_invocation(session: Session, task: Task, invocation: Invocation) -> None:
    """Brings its timer and its call into line with it."""
    session.timers.set((TimerKind.INVOCATION, invocation.id, 0), invocation.deadline)
    if call := task.open_calls.get(invocation.call_id):
        _set_wait(task, call, Wait.TOOL if invocation.phase is InvocationPhase.RUNNING else Wait.HOST)
        if invocation.stage is Stage.TOOL:
            call.started = invocation.attempt > 0 or invocation.answer is not None


@_folds(r.Dispatched)
def _dispatched(session: Session, record: r.Dispatched) -> None:
    task = _task(session, record)
    invocation = session.invocations[record.id]
    _set_invocation_phase(session, invocation, InvocationPhase.RUNNING)
    invocation.attempt += 1
    invocation.sender = record.sender
    invocation.dispatch_time = session.time
    invocation.deadline = record.deadline or invocation.deadline
    invocation.repeatable = record.idempotent and session.tool_of(task, invocation.stage, invocation.call_id).idempotent
    _update_open_invocation(session, task, invocation)


@_folds(r.Requeued)
def _requeued(session: Session, record: r.Requeued) -> None:
    invocation = session.invocations[record.id]
    _set_invocation_phase(session, invocation, InvocationPhase.WAITING)
    if not record.delivered:
        invocation.attempt -= 1
    invocation.deadline = invocation.wait_deadline = record.deadline or invocation.wait_deadline
    _update_open_invocation(session, _task(session, record), invocation)


@_folds(r.InvocationEnded)
def _invocation_ended(session: Session, record: r.InvocationEnded) -> None:
    task = _task(session, record)
    invocation = session.invocations.pop(record.id)
    _set_invocation_phase(session, invocation, InvocationPhase.ENDED)
    invocation.code = record.code
    session.timers.clear((TimerKind.INVOCATION, record.id, 0))
    # The history needs only enough of it to answer a host that sends its result again.
    session.history.unsaved[HistoryKey(Kind.INVOCATION, record.id)] = replace(invocation, text="", answer=None)
    if call := task.open_calls.get(invocation.call_id):
        call.invocation_id = ""
        _set_wait(task, call, None)
        if invocation.stage is Stage.TOOL:
            ran_ms = session.time - invocation.dispatch_time if invocation.attempt else 0
            call.ran_ms += ran_ms
            call.waited_ms += session.time - invocation.open_time - ran_ms
    else:
        task.verifier_id = ""


def _count_open_requests(session: Session, task: Task, change: int) -> None:
    for asker in session.lineage(task):
        asker.open_requests += change
        _touch(session, session.handle_of(asker))


@_folds(r.RequestOpened)
def _request_opened(session: Session, record: r.RequestOpened) -> None:
    task = _task(session, record)
    request = record.request
    session.serial += 1
    session.requests[request.id] = CallRequest(request, task.id, task.run, record.stage)
    call = task.open_calls[request.call_id]
    call.request_id = request.id
    call.asked_by = record.stage
    if record.invocation_id:
        # That invocation ended earlier in this page, so it has not left memory.
        session.history.unsaved[HistoryKey(Kind.INVOCATION, record.invocation_id)].request = request
    if request.expires_at:
        seconds, nanos = request.expires_at
        milliseconds_rounded_up = -(-nanos // 1_000_000)
        session.timers.set((TimerKind.REQUEST, request.id, 0), seconds * 1000 + milliseconds_rounded_up)
    _set_wait(task, call, Wait.ANSWER)
    _count_open_requests(session, task, 1)


@_folds(r.RequestAnswered)
def _request_answered(session: Session, record: r.RequestAnswered) -> None:
    task = _task(session, record)
    request_id = record.answer.id
    asked = session.requests.pop(request_id)
    session.history.unsaved[HistoryKey(Kind.REQUEST, request_id)] = asked
    asked.answer = record.answer
    asked.lapsed = record.lapsed
    asked.answered_after = session.sequence - 1
    session.timers.clear((TimerKind.REQUEST, request_id, 0))
    call = task.open_calls[asked.request.call_id]
    call.request_id = ""
    call.answer = record.answer
    _set_wait(task, call, None)
    _count_open_requests(session, task, -1)


@_folds(r.CallFinished)
def _call_finished(session: Session, record: r.CallFinished) -> None:
    task = _task(session, record)
    finished = record.record
    call = task.open_calls.pop(finished.call_id)
    _set_wait(task, call, None)
    # A child closes in the page in which its call finishes, so it has not left memory.
    ran_ms = session.handle(call.child_id).wall_used if call.child_id else call.ran_ms
    outcome = finished.outcome
    reply = task.last_reply
    assert reply is not None
    reply.results[finished.call_id] = result = CallResult(
        finished.call_id,
        finished.name,
        finished.arguments_json,
        outcome.text.encode(),
        outcome.code,
        outcome.metadata_json,
        outcome.error_kind,
        session.sequence,
        ran_ms if call.started else None,
        call.waited_ms,
        suspended=call.asked_by is not None,
    )
    task.evidence_bytes += finished.size
    _add_content(session, task, len(result.text_utf8))

"""The fold: what each record does to the state. It decides nothing, so old journals mean the same under new rules."""

import bisect
from collections.abc import Callable
from operator import attrgetter
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.definitions import Agent, Toolset
from toolnexus_sidecar.core.records import Stage
from toolnexus_sidecar.core.state import (
    EMPTY_INBOX,
    NO_SETBACKS,
    TRANSITIONS,
    Asked,
    Call,
    Handle,
    Inbox,
    Invocation,
    Phase,
    Replied,
    SentRequest,
    Session,
    Setbacks,
    Task,
    Told,
    Wait,
)
from toolnexus_sidecar.core.timers import Alarm
from toolnexus_sidecar.core.values import NO_BUDGET, NO_SETTINGS, ROOT, TIMER_CHANNEL, State, Usage, after

_R = TypeVar("_R", bound=r.Record)
_K = TypeVar("_K")
_FOLDS: dict[type[r.Record], Callable[[Session, Handle, Any], None]] = {}
_ONE_REQUEST = Usage(model_requests=1)
_TICKET = attrgetter("ticket")


def fold(session: Session, page: r.Page) -> None:
    """`session.definitions` must hold the page's digests."""
    if (page.position, page.after_sequence) != (session.position + 1, session.sequence):
        raise ValueError(f"page {page.position} does not follow page {session.position}")
    session.position, session.time = page.position, page.time
    for record in page.records:
        apply(session, record)


def apply(session: Session, record: r.Record) -> None:
    if type(record) is r.SessionOpened:
        session.uid, session.labels, session.anonymous = record.uid, record.labels, record.anonymous
        root = Handle(ROOT, 0, "", None, (), NO_BUDGET, None, session.time, session.time, budget=record.budget)
        session.handles[ROOT] = root
        return
    if type(record) is r.Spawned:
        _add_handle(session, record)
    handle = session.handles[record.handle]
    session.sequence += record.events
    _touch(session, handle)
    _FOLDS[type(record)](session, handle, record)


def _folds(kind: type[_R]) -> Callable[[Callable[[Session, Handle, _R], None]], None]:
    return lambda function: _FOLDS.__setitem__(kind, function)


def _touch(session: Session, handle: Handle) -> None:
    handle.update_time = session.time
    session.touched[handle] = None


def _count(counts: dict[_K, int], key: _K, change: int) -> None:
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        del counts[key]


def _set_wait(call: Call, wait: Wait | None) -> None:
    if call.wait:
        _count(call.task.waits, call.wait, -1)
    call.wait = wait
    if wait:
        _count(call.task.waits, wait, 1)


def _set_phase(session: Session, task: Task, phase: Phase) -> None:
    if task.phase is Phase.BACKING_OFF:
        session.timers.clear((Alarm.RETRY, task.handle.id, task.number))
    task.phase = phase
    session.stirred_tasks[task] = None


def _spend(session: Session, task: Task, usage: Usage) -> None:
    handle = task.handle
    handle.own_usage += usage
    handle.usage += usage
    for ancestor in handle.ancestors:
        ancestor.usage += usage
        _touch(session, ancestor)
    for spender in task.lineage():
        spender.usage += usage


def _update_line(handle: Handle) -> None:
    head = handle.queue[0] if handle.queue and handle.current is None else None
    if head is handle.in_line or handle.parent is None:
        return
    if handle.in_line:
        handle.parent.line.remove(handle.in_line)
    if head:
        bisect.insort(handle.parent.line, head, key=_TICKET)
    handle.in_line = head


def _arm_wall(session: Session, handle: Handle) -> None:
    ceiling = handle.budget.max_wall_ms
    if ceiling is not None and handle.running_within:
        session.timers.set((Alarm.WALL, handle.id, 0), after(handle.wall_since, ceiling - handle.wall_used))
    else:
        session.timers.clear((Alarm.WALL, handle.id, 0))


def _set_deadline(session: Session, task: Task, deadline: int | None) -> None:
    timer = (Alarm.RUN, task.handle.id, task.number)
    if deadline is not None:
        session.timers.set(timer, deadline)
    elif task.deadline is not None:
        session.timers.clear(timer)
    task.deadline = deadline


# Handles


def _add_handle(session: Session, record: r.Spawned) -> None:
    parent = session.handles[record.parent]
    call = parent.current.open_calls[record.call_id] if record.call_id and parent.current else None
    ancestors, ordinal, now = (parent, *parent.ancestors), len(session.handles), session.time
    handle = Handle(record.handle, ordinal, record.agent, parent, ancestors, record.override, call, now, now)
    session.handles[handle.id] = parent.open_children[handle.id] = handle
    parent.children_spawned += 1


@_folds(r.Spawned)
def _spawned(session: Session, handle: Handle, record: r.Spawned) -> None:
    if call := handle.serves:
        call.child, call.started = handle, True
        _set_wait(call, Wait.CHILD)
        _touch(session, call.task.handle)


@_folds(r.KeyUsed)
def _key_used(session: Session, handle: Handle, record: r.KeyUsed) -> None:
    session.keys[record.key] = record


@_folds(r.BudgetSet)
def _budget_set(session: Session, handle: Handle, record: r.BudgetSet) -> None:
    handle.budget, handle.carved = record.own, record.carved
    _arm_wall(session, handle)


@_folds(r.StateChanged)
def _state_changed(session: Session, handle: Handle, record: r.StateChanged) -> None:
    previous, current, parent = handle.state, record.current, handle.parent
    if (previous, current) not in TRANSITIONS:
        raise ValueError(f"{handle.id} cannot go from {previous} to {current}")
    handle.state, handle.state_time = current, session.time
    if change := (current is State.RUNNING) - (previous is State.RUNNING):
        _count_running(session, handle, change)
    if current is State.SUSPENDED and handle.current:
        _set_deadline(session, handle.current, None)
    if (call := handle.serves) and call.record is None:
        _set_wait(call, Wait.SUSPENDED_CHILD if current is State.SUSPENDED else Wait.CHILD)
        _touch(session, call.task.handle)
    if current is State.CLOSED:
        session.timers.clear((Alarm.CLOSE, handle.id, 0))
        if parent:
            del parent.open_children[handle.id]


def _count_running(session: Session, handle: Handle, change: int) -> None:
    if handle.parent:
        handle.parent.running_children += change
    for holder in (handle, *handle.ancestors):
        holder.running_within += change
        if not holder.running_within:
            holder.wall_used += session.time - holder.wall_since
        elif holder.running_within == change:
            holder.wall_since = session.time
        else:
            continue
        if holder.budget.max_wall_ms is not None:
            _arm_wall(session, holder)


@_folds(r.CloseRequested)
def _close_requested(session: Session, handle: Handle, record: r.CloseRequested) -> None:
    for member in handle.open_subtree():
        member.closing = True
    session.timers.set((Alarm.CLOSE, handle.id, 0), record.deadline)


@_folds(r.Posted)
def _posted(session: Session, handle: Handle, record: r.Posted) -> None:
    handle.inbox += Inbox(ticks=1) if record.item.channel == TIMER_CHANNEL else Inbox((record.item,))


# Tasks


@_folds(r.TaskAccepted)
def _task_accepted(session: Session, handle: Handle, record: r.TaskAccepted) -> None:
    session.serial += 1
    session.unsettled_tasks += 1
    if record.inline:
        handle.inline = cast(Agent, session.definitions[record.inline])
    # A client run says what it runs; a wake takes the last inline definition that the handle was given.
    inline = handle.inline if record.inline or not record.client_run else None
    serves = None if handle.tasks else handle.serves
    origin = serves.task if serves else record
    task = Task(
        handle, record.task, session.serial, origin.context, origin.traceparent, record.client_run, inline, serves
    )
    task.choice = record.choice
    handle.tasks.append(task)


@_folds(r.TaskQueued)
def _task_queued(session: Session, handle: Handle, record: r.TaskQueued) -> None:
    task = handle.tasks[record.task - 1]
    task.prompt = record.prompt
    handle.queue.append(task)
    _update_line(handle)


@_folds(r.TaskStarted)
def _task_started(session: Session, handle: Handle, record: r.TaskStarted) -> None:
    task, previous = handle.tasks[record.task - 1], handle.last_started
    if task in handle.queue:
        handle.queue.remove(task)
    task.agent = cast(Agent, session.definitions[record.agent])
    task.toolset = cast(Toolset, session.definitions[record.toolset])
    if previous:
        task.epoch = previous.epoch + (not _same_definition(previous, task))
    task.prompt, task.start_time = record.prompt, session.time
    task.drained, handle.inbox = handle.inbox, EMPTY_INBOX
    handle.current = handle.last_started = task
    handle.transcript.append(Told(task, record.prompt, record.inbox))
    _set_phase(session, task, Phase.READY)
    _update_line(handle)


def _same_definition(one: Task, other: Task) -> bool:
    """Settings are no part of a prompt. Values are compared, since a new store format gives an agent a new digest."""
    if one.toolset is not other.toolset and one.toolset != other.toolset:
        return False
    if one.agent is other.agent:
        return True
    return replace(one.agent, settings=NO_SETTINGS) == replace(other.agent, settings=NO_SETTINGS)


@_folds(r.DeadlineSet)
def _deadline_set(session: Session, handle: Handle, record: r.DeadlineSet) -> None:
    _set_deadline(session, handle.tasks[record.task - 1], record.deadline)


@_folds(r.TaskSettled)
def _task_settled(session: Session, handle: Handle, record: r.TaskSettled) -> None:
    task = handle.tasks[record.task - 1]
    task.result, handle.last_ending = record.result, record.result.ending
    session.unsettled_tasks -= 1
    if handle.current is task:
        handle.current = None
    elif task in handle.queue:
        handle.queue.remove(task)
    if record.inbox_restored:
        handle.inbox, task.inbox_restored = task.drained + handle.inbox, True
    task.cut_short = task.phase is Phase.ASKING
    _set_deadline(session, task, None)
    _set_phase(session, task, Phase.SETTLED)
    _update_line(handle)


# Turns


@_folds(r.ModelRequested)
def _model_requested(session: Session, handle: Handle, record: r.ModelRequested) -> None:
    task = handle.tasks[record.task - 1]
    task.requests += 1
    task.attempts += 1
    task.earlier_request = task.last_request
    task.last_request = SentRequest(session.time, record.model or task.model_name)
    handle.model = record.model
    _spend(session, task, _ONE_REQUEST)
    _set_phase(session, task, Phase.ASKING)


@_folds(r.ModelReplied)
def _model_replied(session: Session, handle: Handle, record: r.ModelReplied) -> None:
    task, reply = handle.tasks[record.task - 1], record.reply
    calls = [Call(task, made, session.time) for made in reply.calls]
    session.serial += len(calls)
    handle.turns += 1
    handle.transcript.append(Replied(task, reply, calls))
    task.turns += 1
    task.attempts = 0
    task.setbacks = NO_SETBACKS
    if calls:
        task.times_asked_again = 0
    task.last_reply = reply
    task.counted_requests |= 1 << task.requests
    task.calls += calls
    task.open_calls = {call.made.id: call for call in calls}
    _spend(session, task, reply.usage)
    _set_phase(session, task, Phase.READY)


@_folds(r.ModelRetried)
def _model_retried(session: Session, handle: Handle, record: r.ModelRetried) -> None:
    task = handle.tasks[record.task - 1]
    failed_models, next_models, since, ruled_out = task.setbacks
    if record.drops_seals:
        handle.seals_valid_from = len(handle.transcript)
    elif not record.lost:
        failed_models += (task.last_request.model,)
        since = since or record.held_since or session.time
    if record.rules_out:
        ruled_out += (task.last_request.model,)
    task.setbacks = Setbacks(failed_models, record.next_models or next_models, since, ruled_out)
    _set_phase(session, task, Phase.BACKING_OFF)
    session.timers.set((Alarm.RETRY, handle.id, task.number), session.time + record.delay_ms)


@_folds(r.BackoffEnded)
def _backoff_ended(session: Session, handle: Handle, record: r.BackoffEnded) -> None:
    _set_phase(session, handle.tasks[record.task - 1], Phase.READY)


@_folds(r.Spent)
def _spent(session: Session, handle: Handle, record: r.Spent) -> None:
    task = handle.tasks[record.task - 1]
    task.counted_requests |= 1 << record.request
    _spend(session, task, record.usage)


@_folds(r.AnswerRejected)
def _answer_rejected(session: Session, handle: Handle, record: r.AnswerRejected) -> None:
    task = handle.tasks[record.task - 1]
    task.rejections += 1
    task.times_asked_again = 0
    handle.transcript.append(Told(task, feedback=record.reason))
    _set_phase(session, task, Phase.READY)


@_folds(r.AskedAgain)
def _asked_again(session: Session, handle: Handle, record: r.AskedAgain) -> None:
    task = handle.tasks[record.task - 1]
    task.times_asked_again += 1
    handle.transcript.append(Told(task, feedback=record.text, asked_again=True))


# Calls


@_folds(r.CeilingHit)
def _ceiling_hit(session: Session, handle: Handle, record: r.CeilingHit) -> None:
    handle.tasks[record.task - 1].ceiling_hit = True


@_folds(r.InvocationOpened)
def _invocation_opened(session: Session, handle: Handle, record: r.InvocationOpened) -> None:
    task, stage = handle.tasks[record.task - 1], record.stage
    call = task.open_calls[record.call_id] if record.call_id else None
    if call is None:
        spec = task.toolset.verifier
    else:
        spec = task.toolset.guard if stage is Stage.GUARD else task.toolset.by_name[call.made.name]
    assert spec is not None
    answer = call.asked.answer if call and call.asked and call.asked.stage is stage else None
    invocation = Invocation(record.id, task, call, stage, spec, session.time, record.deadline, record.text, answer)
    session.serial += 1
    session.invocations[record.id] = invocation
    session.timers.set((Alarm.INVOCATION, record.id, 0), record.deadline)
    if call:
        call.invocation = invocation
    else:
        task.verifying = invocation
        _set_phase(session, task, Phase.VERIFYING)
    _set_dispatched(session, invocation, False)


def _set_dispatched(session: Session, invocation: Invocation, dispatched: bool) -> None:
    invocation.dispatched = dispatched
    _count(session.undispatched, invocation.spec.name, -1 if dispatched else 1)
    session.stirred_invocations[invocation] = None
    if call := invocation.call:
        _set_wait(call, Wait.TOOL if dispatched else Wait.HOST)
        if invocation.stage is Stage.TOOL:
            call.started = invocation.attempt > 0 or invocation.answer is not None


@_folds(r.Dispatched)
def _dispatched(session: Session, handle: Handle, record: r.Dispatched) -> None:
    invocation = session.invocations[record.id]
    invocation.attempt += 1
    invocation.sender = record.sender
    invocation.repeatable = invocation.spec.idempotent and record.idempotent
    _set_dispatched(session, invocation, True)


@_folds(r.Requeued)
def _requeued(session: Session, handle: Handle, record: r.Requeued) -> None:
    invocation = session.invocations[record.id]
    invocation.attempt -= not record.delivered
    _set_dispatched(session, invocation, False)


@_folds(r.InvocationEnded)
def _invocation_ended(session: Session, handle: Handle, record: r.InvocationEnded) -> None:
    invocation = session.invocations[record.id]
    invocation.ended, invocation.code = True, record.code
    if not invocation.dispatched:
        _count(session.undispatched, invocation.spec.name, -1)
    session.timers.clear((Alarm.INVOCATION, record.id, 0))
    session.stirred_invocations[invocation] = None
    if call := invocation.call:
        call.invocation = None
        _set_wait(call, None)
        if invocation.stage is Stage.TOOL:
            call.used_ms += session.time - invocation.opened
    else:
        invocation.task.verifying = None


def _count_asking(session: Session, task: Task, change: int) -> None:
    for asker in task.lineage():
        asker.asking += change
        _touch(session, asker.handle)


@_folds(r.RequestOpened)
def _request_opened(session: Session, handle: Handle, record: r.RequestOpened) -> None:
    task, request = handle.tasks[record.task - 1], record.request
    call = task.open_calls[request.call_id]
    session.serial += 1
    call.asked = session.requests[request.id] = Asked(request, call, record.stage)
    if record.invocation_id:
        session.invocations[record.invocation_id].request = request
    if request.expires_at:
        seconds, nanos = request.expires_at
        session.timers.set((Alarm.REQUEST, request.id, 0), seconds * 1000 - (-nanos // 1_000_000))
    _set_wait(call, Wait.ANSWER)
    _count_asking(session, task, 1)


@_folds(r.RequestAnswered)
def _request_answered(session: Session, handle: Handle, record: r.RequestAnswered) -> None:
    asked = session.requests[record.answer.id]
    asked.answer, asked.lapsed, asked.answered_after = record.answer, record.lapsed, session.sequence - 1
    session.timers.clear((Alarm.REQUEST, record.answer.id, 0))
    _set_wait(asked.call, None)
    _count_asking(session, asked.call.task, -1)


@_folds(r.CallFinished)
def _call_finished(session: Session, handle: Handle, record: r.CallFinished) -> None:
    task = handle.tasks[record.task - 1]
    call = task.open_calls.pop(record.record.call_id)
    call.record, call.finish_sequence = record.record, session.sequence
    task.evidence_bytes += record.record.size
    _set_wait(call, None)
    if not task.open_calls:
        session.stirred_tasks[task] = None

"""The one path: run an input's rule, and then move every handle that it concerned on as far as it can go."""

from dataclasses import dataclass
from typing import TypeVar, assert_never

from msgspec.structs import replace

from toolnexus_sidecar.core import budgets, texts
from toolnexus_sidecar.core.errors import Code, Refusal
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.records import ClockWentBack
from toolnexus_sidecar.core.rules import calls, charges, handles, invocations, outcomes, schedules, tasks, turns
from toolnexus_sidecar.core.rules.endings import close_now, end_task, fail_task
from toolnexus_sidecar.core.state import Handle, Task
from toolnexus_sidecar.core.step import Input, Step
from toolnexus_sidecar.core.timers import Timer, TimerKind
from toolnexus_sidecar.core.values import ROOT, Answer, Failure, Limit, State

_T = TypeVar("_T")

_RUN_TIMEOUT = replace(texts.INTERRUPTED, failure=Failure(Code.RUN_TIMEOUT, "the run passed its timeout_ms"))


@dataclass(frozen=True, slots=True)
class ClockSetBack(Input[None]):
    """The wall clock was set back, and now reads `now`. It must be the first input of its step."""

    now: int
    back_ms: int

    def rule(self, step: Step) -> None:
        step.now = self.now
        step.emit(ClockWentBack(ROOT, 0, self.back_ms))


def decide(step: Step, given: Input[_T]) -> _T:
    """Adds the input's records, and all that follow from them, to the step. A Refusal adds none."""
    before = len(step.records)
    try:
        answer = given.rule(step)
    except Refusal as refusal:
        if len(step.records) != before:
            raise RuntimeError("a rule refused after it had changed the session") from refusal
        raise
    _follow_agenda(step)
    return answer


def pass_time(step: Step, until: int) -> None:
    """Fires the timers that are due by `until`.

    Call it with each input's time of arrival before deciding that input, and with `step.now` after the last. Then an
    input is late only if it arrived late, however long it waited for its step.
    """
    while (first := step.session.timers.first()) and first[0] <= until:
        _fire(step, first[1])
        _follow_agenda(step)
        if step.session.timers.first() == first:
            raise RuntimeError(f"the timer {first[1]} outlived its firing")


def _fire(step: Step, timer: Timer) -> None:
    session = step.session
    alarm, name, number = timer
    match alarm:
        case TimerKind.WALL:
            for handle in session.open_subtree(session.handles[name]):
                if handle.current and handle.state is State.RUNNING:
                    end_task(step, handle.current, texts.exhausted(Limit.MAX_WALL_MS))
        case TimerKind.RUN:
            end_task(step, session.task(name, number), _RUN_TIMEOUT)
        case TimerKind.CLOSE:
            close_now(step, session.handles[name])
        case TimerKind.INVOCATION:
            invocations.time_out(step, session.invocations[name])
        case TimerKind.REQUEST:
            calls.answer(step, session.requests[name], Answer(name, ok=False, reason="expired"), lapsed=True)
        case TimerKind.RETRY:
            turns.end_backoff(step, session.task(name, number))
        case TimerKind.SCHEDULE:
            handle_id, _, schedule_name = name.partition(" ")
            handle = session.handles[handle_id]
            schedules.fire(step, handle, handle.schedules[schedule_name])
        case TimerKind.CHARGE:
            charges.charge_lost(step, name)
        case _:
            assert_never(alarm)


def _follow_agenda(step: Step) -> None:
    agenda = step.agenda
    while agenda:
        if step.pending_failures:
            # These come first of all, so that no delegated work starts for a task that is about to fail.
            task_id, failure = step.pending_failures.popitem()
            fail_task(step, step.session.task(*task_id), failure)
            continue
        handle_id = next(iter(agenda))
        del agenda[handle_id]
        if handle := step.session.handles.get(handle_id):
            _advance(step, handle)


def _advance(step: Step, handle: Handle) -> None:
    if task := handle.current:
        _advance_task(step, handle, task)
    if handle.slot_queue:
        _advance_slot_queue(step, handle)
    if handle.schedules:
        schedules.release_held(step, handle)
    if handle.closing and not handle.current and not handle.open_children:
        handles.set_state(step, handle, State.CLOSED, 0)


def _advance_slot_queue(step: Step, parent: Handle) -> None:
    _, child_id = parent.slot_queue[0]
    task = step.session.handles[child_id].first_queued
    assert task is not None
    if handles.has_free_slot(parent):
        tasks.give_slot(step, task)
        step.revisit(parent.id)
    elif not budgets.slots(parent.budget):
        end_task(step, task, texts.no_answer(Limit.MAX_CONCURRENT))


def _advance_task(step: Step, handle: Handle, task: Task) -> None:
    if task.blocked:
        if handle.closing:
            end_task(step, task, texts.CLOSED)
        else:
            handles.set_state(step, handle, State.SUSPENDED, task.id.number)
    elif handle.state is State.SUSPENDED and budgets.wall_deadline(step.session, handle, step.now) <= step.now:
        # Others used up the wall time that it shares with them while it was suspended.
        end_task(step, task, texts.exhausted(Limit.MAX_WALL_MS))
    else:
        handles.set_state(step, handle, State.RUNNING, task.id.number)
        if task.phase is Phase.READY and not task.open_calls:
            _prepare_turn(step, handle, task)


def _prepare_turn(step: Step, handle: Handle, task: Task) -> None:
    """All that must come before the task's next model request."""
    if ending := turns.stop_reason(step, task):
        end_task(step, task, ending)
        return
    if task.outdated_tools:
        calls.renew_tools(step, task)
    if handle.doubts:
        outcomes.ask_or_tell(step, handle, task)

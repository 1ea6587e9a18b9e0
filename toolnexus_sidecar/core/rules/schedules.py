"""Schedules: wakes at a later time. One fires in the commit that moves it on, so it fires once whatever crashes."""

from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from toolnexus_sidecar.core.errors import invalid
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.records import Hold, KeyUsed, ScheduleEnded, ScheduleHeld, ScheduleMoved, ScheduleSet
from toolnexus_sidecar.core.rules import handles, idempotency, tasks
from toolnexus_sidecar.core.rules.idempotency import Key
from toolnexus_sidecar.core.state import Handle, HandleSchedule, Session
from toolnexus_sidecar.core.step import Input, Step
from toolnexus_sidecar.core.values import Schedule, after

MOST_SCHEDULES = 32
# How soon a schedule that found the sidecar overloaded tries again.
_OVERLOAD_PAUSE_MS = 1000


@dataclass(frozen=True, slots=True)
class PutSchedule(Input[None]):
    handle_id: str
    # A time of zero stands for now.
    schedule: Schedule
    key: Key | None = None

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        yield from idempotency.needs(self.key)
        yield from handles.needs_to_wake(session, self.handle_id)

    def rule(self, step: Step) -> None:
        if idempotency.first_use(step, self.key):
            return
        handle = step.session.handle(self.handle_id)
        handles.check_open(handle)
        if self.schedule.name not in handle.schedules and len(handle.schedules) >= MOST_SCHEDULES:
            raise invalid("schedule.name", f"is new, and {handle.id} has {MOST_SCHEDULES} schedules, which is the most")
        step.emit(ScheduleSet(handle.id, 0, replace(self.schedule, time=self.schedule.time or step.now)))
        if self.key:
            step.emit(KeyUsed(handle.id, 0, *self.key))


@dataclass(frozen=True, slots=True)
class DeleteSchedule(Input[None]):
    handle_id: str
    name: str

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        yield HistoryKey(Kind.HANDLE, self.handle_id)

    def rule(self, step: Step) -> None:
        handle = step.session.handle(self.handle_id)
        if self.name in handle.schedules:
            step.emit(ScheduleEnded(handle.id, 0, self.name))


def fire(step: Step, handle: Handle, scheduled: HandleSchedule) -> None:
    """The schedule's time has come."""
    schedule = scheduled.schedule
    if not handle.accepts_work:
        step.emit(ScheduleEnded(handle.id, 0, schedule.name))
    elif schedule.every_ms and scheduled.last_task in handle.tasks:
        # It has no timer until that task settles, so a task that waits for days costs no record for each time.
        step.emit(ScheduleHeld(handle.id, 0, schedule.name, Hold.END_OF_LAST_TASK))
    elif not tasks.has_room_in_queue(step, handle):
        step.emit(ScheduleHeld(handle.id, 0, schedule.name, Hold.ROOM_IN_QUEUE))
    elif step.overload:
        step.emit(ScheduleHeld(handle.id, 0, schedule.name, after(step.now, _OVERLOAD_PAUSE_MS)))
    else:
        _move_on(step, handle, schedule, started_task=handle.last_accepted + 1)
        tasks.accept(step, handle, tasks.TaskInput(schedule.prompt, schedule.context))


def release_held(step: Step, handle: Handle) -> None:
    """The handle's tasks may have moved on."""
    for scheduled in list(handle.schedules.values()):
        if scheduled.hold is Hold.END_OF_LAST_TASK and scheduled.last_task not in handle.tasks:
            _move_on(step, handle, scheduled.schedule, started_task=0)
        elif scheduled.hold is Hold.ROOM_IN_QUEUE and tasks.has_room_in_queue(step, handle):
            fire(step, handle, scheduled)


def _move_on(step: Step, handle: Handle, schedule: Schedule, *, started_task: int) -> None:
    """To its first time after now, so that all the times that have passed count as one."""
    if not schedule.every_ms:
        step.emit(ScheduleEnded(handle.id, 0, schedule.name))
        return
    periods = max(0, step.now - schedule.time) // schedule.every_ms + 1
    step.emit(ScheduleMoved(handle.id, started_task, schedule.name, after(schedule.time, periods * schedule.every_ms)))

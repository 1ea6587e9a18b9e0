"""The folds of the records about schedules."""

from msgspec.structs import replace

from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.folds.common import folds
from toolnexus_sidecar.core.state import Handle, HandleSchedule, Session
from toolnexus_sidecar.core.timers import schedule_timer


@folds(r.ScheduleSet)
def _schedule_set(session: Session, record: r.ScheduleSet) -> None:
    handle = session.handles[record.handle]
    schedule = record.schedule
    earlier = handle.schedules.get(schedule.name)
    session.schedule_count += earlier is None
    handle.schedules[schedule.name] = HandleSchedule(schedule, earlier.last_task if earlier else 0)
    session.timers.set(schedule_timer(handle.id, schedule.name), schedule.time)


@folds(r.ScheduleHeld)
def _schedule_held(session: Session, record: r.ScheduleHeld) -> None:
    scheduled = session.handles[record.handle].schedules[record.name]
    scheduled.has_been_due = True
    if isinstance(record.until, r.Hold):
        scheduled.hold = record.until
        session.timers.clear(schedule_timer(record.handle, record.name))
    else:
        scheduled.hold = None
        session.timers.set(schedule_timer(record.handle, record.name), record.until)


@folds(r.ScheduleMoved)
def _schedule_moved(session: Session, record: r.ScheduleMoved) -> None:
    schedules = session.handles[record.handle].schedules
    scheduled = schedules[record.name]
    moved = replace(scheduled.schedule, time=record.next_time)
    schedules[record.name] = HandleSchedule(moved, record.task or scheduled.last_task, has_been_due=True)
    session.timers.set(schedule_timer(record.handle, record.name), record.next_time)


@folds(r.ScheduleEnded)
def _schedule_ended(session: Session, record: r.ScheduleEnded) -> None:
    end_schedule(session, session.handles[record.handle], record.name)


def end_schedule(session: Session, handle: Handle, name: str) -> None:
    del handle.schedules[name]
    session.schedule_count -= 1
    session.timers.clear(schedule_timer(handle.id, name))

"""The folds of the records about the session as a whole."""

from msgspec.structs import replace

from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.folds.common import folds
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.state import Handle, HandleSchedule, Session, Task
from toolnexus_sidecar.core.timers import Timers, schedule_timer
from toolnexus_sidecar.core.values import NO_BUDGET, ROOT


@folds(r.SessionOpened)
def _session_opened(session: Session, record: r.SessionOpened) -> None:
    session.uid = record.uid
    session.labels = record.labels
    session.anonymous = record.anonymous
    session.create_time = session.update_time = session.time
    session.handles[ROOT] = Handle(ROOT, 0, "", "", NO_BUDGET, None, session.time, session.time, budget=record.budget)


@folds(r.SessionUpdated)
def _session_updated(session: Session, record: r.SessionUpdated) -> None:
    session.labels = record.labels
    session.update_time = session.time


@folds(r.AttachmentAdded)
def _attachment_added(session: Session, record: r.AttachmentAdded) -> None:
    session.history.unsaved[HistoryKey(Kind.ATTACHMENT, record.attachment.digest)] = record.attachment


@folds(r.KeyUsed)
def _key_used(session: Session, record: r.KeyUsed) -> None:
    session.history.unsaved[HistoryKey(Kind.IDEMPOTENCY_KEY, record.key)] = record


@folds(r.ClockWentBack)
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
        for each in handle.schedules.values():
            _move_schedule_back(session, handle, each, by_ms)


def _move_schedule_back(session: Session, handle: Handle, scheduled: HandleSchedule, by_ms: int) -> None:
    """A schedule that has been due keeps its pace. A time that a host gave is a time of day, and stays."""
    if scheduled.has_been_due:
        scheduled.schedule = replace(scheduled.schedule, time=scheduled.schedule.time - by_ms)
    if scheduled.hold is None:
        session.timers.set(schedule_timer(handle.id, scheduled.schedule.name), scheduled.schedule.time)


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

"""The fold: what each record does to the state. It decides nothing, so old journals mean the same under new rules."""

from collections.abc import Iterator

from toolnexus_sidecar.core import records as r

# Importing these fills FOLDS.
from toolnexus_sidecar.core.folds import accounts, calls, handles, outcomes, schedules, sessions, tasks, turns  # noqa: F401
from toolnexus_sidecar.core.folds.common import FOLDS, touch
from toolnexus_sidecar.core.history import HistoryKey, Kind, handle_keys, task_keys
from toolnexus_sidecar.core.state import Session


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
        elif isinstance(record, r.ToolsRenewed):
            yield HistoryKey(Kind.DEFINITION, record.toolset)
        elif isinstance(record, r.LateResultTaken):
            yield HistoryKey(Kind.INVOCATION, record.id)
        elif isinstance(record, r.TaskAccepted):
            handle = session.handles.get(record.handle)
            if inline := record.inline or (handle.inline if handle else ""):
                yield HistoryKey(Kind.DEFINITION, inline)
        elif isinstance(record, r.ScheduleSet):
            if (handle := session.handles.get(record.handle)) and handle.inline:
                yield HistoryKey(Kind.DEFINITION, handle.inline)
        elif isinstance(record, r.Spawned):
            spawned.add(record.handle)
        elif isinstance(record, r.Spent) and record.handle not in spawned:
            yield from task_keys(record.handle, record.task)
        elif isinstance(record, r.KeyUsed) and record.handle not in spawned:
            yield from handle_keys(record.handle)


def apply(session: Session, record: r.Record) -> None:
    session.sequence += record.events
    FOLDS[type(record)](session, record)
    touch(session, session.handles.get(record.handle) or session.handle(record.handle))

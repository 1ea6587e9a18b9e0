"""The folds of the records about outcomes that were left open."""

from msgspec.structs import replace

from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.entries import InputEntry
from toolnexus_sidecar.core.folds.common import add_entry, folds, task_of
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.state import Session


@folds(r.LateResultTaken)
def _late_result_taken(session: Session, record: r.LateResultTaken) -> None:
    invocation = session.find_invocation(record.id)
    assert invocation is not None
    session.history.unsaved[HistoryKey(Kind.INVOCATION, record.id)] = replace(invocation, code=None)


@folds(r.DoubtKept)
def _doubt_kept(session: Session, record: r.DoubtKept) -> None:
    session.handles[record.handle].doubts[record.doubt.call_id] = record.doubt


@folds(r.OutcomesTold)
def _outcomes_told(session: Session, record: r.OutcomesTold) -> None:
    handle = session.handles[record.handle]
    handle.doubts = {key: replace(doubt, told_in=record.task) for key, doubt in handle.doubts.items()}
    add_entry(session, task_of(session, record), InputEntry(session.time, feedback=record.text, is_verbatim=True))

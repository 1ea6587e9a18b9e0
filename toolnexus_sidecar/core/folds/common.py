"""The table of folds, and the changes to the state that folds of several subjects make."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.content import most_tokens
from toolnexus_sidecar.core.entries import Entry, InputEntry, ReplyEntry, StopEntry
from toolnexus_sidecar.core.framing import Size
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.phases import TASK_TRANSITIONS, Phase
from toolnexus_sidecar.core.state import Call, Handle, Session, Task, Wait
from toolnexus_sidecar.core.timers import TimerKind

_R = TypeVar("_R", bound=r.Record)
_K = TypeVar("_K")
FOLDS: dict[type[r.Record], Callable[[Session, Any], None]] = {}


def folds(kind: type[_R]) -> Callable[[Callable[[Session, _R], None]], None]:
    return lambda function: FOLDS.__setitem__(kind, function)


def task_of(session: Session, record: r.Record) -> Task:
    """The unsettled task that a record is about."""
    return session.handles[record.handle].tasks[record.task]


def touch(session: Session, handle: Handle) -> None:
    """Marks a handle as changed. One that is closed must then be written to the history again."""
    handle.update_time = session.time
    if handle.id not in session.handles:
        session.history.unsaved[HistoryKey(Kind.HANDLE, handle.id)] = handle


def check_transition(table: Mapping[Any, str], subject: object, previous: object, current: object) -> None:
    if (previous, current) not in table:
        raise ValueError(f"{subject} cannot go from {previous!r} to {current!r}")


def count(counts: dict[_K, int], key: _K, change: int) -> None:
    if total := counts.get(key, 0) + change:
        counts[key] = total
    else:
        del counts[key]


def set_wait(task: Task, call: Call, wait: Wait | None) -> None:
    if call.wait:
        count(task.waits, call.wait, -1)
    call.wait = wait
    if wait:
        count(task.waits, wait, 1)


def set_phase(session: Session, task: Task, phase: Phase) -> None:
    check_transition(TASK_TRANSITIONS, task.id, task.phase, phase)
    if task.phase is Phase.BACKING_OFF:
        session.timers.clear((TimerKind.RETRY, *task.id))
    elif task.phase is Phase.AWAITING_SOURCE:
        del session.awaiting_source[task.id.handle]
    task.phase = phase


def set_deadline(session: Session, task: Task, deadline: int | None) -> None:
    if deadline is not None:
        session.timers.set((TimerKind.RUN, *task.id), deadline)
    elif task.deadline is not None:
        session.timers.clear((TimerKind.RUN, *task.id))
    task.deadline = deadline


def hold_bytes(session: Session, task: Task, change: int) -> None:
    task.content_bytes += change
    session.open_bytes += change


def add_content(session: Session, task: Task, size: Size) -> None:
    """Counts something that the model will be shown."""
    hold_bytes(session, task, size.text_bytes)
    session.handles[task.id.handle].shown_size += size


def add_entry(session: Session, task: Task, entry: Entry) -> None:
    task.entries.append(entry)
    add_content(session, task, entry.size)
    if type(entry) is InputEntry and not entry.feedback:
        session.handles[task.id.handle].unanswered_tokens += len(entry.prompt_utf8) + sum(
            map(most_tokens, entry.attachments)
        )
    elif type(entry) is ReplyEntry or (type(entry) is StopEntry and entry.text):
        session.handles[task.id.handle].unanswered_tokens = 0


def show_steering(session: Session, task: Task) -> None:
    """Moves the steering inputs into the transcript.

    Each is dated no earlier than the last reply and its results, so that the transcript's times stay in order.
    """
    last = task.last_reply
    not_before = max([last.time, *(result.time for result in last.results.values())]) if last else 0
    for entry in task.steering:
        hold_bytes(session, task, -entry.size.text_bytes)
        add_entry(session, task, replace(entry, time=max(entry.time, not_before)))
    task.steering = ()

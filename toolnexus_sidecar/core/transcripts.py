"""A handle's transcript, which is the entries of its tasks, and how hosts page through it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core.entries import CallResult, InputEntry, ReplyEntry, StopEntry, SummaryEntry
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.state import Handle, Session, Task

Line = InputEntry | ReplyEntry | CallResult | SummaryEntry
# All numbers of tasks lie between these.
EARLIEST_TASK = -(1 << 31)
LATEST_TASK = (1 << 31) - 1


class Transcript(NamedTuple):
    """Some of a handle's tasks, as of one moment. Those that are not in memory are settled, and are in the store."""

    session_uid: str
    handle_id: str
    numbers: range
    in_memory: Mapping[int, Task]


def transcript(session: Session, handle: Handle, numbers: range) -> Transcript:
    unsaved = session.history.unsaved
    # Either may be long, and this is done for every model request.
    if len(numbers) <= len(unsaved):
        keys = [key for number in numbers if (key := HistoryKey(Kind.TASK, handle.id, number)) in unsaved]
    else:
        keys = [key for key in unsaved if key.name == handle.id and key.kind is Kind.TASK and key.number in numbers]
    in_memory = {key.number: unsaved[key] for key in keys}
    if (current := handle.current) and current.id.number in numbers:
        in_memory[current.id.number] = _frozen_copy(current)
    return Transcript(session.uid, handle.id, numbers, in_memory)


def _frozen_copy(task: Task) -> Task:
    """A copy whose entries stay as they are while the task goes on. Only the last one can still change."""
    *earlier, last = task.entries
    if isinstance(last, ReplyEntry):
        last = replace(last, results=dict(last.results))
    return replace(task, entries=[*earlier, last])


class Place(NamedTuple):
    """Where a reader of the transcript goes on."""

    task: int = EARLIEST_TASK
    # An index into that task's entries.
    entry: int = 0
    # Zero is the entry itself. The results of its calls follow, from one.
    line: int = 0
    # The session's sequence when the reader got there.
    sequence: int = 0


def lines(task: Task, start: Place, sequence: int) -> Iterator[tuple[Place, Line]]:
    """The task's lines from `start` on, each with the place from which a reader gets it again."""
    number = task.id.number
    if number > start.task:
        start = Place(number)
    entries = [*task.entries, *task.steering]
    for index in range(start.entry, len(entries)):
        entry = entries[index]
        # A retry opens with an entry even where it has no input.
        if isinstance(entry, StopEntry) or (isinstance(entry, InputEntry) and entry.retry and entry.is_empty):
            continue
        first_line = start.line if index == start.entry else 0
        if not first_line:
            yield Place(number, index, 0, sequence), entry
        if not isinstance(entry, ReplyEntry):
            continue
        # Results are in call order, so one may finish behind a reader's place. Such results come first, oldest first.
        passed = max(first_line - 1, 0)
        behind = [result for call in entry.reply.calls[:passed] if (result := entry.results.get(call.id))]
        for result in sorted(behind, key=lambda result: result.sequence):
            if result.sequence > start.sequence:
                yield Place(number, index, first_line, result.sequence - 1), result
        for line, call in enumerate(entry.reply.calls[passed:], passed + 1):
            if result := entry.results.get(call.id):
                yield Place(number, index, line, sequence), result

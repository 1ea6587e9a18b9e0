"""Makes the history that a new handle starts with: from a host's own entries, or as a copy of another handle's."""

from collections.abc import Sequence

from msgspec.structs import replace

from toolnexus_sidecar.core.entries import Entry, Past, PastTask, ReplyEntry, SummaryEntry
from toolnexus_sidecar.core.framing import WHOLE, Framing, Position
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.values import NO_USAGE

# A copy is stored in one commit. This is as much as an import can have.
LARGEST_FORK = 64 << 20
# Imported entries are stored in tasks of about this size, so that a request reads only those that it shows.
_TASK_BYTES = 64 << 10


def imported(entries: Sequence[Entry]) -> Past:
    tasks: list[list[Entry]] = []
    size = _TASK_BYTES
    # The index of the task that begins with the last Summary.
    summary_task = None
    for entry in entries:
        if size >= _TASK_BYTES or isinstance(entry, SummaryEntry):
            tasks.append([])
            size = 0
        if isinstance(entry, SummaryEntry):
            summary_task = len(tasks) - 1
        tasks[-1].append(entry)
        size += entry.size.text_bytes
    first_task = 1 - len(tasks)
    start = Position(first_task + (summary_task or 0))
    framing = Framing(start, inputs_from=1, summary_at=None if summary_task is None else start)
    return Past(tuple(PastTask(tuple(task)) for task in tasks), framing)


def copied(tasks: Sequence[Task]) -> Past:
    """`tasks` are settled, and are a handle's from its first one on."""
    if not tasks:
        return Past((), WHOLE)
    last = next((task for task in reversed(tasks) if task.entries), tasks[-1])
    framing = last.framing or WHOLE
    # The copy's inbox is empty, so the items that its last task had put back are shown with that task.
    copies = (
        PastTask(tuple(map(_at_no_cost, task.entries)), task.inbox_restored and task is not last) for task in tasks
    )
    doubts = tuple(replace(doubt, told_in=0) for doubt in last.doubts)
    return Past(tuple(copies), framing.shifted(-tasks[-1].id.number), doubts)


def _at_no_cost(entry: Entry) -> Entry:
    """The source has paid for it, and has the request that it came from."""
    if isinstance(entry, ReplyEntry):
        return ReplyEntry(replace(entry.reply, usage=NO_USAGE), entry.time, entry.results)
    return replace(entry, usage=None) if isinstance(entry, SummaryEntry) else entry

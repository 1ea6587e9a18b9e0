"""Gives a new handle the history that it starts with."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core.entries import Entry, InputEntry, Past, ReplyEntry
from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.history import HistoryKey
from toolnexus_sidecar.core.records import PastAdded
from toolnexus_sidecar.core.rules import attachments
from toolnexus_sidecar.core.state import Handle, Session
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.values import Attachment

_Attachments = tuple[Attachment, ...]


class GivenPast(NamedTuple):
    # A Refusal where a fork's source could not be read. It is raised only once the call is known to be no repeat.
    past: Past | Refusal
    # For an import: each list of attachments in it, with the field that it came from. A fork's are known to be sound.
    attachment_fields: tuple[tuple[str, _Attachments], ...] = ()
    is_fork: bool = False


def needs(given: GivenPast | None) -> Iterator[HistoryKey]:
    if given and isinstance(given.past, Past):
        yield from attachments.needs(given.past.attachments())


def checked(session: Session, given: GivenPast | None) -> Past | None:
    """The history with its attachments completed. It emits no record."""
    if given is None:
        return None
    if isinstance(given.past, Refusal):
        raise given.past
    if not given.attachment_fields:
        return given.past
    uploads = {each.digest: each for each in given.past.attachments() if each.data}
    complete = {some: attachments.checked(session, field, some, uploads) for field, some in given.attachment_fields}
    return _with_attachments(given.past, complete.__getitem__)


def add(step: Step, handle: Handle, past: Past | None) -> None:
    if past and past.tasks:
        step.emit(PastAdded(handle.id, 0, _with_attachments(past, lambda some: attachments.keep(step, some))))


def _with_attachments(past: Past, change: Callable[[_Attachments], _Attachments]) -> Past:
    def changed(entry: Entry) -> Entry:
        if isinstance(entry, InputEntry) and entry.attachments:
            return replace(entry, attachments=change(entry.attachments))
        if isinstance(entry, ReplyEntry) and entry.results:
            results = {
                call_id: replace(result, attachments=change(result.attachments)) if result.attachments else result
                for call_id, result in entry.results.items()
            }
            return replace(entry, results=results)
        return entry

    tasks = tuple(replace(task, entries=tuple(map(changed, task.entries))) for task in past.tasks)
    return replace(past, tasks=tasks)

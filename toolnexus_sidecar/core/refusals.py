"""What to leave out of a request that a provider has refused, so that old content cannot end a conversation.

A provider rarely says which part it objects to. So the suspects are tried in turn, and an omission lasts only if the
request without it gets a reply. The task's own input is never a suspect here: where it is at fault, the task fails.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from toolnexus_sidecar.core import compaction, prompts
from toolnexus_sidecar.core.entries import ReplyEntry, StopEntry
from toolnexus_sidecar.core.framing import Omission, Omit, Position
from toolnexus_sidecar.core.model_requests import ModelRequest
from toolnexus_sidecar.core.prompts import Exchange, Line, Said
from toolnexus_sidecar.core.state import Task


class Objection(Enum):
    """What the provider has said of the request."""

    TOO_LONG = auto()
    FILES = auto()
    UNCLEAR = auto()


class WayOut(NamedTuple):
    """What is left to try. At most one of the two is set."""

    omission: Omission | None = None
    # For a request for a Summary: the text that takes the Summary's place.
    stand_in: str = ""


def way_out(request: ModelRequest, tasks: Sequence[Task], objection: Objection) -> WayOut:
    lines = prompts.lines(request.source, tasks)
    newest_reply = next((line for line in reversed(lines) if isinstance(line.message, Exchange)), None)
    # A retry is asked to show what was refused, so nothing is withheld from it.
    last_refusal = None if prompts.is_retry(tasks[-1]) else _last_refusal(tasks)
    # A request for a Summary has no files.
    if newest_reply and objection is not Objection.TOO_LONG and not request.compacting:
        has_taken_them = _last_replied_model(tasks) == request.model and not prompts.has_files(newest_reply.message)
        are_suspect = objection is Objection.FILES or last_refusal or not has_taken_them
        if are_suspect and (omission := _files(lines, Position(*newest_reply.position), request.model)):
            return WayOut(omission)
    if last_refusal is None:
        return WayOut()
    if omission := _unanswered(request, lines, newest_reply, last_refusal):
        return WayOut(omission)
    if request.compacting and request.compacting.overflow:
        return WayOut(stand_in=compaction.stand_in_summary(request.source, tasks))
    return WayOut()


def _last_refusal(tasks: Sequence[Task]) -> Position | None:
    """Where an earlier task has failed on a refusal, with no reply since."""
    for task in reversed(tasks):
        for index, entry in reversed(list(enumerate(task.entries))):
            if isinstance(entry, StopEntry) and entry.refused:
                return Position(task.id.number, index)
            if isinstance(entry, ReplyEntry):
                return None
    return None


def _last_replied_model(tasks: Sequence[Task]) -> str:
    """Empty where the last reply came with a history."""
    entry = next((task.last_reply for task in reversed(tasks) if task.turns), None)
    return entry.request.model if entry and entry.request else ""


def _files(lines: Sequence[Line], newest_reply: Position, model: str) -> Omission | None:
    if any(isinstance(line.message, Exchange) and prompts.has_files(line.message) for line in lines):
        return Omission(Omit.RESULT_FILES, newest_reply, model)
    if any(line.position < newest_reply and prompts.has_files(line.message) for line in lines):
        return Omission(Omit.INPUT_FILES, newest_reply, model)
    return None


def _unanswered(
    request: ModelRequest, lines: Sequence[Line], newest_reply: Line | None, last_refusal: Position
) -> Omission | None:
    """What earlier tasks have left that no provider has ever taken: first their inputs, and then their results."""
    framing = request.source.framing
    start = max(newest_reply.position, framing.kept_from) if newest_reply else framing.kept_from
    if any(isinstance(line.message, Said) and start <= line.position < last_refusal for line in lines):
        return Omission(Omit.INPUTS, last_refusal, since=Position(*start))
    if newest_reply and isinstance(newest_reply.message, Exchange) and newest_reply.message.results:
        withheld = Omission(Omit.RESULTS, Position(*newest_reply.position))
        return None if withheld in framing.omissions else withheld
    return None

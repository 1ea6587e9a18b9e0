"""What to leave out of a request that a provider has refused, so that old content cannot end a conversation.

A provider rarely says which part it objects to. So the suspects are tried in turn, and an omission lasts only if the
request without it gets a reply. The task's own input is never a suspect here: where it is at fault, the task fails.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from toolnexus_sidecar.core import prompts, summaries
from toolnexus_sidecar.core.entries import ReplyEntry, StopEntry
from toolnexus_sidecar.core.framing import Framing, Omission, Omit, Position
from toolnexus_sidecar.core.messages import Exchange, PlacedMessage, UserMessage, has_files
from toolnexus_sidecar.core.model_requests import ModelRequest
from toolnexus_sidecar.core.state import Task


class Objection(Enum):
    """What the provider has said of the request."""

    TOO_LONG = auto()
    FILES = auto()
    UNCLEAR = auto()


class Workaround(NamedTuple):
    """What is left to try. At most one of the two is set."""

    omission: Omission | None = None
    # For a request for a Summary: the text that takes the Summary's place.
    stand_in: str = ""


def workaround(request: ModelRequest, tasks: Sequence[Task], objection: Objection) -> Workaround:
    """The first suspects are the files of results, and then those of earlier inputs.

    Where an earlier task has been refused too, with no reply since, there are more: the inputs that such tasks have
    left unanswered, then their results, and last the entries that a Summary is asked for.
    """
    shown = prompts.shown_messages(request.source, tasks)
    newest_reply = next((each for each in reversed(shown) if isinstance(each.message, Exchange)), None)
    # A retry is asked to show what was refused, so nothing is withheld from it.
    last_refusal = None if tasks[-1].is_retry else _last_refusal(tasks)
    # A request for a Summary has no files.
    if newest_reply and objection is not Objection.TOO_LONG and not request.compacting:
        model_has_taken_the_files = _last_replied_model(tasks) == request.model and not has_files(newest_reply.message)
        files_are_suspect = objection is Objection.FILES or last_refusal or not model_has_taken_the_files
        if files_are_suspect and (omission := _omit_files(shown, Position(*newest_reply.position), request.model)):
            return Workaround(omission)
    if last_refusal is None:
        return Workaround()
    if omission := _omit_unanswered(request.source.framing, shown, newest_reply, last_refusal):
        return Workaround(omission)
    if request.compacting and request.compacting.overflow:
        return Workaround(stand_in=summaries.stand_in(request.source, tasks))
    return Workaround()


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


def _omit_files(shown: Sequence[PlacedMessage], newest_reply: Position, model: str) -> Omission | None:
    if any(isinstance(each.message, Exchange) and has_files(each.message) for each in shown):
        return Omission(Omit.RESULT_FILES, newest_reply, model)
    if any(each.position < newest_reply and has_files(each.message) for each in shown):
        return Omission(Omit.INPUT_FILES, newest_reply, model)
    return None


def _omit_unanswered(
    framing: Framing, shown: Sequence[PlacedMessage], newest_reply: PlacedMessage | None, last_refusal: Position
) -> Omission | None:
    """For what earlier tasks have left, and no provider has ever taken."""
    start = max(newest_reply.position, framing.kept_from) if newest_reply else framing.kept_from
    if any(isinstance(each.message, UserMessage) and start <= each.position < last_refusal for each in shown):
        return Omission(Omit.INPUTS, last_refusal, since=Position(*start))
    if newest_reply and isinstance(newest_reply.message, Exchange) and newest_reply.message.results:
        withheld = Omission(Omit.RESULTS, Position(*newest_reply.position))
        return None if withheld in framing.omissions else withheld
    return None

"""What to leave out of a request that a provider has refused, so that old content cannot end a conversation.

A provider rarely says which part it objects to. So the suspects are tried in turn, and an omission lasts only if the
request without it gets a reply. The newest input is never a suspect here: where it is at fault, its task fails.
"""

from collections.abc import Sequence

from toolnexus_sidecar.core import prompts
from toolnexus_sidecar.core.entries import StopEntry
from toolnexus_sidecar.core.framing import Omission, Omit, Position
from toolnexus_sidecar.core.model_requests import ModelRequest
from toolnexus_sidecar.core.prompts import Exchange, Line, Said
from toolnexus_sidecar.core.state import Task


def next_omission(request: ModelRequest, tasks: Sequence[Task], *, too_long: bool) -> Omission | None:
    """None where there is nothing left to try."""
    source = request.source
    lines = prompts.lines(source, tasks)
    replies = [line for line in lines if isinstance(line.message, Exchange)]
    if not replies:
        return None
    newest = Position(*replies[-1].position)
    # A request for a Summary has no files.
    if not too_long and not request.compacting:
        if any(prompts.has_files(line.message) for line in replies):
            return Omission(Omit.RESULT_FILES, newest, source.model)
        answered = (line.message for line in lines if isinstance(line.message, Said) and line.position < newest)
        if any(map(prompts.has_files, answered)):
            return Omission(Omit.INPUT_FILES, newest, source.model)
    withheld = Omission(Omit.RESULTS, newest)
    if _were_refused_before(replies[-1], tasks) and withheld not in source.framing.omissions:
        return withheld
    return None


def _were_refused_before(reply: Line, tasks: Sequence[Task]) -> bool:
    """Whether the reply has results, and an earlier task has failed on a request that ended with them.

    A retry is asked to show what was refused, so it withholds nothing.
    """
    assert isinstance(reply.message, Exchange)
    if not reply.message.results or prompts.is_retry(tasks[-1]):
        return False
    since = (entry for task in tasks if task.id.number >= reply.position[0] for entry in task.entries)
    return any(isinstance(entry, StopEntry) and entry.refused for entry in since)

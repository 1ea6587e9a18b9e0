"""A retry: a new task that goes on from where its handle's newest one stopped short.

It adds nothing to the transcript, which has that task's input and the results of its calls already. `core/prompts.py`
shows a task that is followed by a retry in full, even where the provider had refused its input.
"""

from collections.abc import Iterator

from toolnexus_sidecar.core.errors import Code, Refusal, invalid
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.rules import attachments
from toolnexus_sidecar.core.rules.tasks import TaskInput
from toolnexus_sidecar.core.state import Handle, Session
from toolnexus_sidecar.core.values import Status


def needs(session: Session, handle: Handle | None) -> Iterator[HistoryKey]:
    if handle is None or not handle.last_accepted:
        return
    newest = HistoryKey(Kind.TASK, handle.id, handle.last_accepted)
    if session.missing([newest]):
        yield newest
    else:
        yield from attachments.needs(session.task(handle.id, handle.last_accepted).unstarted_attachments)


def checked(session: Session, handle: Handle | None, given: TaskInput) -> TaskInput:
    """The input of the new task. It emits no record."""
    if handle is None or not handle.last_accepted:
        raise invalid("retry", "is set, and the conversation has no task to go on from")
    newest = session.task(handle.id, handle.last_accepted)
    if newest.result is None:
        message = f"task {handle.last_accepted} of {handle.id} has not settled, so it cannot be retried"
        raise Refusal(Code.BUSY, message, handle_id=handle.id)
    if newest.result.ending.status is Status.DONE:
        raise invalid("retry", f"is set, and task {handle.last_accepted} is done; fork the handle to regenerate it")
    given = given._replace(context=given.context or newest.context)
    if newest.entries:
        return given
    # It never started, so the new task is simply the same one again.
    prompt = newest.unstarted_prompt_utf8.decode()
    if not (prompt or newest.unstarted_attachments or newest.is_retry or handle.inbox):
        raise invalid("retry", f"is set, and task {handle.last_accepted} never started and has no input; send a prompt")
    return given._replace(prompt=prompt, attachments=newest.unstarted_attachments, retry=newest.is_retry)

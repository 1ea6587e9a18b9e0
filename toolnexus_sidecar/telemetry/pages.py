"""What a committed page says has ended, read with the session's state after it."""

import bisect
from collections.abc import Iterator
from typing import NamedTuple

from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.records import ModelReplied, ModelRequested, ModelRetried, Page, Record, TaskSettled
from toolnexus_sidecar.core.state import Call, SentRequest, Session, Task
from toolnexus_sidecar.core.values import Ending, Reply, Status

# In place of a name that a model made up. No tool can have it.
UNKNOWN = "(unknown)"


class EndedRequest(NamedTuple):
    task: Task
    number: int
    sent: SentRequest
    reply: Reply | None = None
    # Why there is no reply.
    error: str = ""
    # With its process, at a time that nobody knows.
    lost: bool = False


def task_of(session: Session, record: Record) -> Task:
    return session.handles[record.handle].tasks[record.task - 1]


def call_of(task: Task, call_id: str) -> Call:
    # The ids of a session's calls differ only in a number that counts up.
    index = bisect.bisect_left(task.calls, (len(call_id), call_id), key=lambda call: (len(call.made.id), call.made.id))
    return task.calls[index]


def failed(ending: Ending) -> bool:
    """A spent budget, an interrupt and a close are not errors. A run's timeout is, as in toolnexus."""
    return ending.status is Status.ERROR or (ending.failure is not None and ending.failure.code is Code.RUN_TIMEOUT)


def cause(ending: Ending) -> str:
    return str(ending.failure.code if ending.failure else ending.status)


def ended_requests(session: Session, page: Page) -> Iterator[EndedRequest]:
    # Read backwards, since the state is of a task's next request where the same page has one.
    asked_again: set[Task] = set()
    for record in reversed(page.records):
        if not isinstance(record, (ModelRequested, ModelReplied, ModelRetried, TaskSettled)):
            continue
        task = task_of(session, record)
        which = (task.requests, task.last_request)
        if task in asked_again:
            which = (task.requests - 1, task.earlier_request)
        if isinstance(record, ModelRequested):
            asked_again.add(task)
        elif isinstance(record, ModelReplied):
            yield EndedRequest(task, *which, record.reply)
        elif isinstance(record, ModelRetried):
            yield EndedRequest(task, *which, error=str(record.failure.code), lost=record.lost)
        elif task.cut_short:
            yield EndedRequest(task, *which, error=cause(record.result.ending))

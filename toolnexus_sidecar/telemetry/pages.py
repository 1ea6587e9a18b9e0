"""What a committed page says has ended, read with the session's state after it."""

from collections.abc import Iterator
from typing import NamedTuple

from toolnexus_sidecar.core.entries import CallResult, ReplyEntry
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.records import (
    Compacted,
    CompactionMoved,
    ModelReplied,
    ModelRequested,
    ModelRetried,
    Page,
    Record,
    Spent,
    TaskSettled,
)
from toolnexus_sidecar.core.state import SentRequest, Session, Task
from toolnexus_sidecar.core.values import Ending, ModelCall, Reply, Status

# In place of a name that a model made up. No tool can have it.
UNKNOWN = "(unknown)"
_ABOUT_REQUESTS = (ModelRequested, ModelReplied, ModelRetried, Compacted, CompactionMoved, TaskSettled)


class EndedRequest(NamedTuple):
    task: Task
    number: int
    sent: SentRequest
    reply: Reply | None = None
    # Why there is no reply.
    error: str = ""
    # Set where the turn is tried again.
    retry: ModelRetried | None = None

    @property
    def lost(self) -> bool:
        """It ended with its process, at a time that nobody knows."""
        return self.retry is not None and self.retry.lost


class CallInReply(NamedTuple):
    made: ModelCall
    made_time: int
    # None while it is open.
    result: CallResult | None


def task_of(session: Session, record: Record) -> Task:
    return session.task(record.handle, record.task)


class PageCalls:
    """Finds the calls that one page names. A reply may have thousands, so each reply is gone through only once."""

    def __init__(self) -> None:
        self._by_task: dict[Task, dict[str, CallInReply]] = {}

    def find(self, task: Task, call_id: str) -> CallInReply:
        known = self._by_task.setdefault(task, {})
        for entry in reversed(task.entries):
            if call_id in known:
                break
            if isinstance(entry, ReplyEntry):
                known |= {
                    made.id: CallInReply(made, entry.time, entry.results.get(made.id)) for made in entry.reply.calls
                }
        return known[call_id]


def failed(ending: Ending) -> bool:
    """A spent budget, an interrupt and a close are not errors. A run's timeout is, as in toolnexus."""
    return ending.status is Status.ERROR or (ending.failure is not None and ending.failure.code is Code.RUN_TIMEOUT)


def cause(ending: Ending) -> str:
    return str(ending.failure.code if ending.failure else ending.status)


def request_of(task: Task, spent: Spent) -> SentRequest:
    """The request that cost this. A task remembers its last two, so the model of an older one has no name."""
    if spent.request == task.model_requests:
        return task.last_request
    return task.earlier_request if spent.request == task.model_requests - 1 else SentRequest()


def ended_requests(session: Session, page: Page) -> Iterator[EndedRequest]:
    # Read backwards, since the state is of a task's next request where the same page has one.
    asked_again: set[Task] = set()
    for record in reversed(page.records):
        if not isinstance(record, _ABOUT_REQUESTS):
            continue
        task = task_of(session, record)
        which = (task.model_requests, task.last_request)
        if task in asked_again:
            which = (task.model_requests - 1, task.earlier_request)
        if isinstance(record, ModelRequested):
            asked_again.add(task)
        elif isinstance(record, ModelReplied):
            yield EndedRequest(task, *which, record.reply)
        elif isinstance(record, ModelRetried):
            yield EndedRequest(task, *which, error=str(record.failure.code), retry=record)
        elif isinstance(record, Compacted):
            yield EndedRequest(task, *which, Reply(record.text, usage=record.usage))
        elif isinstance(record, CompactionMoved):
            if record.request_failure:
                yield EndedRequest(task, *which, error=str(record.request_failure))
        elif task.cut_short:
            yield EndedRequest(task, *which, error=cause(record.result.ending))

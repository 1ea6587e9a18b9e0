"""A host's ServeTools stream, as a worker."""

import asyncio
import secrets
from collections.abc import Iterable

from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.views import Job
from toolnexus_sidecar.tools.broker import ToolTicket, Worker

# The places of ended invocations are dropped many at a time.
_SPARE_PLACES = 64


class HostStream(Worker):
    """What waits to be written is at most one message for each invocation that the host was given, and `drained`."""

    def __init__(self, tools: Iterable[ToolSpec], capacity: int) -> None:
        super().__init__(tools, capacity)
        self.id = secrets.token_hex(16)
        self.is_drained = False
        # By the id of the invocation. None says that no invocation follows.
        self._outbox: dict[str, Job | Code | None] = {}
        self.ready = asyncio.Event()
        # How many invocations were written. For those that may still be open: how many were written before each.
        self._written = 0
        self._places: dict[str, int] = {}

    def start(self, job: Job) -> None:
        self._outbox[job.id] = job
        self.ready.set()

    def end_invocations(self) -> None:
        self.is_drained = True
        self._outbox[""] = None
        self.ready.set()

    def cancel(self, invocation_id: str, reason: Code) -> None:
        if not self.take_back(invocation_id):
            self._outbox[invocation_id] = reason
            self.ready.set()

    def take_back(self, invocation_id: str) -> bool:
        unsent = isinstance(self._outbox.get(invocation_id), Job)
        if unsent:
            del self._outbox[invocation_id]
        return unsent

    def take(self) -> tuple[str, Job | Code | None] | None:
        """The next invocation to run, or to cancel for the given reason, or the news that the stream is drained."""
        for invocation_id in self._outbox:
            if isinstance(entry := self._outbox.pop(invocation_id), Job):
                self._count_written(entry)
            return invocation_id, entry
        self.ready.clear()
        return None

    def take_job(self, longest: int) -> Job | None:
        """The next entry, where it is an invocation to run whose arguments have at most so many characters."""
        entry = next(iter(self._outbox.values()), None)
        if not isinstance(entry, Job) or len(entry.arguments_json) > longest:
            return None
        del self._outbox[entry.id]
        self._count_written(entry)
        return entry

    def _count_written(self, job: Job) -> None:
        if len(self._places) > 2 * len(self.tickets) + _SPARE_PLACES:
            self._places = {ticket.id: place for place, ticket in self.written_tickets()}
        self._places[job.id] = self._written
        self._written += 1

    def written_tickets(self) -> list[tuple[int, ToolTicket]]:
        """The open invocations that were written to the stream, each after how many others."""
        return [(self._places[each.id], each) for each in self.tickets if each.started and each.id in self._places]

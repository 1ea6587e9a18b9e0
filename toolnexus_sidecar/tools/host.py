"""A host's ServeTools stream, as a worker."""

import asyncio
from collections.abc import Iterable

from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.views import Job
from toolnexus_sidecar.tools.broker import Worker


class HostStream(Worker):
    """What waits to be written is at most one message for each invocation that the host was given."""

    def __init__(self, tools: Iterable[ToolSpec], capacity: int) -> None:
        super().__init__(tools, capacity)
        self._outbox: dict[str, Job | Code] = {}
        self.ready = asyncio.Event()

    def start(self, job: Job) -> None:
        self._outbox[job.id] = job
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

    def take(self) -> tuple[str, Job | Code] | None:
        """The next invocation to run, or to cancel for the given reason."""
        for invocation_id in self._outbox:
            return invocation_id, self._outbox.pop(invocation_id)
        self.ready.clear()
        return None

    def take_job(self, longest: int) -> Job | None:
        """The next entry, where it is an invocation to run whose arguments have at most so many characters."""
        entry = next(iter(self._outbox.values()), None)
        if not isinstance(entry, Job) or len(entry.arguments_json) > longest:
            return None
        del self._outbox[entry.id]
        return entry

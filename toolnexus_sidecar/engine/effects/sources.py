"""Runs the config's sources of tools, each as a worker of its own."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import structlog

from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.records import Page, RequestAnswered
from toolnexus_sidecar.core.rules.invocations import AttemptLost, Complete
from toolnexus_sidecar.core.step import Input
from toolnexus_sidecar.core.values import OUTCOME_UNKNOWN, Outcome
from toolnexus_sidecar.core.views import Job
from toolnexus_sidecar.engine.registry import Registry
from toolnexus_sidecar.tools.broker import Broker, Worker
from toolnexus_sidecar.tools.redaction import origin
from toolnexus_sidecar.tools.source import NotSent, OutcomeUnknown, Source

_log = structlog.get_logger()
_LISTING_PATIENCE_SECONDS = 3.0
_FAULT = Outcome(
    "the tool failed inside the sidecar; it may have taken effect", Code.TOOL_FAILED, error_kind=OUTCOME_UNKNOWN
)

# Puts an input into the mailbox of the session with the given id.
Deliver = Callable[[str, Input[Any]], None]


class SourceStatus(NamedTuple):
    name: str
    kind: str
    state: str
    detail: str


class _SourceWorker(Worker):
    def __init__(
        self, source: Source, broker: Broker, deliver: Deliver, sender: int, changed: Callable[[], None]
    ) -> None:
        super().__init__(())
        self.source = source
        self._broker = broker
        self._deliver = deliver
        self._sender = sender
        self._changed = changed
        # None until the source has been up.
        self.listed: Sequence[ToolSpec] | None = None
        self.timeout_has_passed = False
        self.status = SourceStatus(source.name, source.kind, "starting", "")
        self.reported = asyncio.Event()
        self.calls: dict[str, asyncio.Task[None]] = {}

    @property
    def is_awaited(self) -> bool:
        """Tasks that may name its tools wait. One that is starting goes up or down within a bounded time."""
        return self.listed is None and not (self.reported.is_set() and self.timeout_has_passed)

    def end_wait(self) -> None:
        self.timeout_has_passed = True
        if self.listed is None:
            self._changed()

    def up(self, tools: Sequence[ToolSpec]) -> None:
        self.listed = tools
        self._set_state("ready", "")
        self.tools = {tool.name: tool for tool in tools}
        self._broker.attach(self)

    def down(self, detail: str) -> None:
        if detail != self.status.detail:
            _log.warning("a source of tools is down", source=self.source.name, detail=detail)
        self._set_state("down", detail)

    def _set_state(self, state: str, detail: str) -> None:
        self._broker.retire(self)
        self.status = self.status._replace(state=state, detail=detail)
        self.reported.set()
        self._changed()

    async def run(self) -> None:
        try:
            await self.source.run(self)
        except Exception as error:
            _log.error("a source of tools failed unexpectedly", source=self.source.name, **origin(error))
            self.down("it failed inside the sidecar; the log has the cause")

    def start(self, job: Job) -> None:
        self.calls[job.id] = asyncio.create_task(self._call(job))

    def cancel(self, invocation_id: str, reason: Code) -> None:
        if call := self.calls.pop(invocation_id, None):
            call.cancel()

    def take_back(self, invocation_id: str) -> bool:
        return False

    async def _call(self, job: Job) -> None:
        result: Complete | AttemptLost
        try:
            result = Complete(job.id, await self.source.call(job), by_host=False)
        except asyncio.CancelledError:
            # The invocation has ended or the daemon is stopping, so there is nothing to report.
            return
        except (OutcomeUnknown, NotSent) as error:
            result = AttemptLost(job.id, job.attempt, isinstance(error, OutcomeUnknown), self._sender)
        except Exception as error:
            _log.error("a tool failed unexpectedly", tool=job.name, session_id=job.session_id, **origin(error))
            result = Complete(job.id, _FAULT, by_host=False)
        self.calls.pop(job.id, None)
        self._deliver(job.session_id, result)


class Sources:
    def __init__(
        self, sources: Sequence[Source], registry: Registry, broker: Broker, deliver: Deliver, sender: int
    ) -> None:
        self._registry = registry
        self._workers = [_SourceWorker(source, broker, deliver, sender, self._publish) for source in sources]
        self._runs: list[asyncio.Task[None]] = []
        self._timers: list[asyncio.TimerHandle] = []
        self._patient_until = 0.0
        self._publish()

    def _publish(self) -> None:
        # Where two sources list one name, the first in the config has it.
        tools = {tool.name: tool for worker in reversed(self._workers) for tool in worker.listed or ()}
        awaited = frozenset(worker.source.prefix for worker in self._workers if worker.is_awaited)
        down = {worker.source.prefix: worker.source.name for worker in self._workers if worker.status.state == "down"}
        served = [tool for worker in self._workers if worker.status.state == "ready" for tool in worker.listed or ()]
        self._registry.set_source_tools(tools, served, awaited, down)

    def statuses(self) -> list[SourceStatus]:
        return [worker.status for worker in self._workers]

    def start(self) -> None:
        loop = asyncio.get_running_loop()
        self._patient_until = loop.time() + _LISTING_PATIENCE_SECONDS
        self._runs = [asyncio.create_task(worker.run()) for worker in self._workers]
        self._timers = [loop.call_later(worker.source.wait_seconds, worker.end_wait) for worker in self._workers]

    async def wait_for_sources_of(self, names: Collection[str]) -> None:
        """Waits until the sources that may have one of these tools have been up or down."""
        for worker in self._workers:
            if any(name.startswith(worker.source.prefix) for name in names):
                await worker.reported.wait()

    async def wait_for_first_listings(self) -> None:
        """Waits for all sources, but only in the daemon's first seconds, so that a slow one shows as starting."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(self._patient_until):
                for worker in self._workers:
                    await worker.reported.wait()

    def pass_on_declined_answers(self, session_id: str, page: Page) -> None:
        for worker in self._workers:
            for record in page.records:
                if isinstance(record, RequestAnswered) and not record.answer.ok:
                    worker.source.declined(session_id, record.answer)

    async def close(self) -> None:
        for timer in self._timers:
            timer.cancel()
        tasks = [*(call for worker in self._workers for call in worker.calls.values()), *self._runs]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        # Whoever still waits for a source finds that the daemon has stopped.
        for worker in self._workers:
            worker.reported.set()

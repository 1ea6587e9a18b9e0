"""Prometheus metrics. Those that toolnexus has keep its names, labels and buckets, so that its dashboards work."""

import asyncio
from collections.abc import Iterable, Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.records import CallFinished, Page, RequestOpened, Spent, Stage, TaskSettled
from toolnexus_sidecar.core.state import SentRequest, Session, Task
from toolnexus_sidecar.core.values import Status
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.store.errors import Raced, StoreFailed, Unreadable
from toolnexus_sidecar.telemetry import gauges
from toolnexus_sidecar.telemetry.labels import BoundedLabel
from toolnexus_sidecar.telemetry.model_history import ModelHistory
from toolnexus_sidecar.telemetry.pages import (
    UNKNOWN,
    EndedRequest,
    PageCalls,
    ended_requests,
    failed,
    request_of,
    task_of,
)
from toolnexus_sidecar.telemetry.spend import Spend

_DURATIONS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_COMMITS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_COUNT_SECONDS = 3
# The outcomes of the requests that ended with no reply. For any other cause, the sidecar itself ended the request.
_OUTCOMES: dict[str, str] = {
    Code.MODEL_UNAVAILABLE: "unavailable",
    Code.MODEL_REJECTED: "rejected",
    Code.CONTEXT_OVERFLOW: "too_long",
    # The provider did reply, with a Summary that was of no use.
    Code.NO_ANSWER: "ok",
    Code.OUTPUT_TRUNCATED: "ok",
}
_ABORTED = "aborted"


class _Histogram(Histogram):
    def collect(self) -> Iterable[Metric]:
        """Spells a bound "1" as toolnexus does, not "1.0"."""
        families = list(super().collect())
        for sample in families[0].samples:
            if "le" in sample.labels:
                sample.labels["le"] = sample.labels["le"].removesuffix(".0")
        return families


class _Families(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


class Metrics(Observer):
    def __init__(self, models: Mapping[str, Model]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._models = ModelHistory(models)
        self._tools = BoundedLabel()
        self._spend = Spend()
        # Scrapes take turns, so that they leave the store's readers to the work.
        self._counting = asyncio.Lock()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "toolnexus", registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return _Histogram(name, text, labels, "toolnexus", registry=registry, buckets=buckets)

        self._requests = counter("llm_requests_total", "Model requests that ended.", "model", "status")
        self._outcomes = counter("llm_request_outcomes_total", "Model requests, by why they ended.", "model", "outcome")
        self._request_seconds = histogram("llm_request_duration_seconds", "Model request time.", _DURATIONS, "model")
        self._calls = counter(
            "tool_calls_total", "Tool calls that finished or suspended.", "tool", "source", "is_error", "pending"
        )
        self._call_seconds = histogram("tool_duration_seconds", "Tool time, less suspensions.", _DURATIONS, "tool")
        self._errors = counter("run_errors_total", "Tasks that failed or passed a run's timeout.", "model")
        self._tasks = counter("tasks_total", "Tasks that settled.", "status", "limit")
        self._commit_seconds = histogram("commit_duration_seconds", "Time to store one step.", _COMMITS)
        self._reload_succeeded = Gauge(
            "toolnexus_config_last_reload_successful", "0 where the last reload was refused.", registry=registry
        )
        self._reload_succeeded.set(1)
        self._start_at_zero(models)

    def _start_at_zero(self, models: Mapping[str, Model]) -> None:
        """A series that starts at one has no rate, so an alert would miss the first error."""
        for model in models.values():
            self._errors.labels(model.label)
            for status in ("ok", "error"):
                self._requests.labels(model.label, status)
            for outcome in (*_OUTCOMES.values(), _ABORTED):
                self._outcomes.labels(model.label, outcome)
        for status in (Status.DONE, Status.ERROR):
            self._tasks.labels(status, "")

    def reloaded(self, models: Mapping[str, Model]) -> None:
        self._reload_succeeded.set(1)
        self._models.reloaded(models)
        self._start_at_zero(models)

    def reload_failed(self) -> None:
        self._reload_succeeded.set(0)

    def committed(self, session: Session, page: Page, seconds: float) -> None:
        self._commit_seconds.observe(seconds)
        self._models.note_page(page.time)
        for request in ended_requests(session, page):
            model = self._models.find(request.sent).label
            self._requests.labels(model, "ok" if request.reply else "error").inc()
            self._outcomes.labels(model, _outcome(request)).inc()
            if not request.lost:
                self._request_seconds.labels(model).observe((page.time - request.sent.time) / 1000)
            if request.reply:
                self._spend.add(model, session.handle_of(request.task).agent, request.reply.usage)
        calls = PageCalls()
        for record in page.records:
            if type(record) is Spent and record.request:
                task = task_of(session, record)
                model = self._models.find(request_of(task, record)).label
                self._spend.add(model, session.handle_of(task).agent, record.usage)
            elif type(record) is RequestOpened and record.stage is not Stage.EARLIER_OUTCOME:
                task = task_of(session, record)
                name = calls.find(task, record.request.call_id).made.name
                self._calls.labels(*self._tool(session, task, name), "false", "true").inc()
            elif type(record) is CallFinished:
                task = task_of(session, record)
                tool, source = self._tool(session, task, record.record.name)
                self._calls.labels(tool, source, "true" if record.record.outcome.code else "false", "false").inc()
                result = calls.find(task, record.record.call_id).result
                if result and result.ran_ms is not None:
                    self._call_seconds.labels(tool).observe((result.waited_ms + result.ran_ms) / 1000)
            elif type(record) is TaskSettled:
                ending = record.result.ending
                self._tasks.labels(ending.status, ending.limit or "").inc()
                if failed(ending):
                    task = task_of(session, record)
                    last = task.last_request if task.last_request.model else SentRequest(page.time, task.model_name)
                    self._errors.labels(self._models.find(last).label).inc()

    def _tool(self, session: Session, task: Task, name: str) -> tuple[str, str]:
        """The labels for a call of this name: its tool, and that tool's source."""
        spec = session.toolset_of(task).by_name.get(name)
        if spec is None:
            return UNKNOWN, "custom"
        return self._tools.value(spec.name), spec.source

    async def scrape(self, engine: Engine) -> bytes:
        stored = await self._read_store(engine)
        vitals = gauges.of_process(engine.vitals(), engine.models, self._tools)
        return generate_latest(_Families([*self._registry.collect(), *self._spend.collect(), *vitals, *stored]))

    async def _read_store(self, engine: Engine) -> Iterable[Metric]:
        """Some gauges are counted in the store, where every session is. They are left out while it does not answer."""
        try:
            async with asyncio.timeout(_COUNT_SECONDS), self._counting:
                counts = await engine.stored_counts()
                catalog = await engine.catalog()
        except StoreFailed as error:
            engine.store_failed(error)
            return ()
        except (Unreadable, Raced, TimeoutError):
            return ()
        self._spend.start_at_zero(catalog, engine.models)
        return gauges.of_store(counts)


def _outcome(request: EndedRequest) -> str:
    if request.reply:
        return "ok"
    # The journal gives a lost request the code MODEL_UNAVAILABLE, though the provider had no part in it.
    return _ABORTED if request.lost else _OUTCOMES.get(request.error, _ABORTED)

"""Prometheus metrics. Those that toolnexus has keep its names, labels and buckets, so that its dashboards work."""

import asyncio
from collections.abc import Iterable, Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from toolnexus_sidecar.core.records import CallFinished, Page, RequestOpened, Spent, Stage, TaskSettled
from toolnexus_sidecar.core.state import Session, Task
from toolnexus_sidecar.core.values import Status, Usage
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.store.errors import Raced, StoreFailed, Unreadable
from toolnexus_sidecar.telemetry.pages import UNKNOWN, PageCalls, ended_requests, failed, task_of

_DURATIONS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_COMMITS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
# Hosts may register any number of tools.
MOST_TOOLS = 500
_OTHER = "(other)"
_COUNT_SECONDS = 3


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
        # The config's names, since a provider may answer with any.
        self._models = {name: model.label for name, model in models.items()}
        self._tools: set[str] = set()
        # Scrapes take turns, so that they leave the store's readers to the work.
        self._counting = asyncio.Lock()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "toolnexus", registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return _Histogram(name, text, labels, "toolnexus", registry=registry, buckets=buckets)

        self._requests = counter("llm_requests_total", "Model requests that ended.", "model", "status")
        tokens = counter("llm_tokens_total", "Tokens, those of failed requests included.", "type")
        self._prompt_tokens = tokens.labels("prompt")
        self._completion_tokens = tokens.labels("completion")
        self._request_seconds = histogram("llm_request_duration_seconds", "Model request time.", _DURATIONS, "model")
        self._calls = counter(
            "tool_calls_total", "Tool calls that finished or suspended.", "tool", "source", "is_error", "pending"
        )
        self._call_seconds = histogram("tool_duration_seconds", "Tool time, less suspensions.", _DURATIONS, "tool")
        self._errors = counter("run_errors_total", "Tasks that failed or passed a run's timeout.", "model")
        self._tasks = counter("tasks_total", "Tasks that settled.", "status", "limit")
        self._commit_seconds = histogram("commit_duration_seconds", "Time to store one step.", _COMMITS)
        # A series that starts at one has no rate, so an alert would miss the first error.
        for label in self._models.values():
            self._errors.labels(label)
            for status in ("ok", "error"):
                self._requests.labels(label, status)
        for status in (Status.DONE, Status.ERROR):
            self._tasks.labels(status, "")

    def committed(self, session: Session, page: Page, seconds: float) -> None:
        self._commit_seconds.observe(seconds)
        for request in ended_requests(session, page):
            model = self._model(request.sent.model)
            self._requests.labels(model, "ok" if request.reply else "error").inc()
            if not request.lost:
                self._request_seconds.labels(model).observe((page.time - request.sent.time) / 1000)
            if request.reply:
                self._spent(request.reply.usage)
        calls = PageCalls()
        for record in page.records:
            if type(record) is Spent:
                self._spent(record.usage)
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
                    self._errors.labels(self._model(task.last_request.model or task.model_name)).inc()

    def _spent(self, usage: Usage) -> None:
        if usage.total_tokens:
            self._prompt_tokens.inc(usage.prompt_tokens)
            self._completion_tokens.inc(usage.completion_tokens)

    def _model(self, name: str) -> str:
        return self._models.get(name, UNKNOWN)

    def _tool(self, session: Session, task: Task, name: str) -> tuple[str, str]:
        """The labels for a call of this name: its tool, and that tool's source."""
        spec = session.toolset_of(task).by_name.get(name)
        if spec is None:
            return UNKNOWN, "custom"
        if len(self._tools) < MOST_TOOLS:
            self._tools.add(spec.name)
        return spec.name if spec.name in self._tools else _OTHER, spec.source

    async def scrape(self, engine: Engine) -> bytes:
        """The gauges are counted in the store, where every session is. They are left out while it does not answer."""
        gauges: list[Metric] = []
        try:
            async with asyncio.timeout(_COUNT_SECONDS), self._counting:
                by_state, open_requests = await engine.count_handles()
        except StoreFailed as error:
            engine.store_failed(error)
        except (Unreadable, Raced, TimeoutError):
            pass
        else:
            handles = GaugeMetricFamily("toolnexus_handles", "Handles in the store.", labels=["state"])
            for state, count in by_state.items():
                handles.add_metric([state.value], count)
            gauges = [handles, GaugeMetricFamily("toolnexus_open_requests", "Requests with no Answer.", open_requests)]
        return generate_latest(_Families([*self._registry.collect(), *gauges]))

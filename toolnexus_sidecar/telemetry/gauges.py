"""The gauges. A scrape reads them from the engine and the store, so they cost a commit nothing."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TypeVar

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from toolnexus_sidecar.engine.vitals import Vitals
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.store.handle_list import StoredCounts
from toolnexus_sidecar.telemetry.labels import BoundedLabel

# The values of a series' labels.
_Key = TypeVar("_Key", bound=tuple[str, ...])


def of_store(counts: StoredCounts) -> Iterator[Metric]:
    """These are the same on every replica."""
    by_state = {(state.value,): count for state, count in counts.handles.items()}
    yield _labelled("handles", "Handles in the store.", ["state"], by_state)
    yield _single("open_requests", "Requests with no Answer.", counts.open_requests)
    yield _single(
        "oldest_open_request_age_seconds", "Age of the oldest Request with no Answer.", counts.oldest_request_seconds
    )


def of_process(vitals: Vitals, models: Mapping[str, Model], tools: BoundedLabel) -> Iterator[Metric]:
    sources = {(source.name, source.kind): source.state == "ready" for source in vitals.sources}
    yield _labelled("source_up", "1 where a source of tools is ready.", ["name", "kind"], sources)
    yield _single("connected_hosts", "Streams of hosts that take calls.", vitals.connected_hosts)
    waiting = Counter[tuple[str]]()
    for tool, count in vitals.waiting_calls.items():
        waiting[(tools.value(tool),)] += count
    yield _labelled("calls_waiting_for_host", "Calls that no host or source has taken.", ["tool"], waiting)
    cooling = {(name, model.label): vitals.cooling_down[name] for name, model in models.items()}
    yield _labelled("model_cooling_down", "1 where requests avoid a model.", ["name", "model"], cooling)
    yield _single("exhausted_accounts", "Accounts that have lately refused a request.", vitals.exhausted_accounts)


def _single(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"toolnexus_{name}", text, value)


def _labelled(name: str, text: str, labels: list[str], values: Mapping[_Key, float]) -> Metric:
    family = GaugeMetricFamily(f"toolnexus_{name}", text, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family

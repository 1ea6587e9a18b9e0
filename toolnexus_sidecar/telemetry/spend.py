"""The series of tokens and cost. A commit only adds to one sum, and a scrape makes the series of the sums."""

from collections.abc import Iterator, Mapping

from prometheus_client.metrics_core import CounterMetricFamily, Metric

from toolnexus_sidecar.core.catalog import Catalog
from toolnexus_sidecar.core.definitions import DEFAULT_AGENT, Agent
from toolnexus_sidecar.core.values import NO_USAGE, Usage
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.telemetry.labels import MOST_NAMES, BoundedLabel

# Agents that have spent nothing get no label past this many, so that most labels are left for those that spend.
_MOST_AT_ZERO = MOST_NAMES // 5
_NO_COST = Usage(cost_micros=0)


class Spend:
    def __init__(self) -> None:
        self._agents = BoundedLabel()
        # By the labels of the model and the agent.
        self._sums: dict[tuple[str, str], Usage] = {}

    def add(self, model: str, agent: str, usage: Usage) -> None:
        key = (model, self._agents.value(agent))
        self._sums[key] = self._sums.get(key, NO_USAGE) + usage

    def start_at_zero(self, catalog: Catalog, models: Mapping[str, Model]) -> None:
        """A series that starts above zero has no rate, so a sum over time would miss each agent's first requests."""
        for agent in (*catalog.agents.values(), catalog.agent(DEFAULT_AGENT, or_plain=True)):
            if len(self._agents) >= _MOST_AT_ZERO:
                return
            for model in _models_of(agent, models):
                self.add(model.label, agent.name, _NO_COST if model.config.prices else NO_USAGE)

    def collect(self) -> Iterator[Metric]:
        tokens = CounterMetricFamily(
            "toolnexus_agent_tokens", "Tokens, each under one type.", labels=["model", "agent", "type"]
        )
        cost = CounterMetricFamily(
            "toolnexus_agent_cost_micros", "Cost, in millionths of the prices' currency.", labels=["model", "agent"]
        )
        for key, usage in self._sums.items():
            for kind, count in _by_type(usage).items():
                tokens.add_metric([*key, kind], count)
            if usage.cost_micros is not None:
                cost.add_metric(key, usage.cost_micros)
        total = sum(self._sums.values(), NO_USAGE)
        totals = CounterMetricFamily(
            "toolnexus_llm_tokens", "Tokens, those of failed requests included.", labels=["type"]
        )
        totals.add_metric(["prompt"], total.prompt_tokens)
        totals.add_metric(["completion"], total.completion_tokens)
        yield from (totals, tokens, cost)


def _models_of(agent: Agent, models: Mapping[str, Model]) -> Iterator[Model]:
    """Those that its turns and its Summaries go to, unless a run chooses another."""
    for name in sorted(agent.model_names):
        if model := models.get(name):
            yield model
            yield from (models[fallback] for fallback in model.config.fallback)


def _by_type(usage: Usage) -> dict[str, int]:
    """In a Usage, the cache's tokens are part of the prompt's and reasoning is part of the completion. Here none is."""
    return {
        "input": usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens,
        "cache_read": usage.cached_tokens,
        "cache_write": usage.cache_write_tokens,
        "output": usage.completion_tokens - usage.reasoning_tokens,
        "reasoning": usage.reasoning_tokens,
    }

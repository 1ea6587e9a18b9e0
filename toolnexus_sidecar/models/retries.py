"""The retry policy: after a request has failed, which models the turn may still go to, and how soon."""

import math
import random
from collections.abc import Callable, Mapping

from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.core.rules.turns import Retry
from toolnexus_sidecar.core.state import Setbacks
from toolnexus_sidecar.models.errors import ModelError, Remedy

# A provider that asks for a longer wait is not waited for.
LONGEST_WAIT_MS = 120_000
_LONGEST_BACKOFF_MS = 30_000
_DEFAULT_RETRIES = 2
_DEFAULT_RETRY_FOR_MS = 60_000


def backoff_ms(config: ModelConfig, doublings: int) -> int:
    base = max(config.retry_base_ms, 1)
    return min(base << min(doublings, 32), max(base, _LONGEST_BACKOFF_MS))


class RetryPolicy:
    """That of the turns which go to one model first, and then to its fallbacks."""

    def __init__(self, first: str, configs: Mapping[str, ModelConfig]) -> None:
        self.models = (first, *configs[first].fallback)
        self._configs = configs

    def models_for(self, setbacks: Setbacks) -> tuple[str, ...]:
        """Those that the turn's next request may go to, in order of preference."""
        # The config may have changed since the setbacks were recorded.
        return tuple(name for name in setbacks.next_models if name in self.models) or self.models

    def patience_ms(self, name: str, setbacks: Setbacks) -> int:
        """For how long a turn keeps trying the model, however often that is. Zero where only a count bounds it."""
        config = self._configs[name]
        if config.retry_for_ms is not None:
            return config.retry_for_ms
        has_fallback = any(later not in setbacks.ruled_out for later in self.models[self.models.index(name) + 1 :])
        return 0 if has_fallback or config.retries is not None else _DEFAULT_RETRY_FOR_MS

    def after_failure(
        self,
        model: str,
        error: ModelError,
        earlier: Setbacks,
        now: int,
        deadline: int,
        first_choice: Callable[[tuple[str, ...]], str],
    ) -> Retry | None:
        """None where the task fails."""
        # What a fallback refuses, the turn's own model may well take: its window may be larger, for one.
        if model == self.models[0] and error.remedy not in (Remedy.RETRY, Remedy.FALLBACK):
            return None
        longest_wait_ms = min(LONGEST_WAIT_MS, deadline - now - 1)
        will_last = not error.transient or (error.wait_ms or 0) > longest_wait_ms
        ruled_out = (*earlier.ruled_out, model) if will_last else earlier.ruled_out
        setbacks = Setbacks((*earlier.failed_models, model), (), earlier.since or now, ruled_out)
        waits = {}
        for name in self.models:
            wait = self._wait_ms(name, error.wait_ms if name == model else None, setbacks, now)
            if wait is not None and now + wait < deadline:
                waits[name] = wait
        if not waits:
            return None

        def preference(name: str) -> tuple[int, int]:
            """Each model has its counted retries before any is tried for the rest of the time."""
            beyond_count = setbacks.failed_models.count(name) - self._counted_retries(name)
            return max(beyond_count, 0), self.models.index(name)

        models = tuple(sorted(waits, key=preference))
        return Retry(waits[first_choice(models)], models, setbacks.since, will_last)

    def _counted_retries(self, name: str) -> int:
        retries = self._configs[name].retries
        return _DEFAULT_RETRIES if retries is None else retries

    def _wait_ms(self, name: str, asked_ms: float | None, setbacks: Setbacks, now: int) -> int | None:
        """How long the turn waits before it goes to this model. None where it may not go there."""
        config, failures = self._configs[name], setbacks.failed_models.count(name)
        if name in setbacks.ruled_out:
            return None
        if not failures:
            return 0
        if config.retries is not None and failures > config.retries:
            return None
        backoff = round(backoff_ms(config, failures - 1) * random.uniform(0.75, 1))
        bound_by_count_alone = config.retries is not None and config.retry_for_ms is None
        if failures <= _DEFAULT_RETRIES or bound_by_count_alone:
            return backoff if asked_ms is None else math.ceil(asked_ms)
        time_left = setbacks.since + self.patience_ms(name, setbacks) - now
        if time_left <= (asked_ms or 0):
            return None
        # The last request goes out as the time ends, so that an outage which is any shorter is outlasted.
        return min(max(backoff, math.ceil(asked_ms or 0)), time_left)

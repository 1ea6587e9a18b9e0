"""When one model is to be left alone by every task of this process: after a 429, or a run of failures."""

import math
from typing import NamedTuple

from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.values import Failure
from toolnexus_sidecar.models.errors import ModelError
from toolnexus_sidecar.models.retries import LONGEST_WAIT_MS, backoff_ms

# Failures in a row, of any tasks. It is more than the three requests that a turn makes before it falls back.
_RUN_OF_FAILURES = 5
_MOST_DOUBLINGS = 4
_LONGEST_SPREAD_MS = 5000


class Pause(NamedTuple):
    until: int = 0
    length_ms: int = 0

    @property
    def spread_ms(self) -> int:
        """The time after it over which tasks come back."""
        return min(self.length_ms // 2, _LONGEST_SPREAD_MS)

    @property
    def longest_ms(self) -> int:
        return self.length_ms + self.spread_ms

    def end(self, jitter: float) -> int:
        return self.until + int(jitter * self.spread_ms)


def _service(config: ModelConfig) -> tuple[object, ...]:
    return config.endpoint, config.model, config.api_key, config.headers


class CoolDown:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        # The pause that the provider asked for, and the one that we guess it needs.
        self.asked = self.guessed = Pause()
        self._cause = Failure(Code.MODEL_UNAVAILABLE, "")
        # It asked for a wait that no task sits out. Until this time, only those with no other model go to it.
        self._shunned_until = 0
        self.success_time = 0
        self._cool_down_began = self._failures = self._doublings = 0

    def under(self, config: ModelConfig) -> "CoolDown":
        """This one with a reload's settings, or a new one where those name another service or key."""
        if _service(config) != _service(self._config):
            return CoolDown(config)
        self._config = config
        return self

    def avoided_until(self, jitter: float) -> int:
        return max(self.asked.end(jitter), self.guessed.end(jitter), self._shunned_until)

    def explained(self, message: str) -> Failure:
        """The message, with the failure that began the cool-down."""
        return Failure(Code.MODEL_UNAVAILABLE, f"{message}: {self._cause.message}", self._cause.http_status)

    def succeeded(self, sent_time: int, now: int) -> None:
        self.success_time = now
        self._failures = self._doublings = 0
        if sent_time > self._cool_down_began and (self.guessed.until or self._shunned_until):
            self.guessed = Pause()
            self._shunned_until = 0

    def failed(self, error: ModelError, failure: Failure, sent_time: int, now: int) -> bool:
        """True where the model was not cooling down, and now is."""
        if not error.transient:
            return False
        was_cooling = self.avoided_until(0) > now
        self._failures = self._failures + 1
        if not was_cooling:
            self._cause = failure
        if error.wait_ms is not None and error.wait_ms > LONGEST_WAIT_MS:
            self._shunned_until = now + LONGEST_WAIT_MS
            self._cool_down_began = now
        elif error.wait_ms and now + error.wait_ms > self.asked.until:
            length_ms = math.ceil(error.wait_ms)
            self.asked = Pause(now + length_ms, length_ms)
            self._cause = failure
        needs_a_pause = self._failures >= _RUN_OF_FAILURES or error.status == 429
        # Requests that were in flight together fail together, and are one piece of news.
        if needs_a_pause and not error.wait_ms and sent_time >= self._cool_down_began:
            length_ms = backoff_ms(self._config, min(self._doublings, _MOST_DOUBLINGS))
            self.guessed = Pause(now + length_ms, length_ms)
            # A request that was sent in this same millisecond was sent before the pause.
            self._cool_down_began = now + 1
            self._doublings += 1
        return not was_cooling and self.avoided_until(0) > now

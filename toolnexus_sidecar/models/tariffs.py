"""What a request to one model can cost at most, and the cap on its reply that makes that so."""

import math
from dataclasses import dataclass

from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.models.profiles import Profile
from toolnexus_sidecar.models.request_body import configured_caps
from toolnexus_sidecar.models.usage import MOST_MICROS, dearest_input_price, token_count
from toolnexus_sidecar.schemas.json_text import object_of, to_json

_DEFAULT_CAP = 8192
_LEAST_CAP = 1024


@dataclass(frozen=True, slots=True)
class Tariff:
    # In micros for a token, where the config has prices.
    prices: tuple[float, float] | None
    # The config's cap on a reply, if it has one.
    configured_cap: int | None
    # A cap is not lowered below this.
    least_cap: int
    # How many replies a request asks for, and the bytes that the config adds to its prompt.
    replies: int
    added_bytes: int

    @classmethod
    def of(cls, config: ModelConfig, profile: Profile) -> "Tariff":
        params = config.params
        prices = config.prices
        # A provider refuses a cap that leaves no room beside the thinking.
        thinking = token_count(object_of(params.get("thinking")).get("budget_tokens")) or 0
        return cls(
            (dearest_input_price(prices, profile.prompt_cache), prices.output) if prices else None,
            min(configured_caps(config), default=None),
            thinking + _LEAST_CAP,
            token_count(params.get("n")) or 1,
            len(to_json(params).encode()) if params else 0,
        )

    def cap(self, own: int | None) -> int:
        """The cap of a request under a ceiling, where the account has room for it. `own` is its task's."""
        return min(filter(None, (own, self.configured_cap)), default=max(_DEFAULT_CAP, self.least_cap))

    def cost_micros(self, prompt_tokens: int, completion_tokens: int) -> int | None:
        """It is never zero, so that a ceiling of zero stops even a model that is free."""
        if self.prices is None:
            return None
        input_price, output_price = self.prices
        return max(1, math.ceil(min(prompt_tokens * input_price + completion_tokens * output_price, MOST_MICROS)))

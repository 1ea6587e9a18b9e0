"""The tokens that a provider reports, under all the names that they have, and what they cost."""

from dataclasses import dataclass
from typing import Any

from toolnexus_sidecar.config.models import Prices, PromptCache
from toolnexus_sidecar.schemas.json_text import list_of, object_of

# Sums of these must fit 64 bits, whatever a provider claims.
_MOST_TOKENS = 1 << 40
MOST_MICROS = 1 << 48
# What it costs to write a token to the cache, in prices of an input token.
_WRITE_FACTORS = {"5m": 1.25, "1h": 2.0}
_INPUT_DETAILS = ("prompt_tokens_details", "prompt_token_details", "input_tokens_details")
_OUTPUT_DETAILS = ("completion_tokens_details", "output_tokens_details")
_CACHE_READS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens", "num_cached_tokens")
_ANTHROPIC_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")


@dataclass(slots=True)
class Tokens:
    prompt: int = 0
    completion: int = 0
    # Parts of `prompt`.
    cached: int = 0
    cache_write: int = 0
    # The part of `cache_write` that is kept for an hour, where the provider says.
    cache_write_1h: int | None = None
    # Part of `completion`.
    reasoning: int = 0


def token_count(value: Any) -> int | None:
    """A count that a provider reported, where it is one."""
    sound = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= _MOST_TOKENS
    return int(value) if sound else None


def _first_count(places: list[dict[str, Any]], *names: str) -> int:
    return next(filter(None, (token_count(place[name]) for place in places for name in names if name in place)), 0)


def _written_for_an_hour(usage: dict[str, Any]) -> int | None:
    """From Anthropic's split of the tokens that were written to the cache. None where there is no split."""
    split = object_of(usage.get("cache_creation"))
    counts = [token_count(split.get(f"ephemeral_{lifetime}_input_tokens")) or 0 for lifetime in ("1h", "5m")]
    return counts[0] if any(counts) else None


def read_openai_usage(usage: dict[str, Any], earlier: Tokens) -> Tokens:
    """The `usage` of either of OpenAI's styles, as any endpoint spells it. `earlier` fills in what it lacks."""
    inputs = [*(object_of(usage[key]) for key in _INPUT_DETAILS if key in usage), usage]
    outputs = [*(object_of(usage[key]) for key in _OUTPUT_DETAILS if key in usage), usage]
    prompt = _first_count([usage], "prompt_tokens", "input_tokens") or earlier.prompt
    completion = _first_count([usage], "completion_tokens", "output_tokens")
    total = _first_count([usage], "total_tokens")
    cached = _first_count(inputs, *_CACHE_READS) or earlier.cached
    written = _first_count(inputs, *_CACHE_WRITES) or earlier.cache_write
    if "cache_read_input_tokens" in usage or "cache_creation_input_tokens" in usage:
        # Some gateways to Claude leave the cache out of the prompt's count, as Anthropic does.
        left_out = cached + written > prompt or total == prompt + completion + cached + written
        prompt += cached + written if left_out else 0
    # Some endpoints count reasoning in the total alone.
    unlisted = max(total - prompt - completion, 0) if prompt else 0
    reasoning = _first_count(outputs, "reasoning_tokens") or (unlisted if completion else 0) or earlier.reasoning
    return Tokens(prompt, completion + unlisted, cached, written, _written_for_an_hour(usage), reasoning)


class AnthropicUsage:
    """The `usage` of the Anthropic style. Each report is a running total, and may leave out what has not changed."""

    def __init__(self) -> None:
        self._counts = dict.fromkeys((*_ANTHROPIC_INPUTS, "output_tokens"), 0)
        self._written_1h: int | None = None
        self._thinking = 0
        self._iterations: list[dict[str, Any]] = []

    def add(self, usage: dict[str, Any]) -> Tokens:
        given = {key: count for key in _ANTHROPIC_INPUTS if (count := token_count(usage.get(key))) is not None}
        # Some gateways fill in zeros for what they do not know.
        if any(given.values()):
            self._counts |= given
        self._counts["output_tokens"] = _first_count([usage], "output_tokens")
        if (written_1h := _written_for_an_hour(usage)) is not None:
            self._written_1h = written_1h
        details = object_of(usage.get("output_tokens_details"))
        self._thinking = _first_count([details], "thinking_tokens") or self._thinking
        self._iterations = [object_of(each) for each in list_of(usage.get("iterations"))] or self._iterations
        return self._total()

    def _total(self) -> Tokens:
        """The top-level counts stand for the iterations that wrote the message. A compaction's or an advisor's add."""
        writing = [each for each in self._iterations if each.get("type") in ("message", "fallback_message")]
        others = [each for each in self._iterations if each.get("type") not in ("message", "fallback_message")]
        fresh, cached, written, output = (
            min(max(count, _sum(writing, key)) + _sum(others, key), _MOST_TOKENS) for key, count in self._counts.items()
        )
        splits = [self._written_1h, *map(_written_for_an_hour, others)]
        written_1h = None if all(split is None for split in splits) else sum(filter(None, splits))
        return Tokens(fresh + cached + written, output, cached, written, written_1h, self._thinking)


def _sum(usages: list[dict[str, Any]], key: str) -> int:
    return sum(token_count(usage.get(key)) or 0 for usage in usages)


def dearest_input_price(prices: Prices, prompt_cache: PromptCache) -> float:
    written = prices.input * _WRITE_FACTORS.get(prompt_cache, 1) if prices.cache_write is None else prices.cache_write
    return max(prices.input, prices.cache_read or 0, written)


def cost_micros(tokens: Tokens, prices: Prices, prompt_cache: PromptCache) -> int:
    cost = (tokens.prompt - tokens.cached - tokens.cache_write) * prices.input + tokens.completion * prices.output
    cost += tokens.cached * (prices.input if prices.cache_read is None else prices.cache_read)
    if prices.cache_write is not None:
        cost += tokens.cache_write * prices.cache_write
    elif tokens.cache_write_1h is None:
        cost += tokens.cache_write * prices.input * _WRITE_FACTORS.get(prompt_cache, 1)
    else:
        for_an_hour = min(tokens.cache_write_1h, tokens.cache_write)
        for_minutes = tokens.cache_write - for_an_hour
        cost += (for_an_hour * _WRITE_FACTORS["1h"] + for_minutes * _WRITE_FACTORS["5m"]) * prices.input
    return round(min(cost, MOST_MICROS))

"""What differs by provider and by model, as data. An endpoint that no row knows gets the most portable form."""

import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import httpx

from toolnexus_sidecar.config.models import ModelConfig, PromptCache, Style
from toolnexus_sidecar.schemas.output import Subset
from toolnexus_sidecar.schemas.portable import Dialect


@dataclass(frozen=True)
class Profile:
    style: Style = "openai"
    # The request's key for the cap on a reply, and the cap where neither the config nor the agent sets one.
    cap_key: str = "max_tokens"
    default_cap: int | None = None
    dialect: Dialect = Dialect()  # noqa: RUF009
    prompt_cache: PromptCache = "false"
    # It caches by itself, and would refuse markers.
    refuses_cache_markers: bool = False
    # Whether an output schema goes in the provider's own field, and which schemas that field takes.
    structured_output: bool = False
    output_subset: Subset = Subset()  # noqa: RUF009
    # In the chat style: every assistant message needs `reasoning_content`, even before any has come.
    needs_reasoning_content: bool = False
    # In the chat style: what stands in for the signature on a call that another model made.
    stand_in_signature: str = ""
    # In the Responses style: it can be asked for sealed reasoning.
    seals_reasoning: bool = True
    # In the Responses style: `instructions` is never cached, so the system prompt goes first in `input`.
    system_prompt_in_input: bool = False


class _Row(NamedTuple):
    """It applies where its patterns are found in the endpoint's host, the model's name in lower case, and the style."""

    fields: dict[str, Any]
    host: str = ""
    model: str = ""
    style: str = ""


_OPENAI = r"(^|\.)api\.openai\.com$"
_AZURE = r"\.(openai|services\.ai|cognitiveservices)\.azure\.(com|us|cn)$"
_OPENAI_OR_AZURE = rf"\.openai\.com$|{_AZURE}"
_ANTHROPIC = r"^api\.anthropic\.com$"
_GOOGLE = r"(generativelanguage|aiplatform)\.googleapis\.com$"

# These refuse function tools in the chat style while they reason, which they do unless they are told not to.
_NEEDS_RESPONSES = r"^gpt-(5\.[6-9]|[6-9])"
# The request keys that only the chat style has. A config with one in its `params` was written for that style.
_CHAT_PARAMS = {
    *("reasoning_effort", "verbosity", "response_format", "max_tokens", "max_completion_tokens", "stream_options"),
    *("stop", "seed", "n", "frequency_penalty", "presence_penalty", "logit_bias", "logprobs", "prediction"),
    *("tools", "modalities", "audio", "web_search_options"),
}
_BOUNDS = frozenset(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems"))

# A later row overrides an earlier one.
_ROWS = (
    _Row({"cap_key": "max_output_tokens", "refuses_cache_markers": True}, style="responses"),
    _Row(
        {"default_cap": 8192, "prompt_cache": "5m", "output_subset": Subset(optional_properties=12)}, style="anthropic"
    ),
    # From Claude 5 on, models think unless they are told not to, and the thinking counts toward the cap.
    _Row({"default_cap": 64_000}, style="anthropic", model=r"claude-([a-z]+-)?[5-9]|claude-mythos"),
    _Row({"dialect": Dialect(any_pattern=True)}, host=_ANTHROPIC, style="anthropic"),
    _Row({"structured_output": True}, host=_ANTHROPIC, style="anthropic", model=r"^claude-[a-z]+-([5-9]|4-[5-9])"),
    _Row({"cap_key": "max_completion_tokens", "refuses_cache_markers": True}, host=_OPENAI_OR_AZURE, style="openai"),
    _Row({"cap_key": "max_tokens"}, host=_AZURE, style="openai", model=r"stral|xtral"),
    _Row({"dialect": Dialect(any_property_name=True)}, host=_OPENAI),
    _Row(
        {"structured_output": True, "output_subset": Subset(_BOUNDS)},
        host=_OPENAI_OR_AZURE,
        style="openai|responses",
        model=r"^(gpt-(4\.1|4o(?!-2024-05)|[5-9])|o[34])(?!.*(audio|search|chat|-pro))",
    ),
    _Row({"seals_reasoning": False}, model=r"^gpt-[34]"),
    _Row({"system_prompt_in_input": True}, host=_OPENAI_OR_AZURE, model=r"^gpt-6\.[23]-"),
    _Row({"needs_reasoning_content": True}, host=r"^api\.deepseek\.com$"),
    _Row({"stand_in_signature": "skip_thought_signature_validator"}, host=_GOOGLE, model="gemini"),
)


def profile_of(config: ModelConfig) -> Profile:
    """The rows that apply, under whatever the config itself sets."""
    url, model = httpx.URL(config.endpoint), config.model.lower()
    profile = Profile(config.style or _default_style(config, url))
    for row in _ROWS:
        if re.search(row.host, url.host) and re.search(row.model, model) and re.search(row.style, profile.style):
            profile = replace(profile, **row.fields)
    if config.structured_output is not None:
        profile = replace(profile, structured_output=config.structured_output)
    # Markers in `params` are the operator's own plan for the cache, and a request may have only four.
    if profile.refuses_cache_markers or (config.prompt_cache is None and "'cache_control'" in str(config.params)):
        return replace(profile, prompt_cache="false")
    return replace(profile, prompt_cache=config.prompt_cache or profile.prompt_cache)


def _default_style(config: ModelConfig, url: httpx.URL) -> Style:
    written_for_chat = url.path.endswith("/chat/completions") or config.params.keys() & _CHAT_PARAMS
    needs_responses = re.search(_OPENAI, url.host) and re.search(_NEEDS_RESPONSES, config.model.lower())
    return "responses" if needs_responses and not written_for_chat else "openai"

"""How the config's `params` and a task's settings change the body of a request, in any style."""

from typing import Any

from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.schemas.json_text import object_of

# A top-level key, and then a key inside it where the value is nested.
Place = tuple[str] | tuple[str, str]

_CAP_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def with_params(body: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
    """A null removes a key, and so does the lack of another key that it depends on."""
    body = {key: value for key, value in (body | params).items() if value is not None}
    if "tools" not in body:
        body.pop("tool_choice", None)
        body.pop("parallel_tool_calls", None)
    if not body.get("stream"):
        body.pop("stream_options", None)
    return body


def put(body: dict[str, Any], place: Place, value: Any) -> None:
    """What `params` has beside a nested value stays, and `params` itself is not changed."""
    key, *inner = place
    body[key] = object_of(body.get(key)) | {inner[0]: value} if inner else value


def is_set(params: dict[str, Any], place: Place) -> bool:
    """Whether `params` gives or removes the value at this place."""
    key, *inner = place
    return key in params and (not inner or params[key] is None or inner[0] in object_of(params[key]))


def configured_caps(config: ModelConfig) -> list[int]:
    given = [config.max_output_tokens, *map(config.params.get, _CAP_KEYS)]
    return [each for each in given if isinstance(each, int) and each > 0]


def set_cap(body: dict[str, Any], cap: int, profile_key: str, config: ModelConfig) -> None:
    """A task's cap on a reply goes under the key that the config uses, and is no higher than the config's."""
    cap = min([cap, *configured_caps(config)])
    for key in [key for key in _CAP_KEYS if key in body] or [profile_key]:
        body[key] = cap

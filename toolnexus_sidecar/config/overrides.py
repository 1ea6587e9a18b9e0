"""Flags and TOOLNEXUS_* variables, laid over the file's nodes before they are read.

So they are checked as the file is, and a variable that only a replaced value names need not be set.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from yaml import MappingNode, Mark, Node, ScalarNode

from toolnexus_sidecar.config.document import ConfigError

# For each style, how the variables of its provider's own clients begin.
_VARIABLES = {"openai": "OPENAI", "responses": "OPENAI", "anthropic": "ANTHROPIC"}
_NO_LINE = Mark("", 0, -1, 0, None, 0)


@dataclass(frozen=True)
class Overrides:
    """From flags or the environment. The model's keys are those of the model "default"."""

    listen: str | None = None
    store: str | None = field(default=None, repr=False)
    http_listen: str | None = None
    log_level: str | None = None
    style: str | None = None
    base_url: str | None = None
    model: str | None = None
    api_key: str | None = field(default=None, repr=False)
    # One more token, with the scope control.
    auth_token: str | None = field(default=None, repr=False)
    allow_unauthenticated: bool = False


def apply(root: Node, overrides: Overrides, environment: Mapping[str, str]) -> None:
    for key in ("listen", "store", "http_listen", "log_level"):
        if (value := getattr(overrides, key)) is not None:
            _put(root, [key], _literal(value))
    default = _get(_get(root, "models"), "default")
    if overrides.model and (default is None or _get(default, "rules")):
        # Left in place, a scripted model would answer for the real one that was asked for.
        _put(root, ["models", "default"], mapping())
        overrides = _from_provider_variables(overrides, environment)
    elif default is None:
        # With no model to apply to, a key or an endpoint in the environment is not an error of the file.
        return
    for key in ("style", "base_url", "model", "api_key"):
        if (value := getattr(overrides, key)) is not None:
            _put(root, ["models", "default", key], _literal(value))
    if overrides.api_key is not None:
        _put(root, ["models", "default", "api_key_file"], _literal(""))


def _from_provider_variables(overrides: Overrides, environment: Mapping[str, str]) -> Overrides:
    """Fills in a model that the file does not give, from the variables that the providers' own clients read."""
    style = (overrides.style or _likely_style(overrides, environment)).strip().lower()
    if style not in _VARIABLES:
        raise ConfigError("--style must be openai, responses or anthropic")
    key = overrides.api_key or environment.get(f"{_VARIABLES[style]}_API_KEY")
    url = overrides.base_url or environment.get(f"{_VARIABLES[style]}_BASE_URL")
    if url and not overrides.base_url and style == "anthropic":
        url = url.strip().rstrip("/").removesuffix("/v1") + "/v1"
    if not (key or url):
        raise ConfigError(f"--model needs a key in {_VARIABLES[style]}_API_KEY or TOOLNEXUS_API_KEY, or a --base-url")
    # Which of OpenAI's two styles a model needs is for its profile to say.
    guessed_openai = style == "openai" and not overrides.style
    return dataclasses.replace(overrides, style=None if guessed_openai else style, api_key=key, base_url=url)


def _likely_style(overrides: Overrides, environment: Mapping[str, str]) -> str:
    keyed = [name for name in ("openai", "anthropic") if environment.get(f"{_VARIABLES[name]}_API_KEY")]
    if overrides.api_key:
        keyed = []
    claude = (overrides.model or "").strip().lower().startswith("claude")
    if keyed == ["anthropic"] and (overrides.base_url or environment.get("ANTHROPIC_BASE_URL")):
        return "anthropic"
    # Gateways serve Claude in the OpenAI style.
    gateway = "anthropic" not in keyed and (overrides.base_url or environment.get("OPENAI_BASE_URL"))
    return "anthropic" if claude and not gateway else "openai"


def mapping(members: list[Any] | None = None, mark: Any = _NO_LINE) -> MappingNode:
    return MappingNode("tag:yaml.org,2002:map", members or [], mark, mark)


def _literal(text: str) -> ScalarNode:
    return ScalarNode("tag:yaml.org,2002:str", text.replace("${", "$${"), _NO_LINE, _NO_LINE, '"')


def _index(node: MappingNode, key: str) -> int | None:
    """In snake_case or camelCase."""
    spellings = (str(name.value).replace("_", "").lower() for name, _ in node.value)
    return next((index for index, name in enumerate(spellings) if name == key.replace("_", "")), None)


def _get(node: Node | None, key: str) -> Node | None:
    if not isinstance(node, MappingNode) or (index := _index(node, key)) is None:
        return None
    found: Node = node.value[index][1]
    return found


def _put(node: Node, keys: list[str], value: Node) -> None:
    if not isinstance(node, MappingNode):
        return
    index, name = _index(node, keys[0]), _literal(keys[0])
    if keys[1:]:
        # A copy, since an anchor may share the mapping with another model.
        old = _get(node, keys[0])
        child = mapping(list(old.value), old.start_mark) if isinstance(old, MappingNode) else mapping()
        _put(child, keys[1:], value)
        name, value = name if index is None else node.value[index][0], child
    if index is None:
        node.value.append((name, value))
    else:
        node.value[index] = (name, value)

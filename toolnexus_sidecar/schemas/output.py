"""Whether an output schema is within the subset that a provider can enforce. It refuses a request with any other."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

from toolnexus_sidecar.schemas.json_text import list_of, object_of, text_of, to_json
from toolnexus_sidecar.schemas.structure import Node, required_of, target, types_of

_EVERYWHERE = {
    *("type", "title", "description", "enum", "const", "anyOf", "items", "format"),
    *("properties", "required", "additionalProperties"),
}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
# These are below the providers' own limits, since a schema that is left out costs little and a refusal ends the task.
_DEEPEST = 8
_MOST_NODES = 100
_MOST_UNIONS = 16
_MOST_VALUES = 250
_MOST_BYTES = 15_000


class Subset(NamedTuple):
    """What a provider takes beyond what all of them do."""

    keywords: frozenset[str] = frozenset()
    optional_properties: int = 0


@lru_cache(maxsize=256)
def enforceable(schema: str, subset: Subset) -> bytes | None:
    """The schema as it is sent in the provider's own field. None where it does not fit."""
    root = {keyword: value for keyword, value in object_of(json.loads(schema)).items() if keyword != "$schema"}
    if root.get("type") != "object" or "anyOf" in root or len(text := to_json(root).encode()) > _MOST_BYTES:
        return None
    # References are followed, so a schema that refers to itself exceeds the limits.
    body = {keyword: value for keyword, value in root.items() if keyword != "$defs"}
    nodes: list[tuple[Any, int]] = [(each, 1) for each in (body, *object_of(root.get("$defs")).values())]
    optional = unions = values = 0
    for node, depth in nodes:
        if depth > _DEEPEST or len(nodes) > _MOST_NODES or not _fits(node, subset):
            return None
        properties = object_of(node.get("properties"))
        optional += len(properties.keys() - set(required_of(node)))
        unions += "anyOf" in node or len(types_of(node)) > 1
        values += len(list_of(node.get("enum")))
        children = [*properties.values(), *list_of(node.get("anyOf"))]
        children += [node["items"]] if "items" in node else []
        children += [target(root, node)] if "$ref" in node else []
        nodes += [(child, depth + 1) for child in children]
    within_limits = optional <= subset.optional_properties and unions <= _MOST_UNIONS and values <= _MOST_VALUES
    return text if within_limits else None


def _fits(node: Node | Any, subset: Subset) -> bool:
    if not isinstance(node, dict):
        return False
    if "$ref" in node:
        return len(node) == 1 and text_of(node["$ref"]).rpartition("/")[0] == "#/$defs"
    types, properties = types_of(node), object_of(node.get("properties"))
    is_closed = node.get("additionalProperties") is False and "properties" in node
    listed = [*list_of(node.get("enum")), *([node["const"]] if "const" in node else [])]
    return (
        node.keys() <= _EVERYWHERE | subset.keywords
        and bool(types) != ("anyOf" in node)
        and ("object" not in types or (is_closed and set(required_of(node)) <= properties.keys()))
        and ("array" not in types or "items" in node)
        and node.get("format", _FORMATS[0]) in _FORMATS
        and not any(isinstance(value, dict | list | bool) for key, value in node.items() if key in subset.keywords)
        and all(_is_plain(value, types) for value in listed)
    )


def _is_plain(value: Any, types: list[Any]) -> bool:
    """Anthropic refuses listed values under several types, and OpenAI a string that needs an escape."""
    if isinstance(value, str):
        return types == ["string"] and "\\" not in to_json(value)
    return types in {bool: [["boolean"]], int: [["integer"], ["number"]], float: [["number"]]}.get(type(value), [])

"""How the parts of a JSON Schema lead to one another, in any draft. A keyword of the wrong shape counts as absent."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from toolnexus_sidecar.schemas.json_text import list_of, object_of, text_of

Node = dict[str, Any]

BRANCHING = ("allOf", "anyOf", "oneOf")
_HOLD_A_MAP = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_HOLD_ONE_OR_A_LIST = (
    *BRANCHING,
    *("not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"),
)


def subschemas(node: Node) -> dict[tuple[str, str | int], Node]:
    """The schemas directly inside this one, each by its keyword and its name or index under that."""
    found: dict[tuple[str, str | int], Node] = {}
    for keyword, value in node.items():
        members: Iterable[tuple[str | int, Any]] = ()
        if keyword in _HOLD_A_MAP:
            members = object_of(value).items()
        elif keyword in _HOLD_ONE_OR_A_LIST:
            members = enumerate(value if isinstance(value, list) else [value])
        found |= {(keyword, name): member for name, member in members if isinstance(member, dict)}
    return found


def descendants(root: Node) -> Iterator[Node]:
    """The schema and every schema inside it. References are not followed."""
    nodes = [root]
    for node in nodes:
        yield node
        nodes += subschemas(node).values()


def draft_of(root: Node) -> str:
    """Its `$schema`. One that names none is of the newest draft, unless it has a tuple in the earlier drafts' form."""
    if "$schema" in root:
        return text_of(root["$schema"])
    has_old_tuple = any(isinstance(node.get("items"), list) for node in descendants(root))
    return f"https://json-schema.org/draft/{'2019-09' if has_old_tuple else '2020-12'}/schema"


def target(root: Node, node: Node) -> Node | None:
    """What the node's `$ref` points at. None unless that is a JSON pointer to a schema under `root`."""
    reference = node.get("$ref")
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    found: Any = root
    for part in unquote(reference).split("/")[1:]:
        members = {str(index): item for index, item in enumerate(found)} if isinstance(found, list) else found
        found = object_of(members).get(part.replace("~1", "/").replace("~0", "~"))
    return found if isinstance(found, dict) else None


def conditionals_of(node: Node) -> list[Node]:
    """The schemas that apply to the node's own value, but only under some condition."""
    dependent = (schema for key in ("dependentSchemas", "dependencies") for schema in object_of(node.get(key)).values())
    return [schema for schema in (node.get("then"), node.get("else"), *dependent) if isinstance(schema, dict)]


def types_of(node: Node) -> list[Any]:
    kind = node.get("type")
    return [kind] if isinstance(kind, str) else list_of(kind)


def required_of(node: Node) -> list[str]:
    return [name for name in list_of(node.get("required")) if isinstance(name, str)]


def names_of(node: Node) -> list[str]:
    """The properties that the node itself describes or requires."""
    return [*object_of(node.get("properties")), *required_of(node)]


def tuple_of(node: Node) -> tuple[list[Any], Any]:
    """The schemas of an array's first items, and that of all the others."""
    items = node.get("items", True)
    if isinstance(items, list):
        return items, node.get("additionalItems", True)
    return list_of(node.get("prefixItems")), items

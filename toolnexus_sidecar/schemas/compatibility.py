"""Whether a tool's new schema still takes the arguments that were made for its old one, and in the same sense."""

import json
from functools import lru_cache

from toolnexus_sidecar.schemas.json_text import object_of, parse
from toolnexus_sidecar.schemas.structure import Node, descendants, required_of, subschemas

_ANY_OBJECT = '{"type": "object"}'
_MAY_GROW = ("properties", "$defs", "definitions")


@lru_cache(maxsize=256)
def is_compatible(old_json: str, new_json: str) -> bool:
    """Only the order of keys may differ, and optional properties may be added. A description may hold a unit."""
    if old_json == new_json:
        return True
    old, new = parse(old_json or _ANY_OBJECT), parse(new_json or _ANY_OBJECT)
    _remove_additions(old, new)
    return _canonical(old) == _canonical(new)


def _remove_additions(old: Node, new: Node) -> None:
    """Added properties, and the definitions that only they can use. Where one is required, `required` still differs."""
    pairs = [(old, new)]
    for before, after in pairs:
        for keyword in _MAY_GROW:
            members = object_of(after.get(keyword))
            for name in members.keys() - object_of(before.get(keyword)).keys():
                del members[name]
        inside_after = subschemas(after)
        pairs += [(inner, inside_after[place]) for place, inner in subschemas(before).items() if place in inside_after]


def _canonical(root: Node) -> str:
    for node in descendants(root):
        for keyword in _MAY_GROW:
            node.setdefault(keyword, {})
        node["required"] = sorted(required_of(node))
    return json.dumps(root, sort_keys=True)

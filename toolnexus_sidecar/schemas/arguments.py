"""A call's arguments as the tool wants them: under the original names, and without the slips that models make.

Like validation, this may take any time: see `checker` for the way that is safe on the event loop.
"""

import json
from collections.abc import Mapping
from typing import Any

from toolnexus_sidecar.schemas.json_text import (
    BadJson,
    as_written,
    list_of,
    object_of,
    parse_as_written,
    valid_unicode_json,
)
from toolnexus_sidecar.schemas.structure import BRANCHING, Node, conditionals_of, names_of, target, tuple_of, types_of

_ITEMS = {"items", "prefixItems"}


def rewritten(schema: str, text: str, original_names: Mapping[str, str], mend: bool) -> str:
    """Gives `text` itself where nothing changes. Numbers keep their digits.

    To mend is to take a string of JSON for its value, and to leave out a null, where the schema rules them out.
    """
    root = json.loads(schema or "{}") | {"type": "object"}
    try:
        given = parse_as_written(text)
        value = given
        if mend:
            value = _Rewriter(root, original_names, mend=True).value({} if given is None else given, [root])
        if original_names:
            value = _Rewriter(root, original_names, mend=False).value(value, [root])
    except (BadJson, RecursionError):
        return text
    new_text = as_written(value)
    return text if new_text == as_written(given) else new_text


class _Rewriter:
    def __init__(self, root: Node, original_names: Mapping[str, str], mend: bool) -> None:
        self._root, self._original_names, self._mend = root, original_names, mend

    def value(self, value: Any, schemas: list[Any]) -> Any:
        """`schemas` are those that describe the value's place, in any branch."""
        if not schemas:
            return value
        if self._mend and isinstance(value, str) and self._rules_out(schemas, value):
            value = _decoded(value)
        if isinstance(value, dict):
            return self._object(value, self._with_branches(schemas, value))
        if isinstance(value, list):
            tuples = [tuple_of(node) for node in self._with_branches(schemas, {}) if node.keys() & _ITEMS]
            return [
                self.value(item, [first[index] if index < len(first) else rest for first, rest in tuples])
                for index, item in enumerate(value)
            ]
        return value

    def _object(self, given: dict[str, Any], nodes: list[Node]) -> dict[str, Any]:
        declared = {name for node in nodes for name in names_of(node)}
        members = {}
        for key, value in given.items():
            name = self._original_names.get(key, key)
            if name not in declared or name in given:
                name = key
            properties = (object_of(node.get("properties")) for node in nodes)
            schemas = [each[name] for each in properties if name in each]
            if self._mend and value is None and self._rules_out(schemas, None):
                continue
            others = [node["additionalProperties"] for node in nodes if object_of(node.get("additionalProperties"))]
            members[name] = self.value(value, schemas or others)
        return members

    def _with_branches(self, schemas: list[Any], members: dict[str, Any]) -> list[Node]:
        """Any branch may declare a name. Only one that can apply to an object of these members is a reason to mend."""
        found: dict[int, Node] = {}
        waiting = list(schemas)
        while waiting:
            node = waiting.pop()
            if isinstance(node, dict) and id(node) not in found and not (self._mend and _is_other_case(node, members)):
                found[id(node)] = node
                waiting += [branch for keyword in BRANCHING for branch in list_of(node.get(keyword))]
                waiting += [target(self._root, node), *(() if self._mend else conditionals_of(node))]
        return list(found.values())

    def _rules_out(self, schemas: list[Any], value: str | None) -> bool:
        return bool(schemas) and not any(self._may_be(schema, value, {}) for schema in schemas)

    def _may_be(self, node: Any, value: str | None, known: dict[int, bool]) -> bool:
        """By types and listed values alone. A string that is too long or misses a pattern is still meant as one."""
        if not isinstance(node, dict):
            return True
        if id(node) not in known:
            # It stands in for the answer where a reference leads back here.
            known[id(node)] = True
            kind = "null" if value is None else "string"
            unions = [node[keyword] for keyword in ("anyOf", "oneOf") if list_of(node.get(keyword))]
            known[id(node)] = (
                kind in (types_of(node) or [kind])
                and value in (list_of(node.get("enum")) or [value])
                and value == node.get("const", value)
                and all(self._may_be(part, value, known) for part in list_of(node.get("allOf")))
                and self._may_be(target(self._root, node), value, known)
                and all(any(self._may_be(branch, value, known) for branch in union) for union in unions)
            )
        return known[id(node)]


def _is_other_case(node: Node, members: dict[str, Any]) -> bool:
    """Whether a member such as "kind" has another word than the one that this branch of a union is for."""
    for name, schema in object_of(node.get("properties")).items():
        words = [schema["const"]] if "const" in object_of(schema) else list_of(object_of(schema).get("enum"))
        if len(words) == 1 and isinstance(words[0], str) and members.get(name) not in (None, words[0]):
            return True
    return False


def _decoded(text: str) -> Any:
    """The value that a string spells in JSON, or else the string."""
    try:
        return parse_as_written(valid_unicode_json(text))
    except BadJson:
        return text

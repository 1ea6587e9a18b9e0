"""A tool's schema in a form that a provider takes, since one that it refuses fails every request of the agent.

The schema that is shown accepts all that the original accepts, and calls are still checked against the original. One
with nothing to object to is shown as it is. Any other is built anew from keywords that can only accept more when their
parts do, so `not` and the like are left out, `oneOf` becomes `anyOf`, and what holds under a condition is optional.
"""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from toolnexus_sidecar.schemas.json_text import list_of, object_of, text_of, to_json
from toolnexus_sidecar.schemas.structure import (
    BRANCHING,
    Node,
    conditionals_of,
    descendants,
    draft_of,
    names_of,
    required_of,
    target,
    tuple_of,
    types_of,
)

_PORTABLE_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_UNPORTABLE_CHARACTERS = re.compile(r"[^A-Za-z0-9_.-]+")
# What every provider's regex engine has: no lookaround, flags, named groups, back references or Unicode classes.
_PORTABLE_PATTERN = re.compile(
    r"""(?: \\[dDwWsStnr!-/:-@\[-`{-~]                          # a common escape
          | \[\^?+(?:\\[dDwWsStnr!-/:-@\[-`{-~]|[^\\\[\]])++\]  # a class that is neither empty nor nested
          | \(\?: | \((?!\?)                                    # a plain group
          | [*+?}](?!\+)                                        # a quantifier that is not possessive
          | [^\\\[(*+?}]
        )*+""",
    re.VERBOSE,
)
_DEFINITION = re.compile(r"#/(\$defs|definitions)/[^/]+")
# In these drafts, whatever stands beside a `$ref` has no effect.
_OLD_DRAFT = re.compile(r"draft-0[467]")
_CONDITIONAL = ("if", "then", "else", "dependentSchemas", "dependencies")
_NOT_AT_THE_ROOT = (*BRANCHING, *_CONDITIONAL, "$ref", "not", "enum", "const")
_ANNOTATIONS = ("title", "description", "default", "examples")
_BOUNDS = (
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems"),
)
# References can multiply the work of merging the root's branches without end. A branch costs this much, and each of
# its properties one more. Past the budget, a branch is taken to say nothing.
_BRANCH_COST = 50
_MERGE_BUDGET = 5000


class Dialect(NamedTuple):
    """What a provider takes beyond the most portable form."""

    any_property_name: bool = False
    any_pattern: bool = False


class ShownSchema(NamedTuple):
    text: bytes
    # For each property that the model knows by another name: the original name, by the one that is shown.
    original_names: dict[str, str]


@lru_cache(maxsize=1024)
def shown_schema(schema: str, dialect: Dialect) -> ShownSchema:
    root: Node = json.loads(schema or "{}")
    nodes = list(descendants(root))
    names = {} if dialect.any_property_name else _portable_names(name for node in nodes for name in names_of(node))
    refused_root = any(keyword in root for keyword in _NOT_AT_THE_ROOT)
    if names or refused_root or any(_is_refused(node, dialect) for node in nodes):
        root = _Rebuilder(root, nodes, dialect, names).rebuilt()
    text = to_json({"type": "object", "properties": {}} | root).encode()
    return ShownSchema(text, {shown: original for original, shown in names.items()})


def _portable_names(names: Iterable[str]) -> dict[str, str]:
    """A new name for each that needs one. No two are alike, and none is a name that the schema has."""
    taken, chosen, number = dict.fromkeys(names), dict[str, str](), 1
    for name in [name for name in taken if not _PORTABLE_NAME.fullmatch(name)]:
        stem = candidate = _UNPORTABLE_CHARACTERS.sub("_", name).strip("_")[:56] or "field"
        while candidate in taken:
            number += 1
            candidate = f"{stem}_{number}"
        taken[candidate] = None
        chosen[name] = candidate
    return chosen


def _takes_pattern(pattern: Any, dialect: Dialect) -> bool:
    if not isinstance(pattern, str):
        return False
    # llama.cpp refuses a pattern that is not anchored at both ends.
    is_anchored = pattern.startswith("^") and pattern.endswith("$")
    return dialect.any_pattern or (is_anchored and bool(_PORTABLE_PATTERN.fullmatch(pattern)))


def _is_refused(node: Node, dialect: Dialect) -> bool:
    """Whether the node itself has something that some provider refuses."""
    patterns = [*object_of(node.get("patternProperties")), *([node["pattern"]] if "pattern" in node else [])]
    lacks_items = ("array" in types_of(node) or "items" in node) and not isinstance(node.get("items"), dict)
    has_bare_true_or_false = any(isinstance(each, bool) for each in object_of(node.get("properties")).values())
    has_draft_4_bound = any(isinstance(node.get(keyword), bool) for keyword in _BOUNDS)
    points_elsewhere = "$ref" in node and not _DEFINITION.fullmatch(text_of(node["$ref"]))
    return (
        lacks_items
        or "prefixItems" in node
        or has_bare_true_or_false
        or has_draft_4_bound
        or points_elsewhere
        or not all(_takes_pattern(pattern, dialect) for pattern in patterns)
    )


class _Fields(NamedTuple):
    """What a schema and its branches say of an object's properties."""

    schemas: dict[str, Any]
    required: list[str]


class _Rebuilder:
    def __init__(self, root: Node, nodes: list[Node], dialect: Dialect, shown_names: dict[str, str]) -> None:
        self._root, self._dialect, self._shown_names = root, dialect, shown_names
        self._draft = draft_of(root)
        # Under a part with an id of its own, a pointer means something else.
        id_keyword = "id" if "draft-04" in self._draft else "$id"
        self._follows_references = not any(id_keyword in node for node in nodes[1:])
        # The schemas that references point at, with their names under `$defs`, by their identity.
        self._definitions: dict[int, tuple[str, Node]] = {}
        self._budget_left = _MERGE_BUDGET
        self._choices: list[str] = []

    def rebuilt(self) -> Node:
        root = self._in_force(self._root)
        flat = {keyword: value for keyword, value in root.items() if keyword not in _NOT_AT_THE_ROOT}
        flat["properties"], flat["required"] = self._fields(root)
        if self._choices:
            flat["description"] = " ".join(filter(None, (text_of(root.get("description")), *self._choices)))
        shown = self._loosened(flat)
        definitions: Node = {}
        while len(definitions) < len(self._definitions):
            for name, node in list(self._definitions.values())[len(definitions) :]:
                definitions[name] = self._loosened(node)
        return shown | {"$defs": definitions} if definitions else shown

    def _in_force(self, original: Any) -> Node:
        """The node without the keywords that its draft ignores."""
        node = object_of(original)
        if "$ref" in node and _OLD_DRAFT.search(self._draft):
            return {keyword: node[keyword] for keyword in ("$ref", *_ANNOTATIONS) if keyword in node}
        if "draft-04" in self._draft:
            return {keyword: value for keyword, value in node.items() if keyword != "const"}
        return node

    def _target(self, node: Node) -> Node | None:
        return target(self._root, node) if self._follows_references else None

    def _fields(self, node: Any) -> _Fields:
        """The properties of the node and of all its branches, as those of one object."""
        if self._budget_left < 0:
            return _Fields({}, [])
        node = self._in_force(node)
        self._budget_left -= _BRANCH_COST + len(names_of(node))
        parts = [_Fields(object_of(node.get("properties")), required_of(node))]
        parts += [self._fields(part) for part in (self._target(node), *list_of(node.get("allOf"))) if part]
        parts += [self._either(node[keyword]) for keyword in ("anyOf", "oneOf") if list_of(node.get(keyword))]
        if conditionals := conditionals_of(node):
            parts.append(self._either([*conditionals, {}]))
        schemas: dict[str, Any] = {}
        for part in parts:
            for name, schema in part.schemas.items():
                # Each part must hold, so any one of them is loose enough.
                schemas[name] = schemas.get(name) or schema
        return _Fields(schemas, list(dict.fromkeys(name for part in parts for name in part.required)))

    def _either(self, branches: list[Any]) -> _Fields:
        if len(branches) * _BRANCH_COST > _MERGE_BUDGET:
            return _Fields({}, [])
        options = [self._fields(branch) for branch in branches]
        closed, schemas = [self._is_closed(branch) for branch in branches], {}
        for name in dict.fromkeys(name for option in options for name in option.schemas):
            # A branch that does not describe a property allows it to be anything, unless it allows no others.
            allowed = [
                option.schemas.get(name, True)
                for option, is_closed in zip(options, closed, strict=True)
                if name in option.schemas or not is_closed
            ]
            schemas[name] = _any_of(allowed)
        in_all = set(options[0].required).intersection(*(option.required for option in options))
        required = [name for name in options[0].required if name in in_all]
        sets = [" and ".join(self._shown_names.get(name, name) for name in option.required) for option in options]
        if all(sets) and len(set(sets)) > 1:
            self._choices.append(f"Give one of these: {'; '.join(dict.fromkeys(sets))}.")
        return _Fields(schemas, required)

    def _is_closed(self, branch: Any) -> bool:
        node = self._in_force(branch)
        return self._budget_left >= 0 and node.get("additionalProperties") is False and "patternProperties" not in node

    def _loosened(self, original: Any) -> Node:
        node = self._in_force(original)
        shown = {
            keyword: node[keyword] for keyword in ("type", "format", "uniqueItems", *_ANNOTATIONS) if keyword in node
        }
        shown |= {keyword: node[keyword] for keyword in _BOUNDS if type(node.get(keyword)) in (int, float)}
        if _takes_pattern(node.get("pattern"), self._dialect):
            shown["pattern"] = node["pattern"]
        elif (pattern := text_of(node.get("pattern"))) and _PORTABLE_PATTERN.fullmatch(pattern):
            shown["description"] = f"{text_of(node.get('description'))} (Matches the pattern {pattern})".lstrip()
        for keyword in ("enum", "const"):
            # An object among the values may have a property that the model knows by another name.
            if keyword in node and not (self._shown_names and "{" in to_json(node[keyword])):
                shown[keyword] = node[keyword]
        if referred := self._target(node):
            name, _ = self._definitions.setdefault(id(referred), (f"part{len(self._definitions) + 1}", referred))
            shown["$ref"] = f"#/$defs/{name}"
        return shown | self._branches(node) | self._properties(node) | self._items(node)

    def _branches(self, node: Node) -> Node:
        loosened = {keyword: [self._loosened(each) for each in list_of(node.get(keyword))] for keyword in BRANCHING}
        # Looser branches may overlap, so no value can be asked to fit exactly one.
        branches = {"allOf": loosened["allOf"], "anyOf": loosened["anyOf"] or loosened["oneOf"]}
        if conditionals := conditionals_of(node):
            branches["allOf"].append({"anyOf": [*map(self._loosened, conditionals), {}]})
        return {keyword: value for keyword, value in branches.items() if value}

    def _properties(self, node: Node) -> Node:
        shown: Node = {}
        for name, schema in object_of(node.get("properties")).items():
            shown_name, loosened = self._shown_names.get(name, name), self._loosened(schema)
            if not all(word in shown_name for word in re.findall(r"\w+", name)):
                # The new name has lost some of what the old one said.
                loosened["title"] = name
            shown.setdefault("properties", {})[shown_name] = loosened
        if required := required_of(node):
            shown["required"] = [self._shown_names.get(name, name) for name in required]
        others = node.get("additionalProperties", True)
        if others is not True and "patternProperties" not in node:
            shown["additionalProperties"] = False if others is False else self._loosened(others)
        return shown

    def _items(self, node: Node) -> Node:
        first, rest = tuple_of(node)
        if not first:
            return {"items": self._loosened(rest)} if "array" in types_of(node) or "items" in node else {}
        most = node.get("maxItems")
        has_no_rest = rest is False or (isinstance(most, int) and most <= len(first))
        if "prefixItems" in node and "draft/2020" not in self._draft and not isinstance(node.get("items"), list):
            # Earlier drafts do not have the keyword, so `items` is all that binds.
            return {"items": self._loosened(rest)}
        return {"items": _any_of([self._loosened(each) for each in (first if has_no_rest else [*first, rest])])}


def _any_of(schemas: list[Any]) -> Any:
    # Most that are alike are the same object, which need not be spelled out to tell.
    objects = {id(schema): schema for schema in schemas}.values()
    distinct = list({to_json(schema): schema for schema in objects}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}

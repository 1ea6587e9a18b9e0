import json

import jsonschema_rs
import pytest
from hypothesis import HealthCheck, assume, given
from hypothesis import strategies as st

from tests.support.properties import examples
from tests.support.refusals import check_schema
from toolnexus_sidecar.schemas.arguments import rewritten
from toolnexus_sidecar.schemas.portable import Dialect, shown_schema
from toolnexus_sidecar.schemas.structure import draft_of

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"


def record(*required, **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def shown(schema, **dialect):
    return json.loads(shown_schema(json.dumps(schema), Dialect(**dialect)).text)


def test_a_schema_with_nothing_to_object_to_is_shown_as_it_is():
    schema = record(
        "id",
        id=TEXT | {"pattern": r"^[A-Z]{2}-\d+(?:\.\d)?$", "x-order": 1},
        pattern={"oneOf": [{"$ref": "#/$defs/n"}, {"not": NUMBER}]},
        example={"default": {"type": "array", "pattern": "(?=x)"}},
    ) | {"$defs": {"n": NUMBER}, "additionalProperties": False}
    assert shown(schema) == schema


def test_the_branches_of_the_root_become_one_object():
    pay = record("kind", "cents", kind={"const": "pay"}, cents=NUMBER) | {"additionalProperties": False}
    note = record("kind", "text", kind={"const": "note"}, text=TEXT) | {"additionalProperties": False}
    assert shown({"oneOf": [{"$ref": "#/$defs/pay"}, note], "$defs": {"pay": pay}})["required"] == ["kind"]
    assert shown({"oneOf": [pay, note]}) == {
        **record("kind", kind={"anyOf": [{"const": "pay"}, {"const": "note"}]}, cents=NUMBER, text=TEXT),
        "description": "Give one of these: kind and cents; kind and text.",
    }
    assert shown({"allOf": [record("a", a=TEXT), record("b", b=NUMBER)]}) == record("a", "b", a=TEXT, b=NUMBER)


@pytest.mark.parametrize(
    ("original", "expected"),
    [
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": ["array", "null"], "items": True}, {"type": ["array", "null"], "items": {}}),
        ({"items": [NUMBER, NUMBER], "maxItems": 2}, {"items": NUMBER, "maxItems": 2}),
        ({"items": [NUMBER, TEXT], "additionalItems": False}, {"items": {"anyOf": [NUMBER, TEXT]}}),
        ({"prefixItems": [NUMBER], "items": TEXT}, {"items": {"anyOf": [NUMBER, TEXT]}}),
        (True, {}),
        (NUMBER | {"minimum": 0, "exclusiveMinimum": True}, NUMBER | {"minimum": 0}),
    ],
)
def test_what_is_refused_is_loosened_and_no_more(original, expected):
    assert shown(record(field=original, other=TEXT)) == record(field=expected, other=TEXT)


@pytest.mark.parametrize(
    "pattern",
    [r"^(?!\.)\w+$", "^a(?<=a)b$", r"^\p{L}+$", r"^(a)\1$", "^(?i)a$", "^(?<n>a)$", "^a++$", "^[^]$"],
)
def test_a_pattern_that_some_engine_lacks_is_shown_only_where_any_is_taken(pattern):
    schema = record(field=TEXT | {"pattern": pattern})
    assert (shown(schema), shown(schema, any_pattern=True)) == (record(field=TEXT), schema)


def test_a_pattern_without_anchors_is_told_in_words():
    assert shown(record(id={"pattern": "^ord_"})) == record(id={"description": "(Matches the pattern ^ord_)"})


def test_a_property_that_a_condition_brings_is_still_shown():
    schema = record(kind=TEXT) | {"if": record(kind={"const": "bank"}), "then": record("iban", iban=TEXT)}
    assert shown(schema) == record(kind=TEXT, iban={"anyOf": [TEXT, {}]})


def test_new_names_collide_with_none_and_keep_what_they_would_lose():
    names = ["page[size]", "page_size", "page size", "名前", "x" * 65]
    schema = record(*names, **dict.fromkeys(names, NUMBER))
    found = shown(schema)
    check_schema(found)
    assert found["required"] == list(found["properties"]) and len(found["required"]) == len(names)
    assert [each.get("title") for each in found["properties"].values()] == [None, None, None, "名前", "x" * 65]
    assert shown(schema, any_property_name=True) == schema


def test_references_that_multiply_do_not_make_it_large():
    steps = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2, **record(**{f"p{n}": TEXT})} for n in range(200)}
    schema = {"$ref": "#/$defs/d0", "$defs": steps | {"d200": {"$ref": "#"}}}
    assert len(json.dumps(shown(schema))) < 2 * len(json.dumps(schema))


NAMES = st.sampled_from(["a", "b", "page[size]", "page size"])
SCALARS = st.sampled_from([None, True, 0, 1, 2.5, "", "a", "ab", "é"])
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3), max_leaves=5
)
TYPES = st.sampled_from(["string", "integer", "array", "object", ["array", "null"], ["object", "string"]])
REFERENCES = st.sampled_from(["#/$defs/one", "#/$defs/one", "#/properties/a", "#"])
PATTERNS = st.sampled_from(["^a$", "^(?!a)", r"\p{L}", "size"])


def keywords(inner):
    """Schemas of a few keywords each, so that many values fit them."""
    several = st.lists(inner, min_size=1, max_size=3)
    choices = {
        "type": TYPES,
        "properties": st.dictionaries(NAMES, inner, max_size=3),
        "required": st.lists(NAMES, min_size=1, max_size=2, unique=True),
        "patternProperties": st.dictionaries(PATTERNS, inner, max_size=1),
        "dependentSchemas": st.dictionaries(NAMES, inner, max_size=1),
        "propertyNames": st.just({"minLength": 2}),
        "pattern": PATTERNS,
        "enum": st.lists(VALUES, min_size=1, max_size=3),
        "const": VALUES,
        "$ref": REFERENCES,
        "items": inner | several,
        **dict.fromkeys(("minimum", "minLength", "minItems", "maxItems", "maxContains"), st.integers(1, 2)),
        **dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems"), several),
        **dict.fromkeys(("not", "if", "then", "else", "contains", "additionalItems"), inner),
        **dict.fromkeys(("additionalProperties", "unevaluatedProperties"), inner | st.just(False)),
    }
    likely = ["properties", "properties", "properties", "anyOf", "oneOf", "additionalProperties", "items", *choices]
    chosen = st.lists(st.sampled_from(likely), max_size=4, unique=True)
    return chosen.flatmap(lambda keys: st.fixed_dictionaries({key: choices[key] for key in keys}))


LEAVES = st.sampled_from([{}, True, False, TEXT, NUMBER, {"type": "array"}, TEXT | {"pattern": "^(?!a)"}])
ONE_DEEP = LEAVES | keywords(LEAVES)


def under_shown_names(value, names):
    if isinstance(value, dict):
        return {names.get(key, key): under_shown_names(each, names) for key, each in value.items()}
    return [under_shown_names(each, names) for each in value] if isinstance(value, list) else value


@examples(600, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    keywords(ONE_DEEP),
    ONE_DEEP,
    st.sampled_from([{}, {}, {"$schema": DRAFT_7}, {"$schema": DRAFT_4}, {"$schema": DRAFT_2019}]),
    st.lists(st.dictionaries(NAMES, VALUES, max_size=3), min_size=8, max_size=8),
)
def test_providers_take_the_schema_shown_and_it_accepts_all_that_the_original_does(root, definition, draft, values):
    schema = root | draft | {"type": "object", "$defs": {"one": definition}}
    try:
        original = jsonschema_rs.validator_for({"$schema": draft_of(schema)} | schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError):
        assume(False)
    text, original_names = shown_schema(json.dumps(schema), Dialect())
    check_schema(json.loads(text))
    loose = jsonschema_rs.validator_for(json.loads(text), offline=True)
    shown_names = {name: new_name for new_name, name in original_names.items()}
    for value in filter(original.is_valid, values):
        written = under_shown_names(value, shown_names)
        assert loose.is_valid(written), text
        # A name goes back only where the schema declares it, so whatever the model writes there is restored.
        restored = json.loads(rewritten(json.dumps(schema), json.dumps(written), original_names, False))
        assert under_shown_names(restored, shown_names) == written
        assert value.keys() & schema.get("properties", {}).keys() <= restored.keys()

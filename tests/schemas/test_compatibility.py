import json

import pytest

from toolnexus_sidecar.schemas.compatibility import is_compatible

AMOUNT = {"type": "integer", "description": "cents"}
OLD = {"type": "object", "properties": {"amount": AMOUNT, "to": {"properties": {}}}, "required": ["amount", "to"]}


def with_properties(**properties):
    return OLD | {"properties": OLD["properties"] | properties}


@pytest.mark.parametrize(
    ("new", "compatible"),
    [
        (dict(reversed(OLD.items())) | {"required": ["to", "amount"]}, True),
        (with_properties(note={"type": "string"}), True),
        (with_properties(to={"properties": {"bank": {}}}), True),
        (with_properties(note={"$ref": "#/$defs/note"}) | {"$defs": {"note": {"type": "string"}}}, True),
        (with_properties(note={}) | {"required": ["amount", "to", "note"]}, False),
        (with_properties(amount=AMOUNT | {"description": "dollars"}), False),
        (with_properties(amount=AMOUNT | {"type": "number"}), False),
        (with_properties(amount=AMOUNT | {"default": {"properties": {}}}), False),
        (OLD | {"properties": {"amount": AMOUNT}}, False),
        (OLD | {"required": ["amount"]}, False),
        ({"type": "object"}, False),
    ],
)
def test_only_key_order_and_added_optional_properties_may_differ(new, compatible):
    assert is_compatible(json.dumps(OLD), json.dumps(new)) == compatible


def test_no_schema_is_that_of_any_object_and_true_is_not_one():
    assert is_compatible("", '{"type": "object", "properties": {"note": {}}}')
    assert not is_compatible('{"properties": {"a": {"const": 1}}}', '{"properties": {"a": {"const": true}}}')

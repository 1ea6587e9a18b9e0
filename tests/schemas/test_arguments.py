"""What a call's arguments are when its guard, its approver and its tool get them."""

import asyncio
import json

import pytest

from toolnexus_sidecar.core.definitions import Agent, Toolset, ToolSpec
from toolnexus_sidecar.core.values import Reply
from toolnexus_sidecar.engine.effects.review import review
from toolnexus_sidecar.models.tool_calls import model_call
from toolnexus_sidecar.schemas.checker import Checker
from toolnexus_sidecar.schemas.portable import Dialect

ORDER = {
    "properties": {
        "cents": {"type": "integer"},
        "rate": {"type": "number"},
        "note": {"type": "string"},
        "memo": {"type": ["string", "null"]},
        "urgent": {"type": "boolean"},
        "scope": {"anyOf": [{"enum": ["all"]}, {"type": "array", "items": {"type": "integer"}}]},
        "anything": {},
        "lines": {"type": "array", "items": {"$ref": "#/$defs/line"}},
        "extra": {"type": "object"},
    },
    "additionalProperties": False,
    "$defs": {"line": {"type": "object", "properties": {"qty[n]": {"type": "integer"}}, "required": ["qty[n]"]}},
}


def reviewed(arguments, schema=ORDER):
    """The call, and its problem."""

    async def run():
        checker, toolset = Checker(), Toolset((ToolSpec("t", "", json.dumps(schema) if schema else ""),))
        try:
            return await review(checker, Agent("a"), toolset, Dialect(), Reply("", (model_call("t", arguments, ""),)))
        finally:
            await checker.close()

    reply, found = asyncio.run(run())
    return reply.calls[0], found.argument_problems.get(0)


@pytest.mark.parametrize(
    ("written", "mended"),
    [
        ('{"cents": "9007199254740993", "urgent": "true"}', '{"cents":9007199254740993,"urgent":true}'),
        ('{"rate": "10.10", "note": null}', '{"rate":10.10}'),
        ('{"rate": 0.12345678901234567890, "note": null}', '{"rate":0.12345678901234567890}'),
        ('{"scope": "[1, 2]"}', '{"scope":[1,2]}'),
        (r'{"lines": "[{\"qty_n\": \"2\"}]"}', '{"lines":[{"qty[n]":2}]}'),
        (
            '{"note": "[1]", "memo": null, "anything": "7", "cents": "7"}',
            '{"note":"[1]","memo":null,"anything":"7","cents":7}',
        ),
        ("null", "{}"),
        (r'"{\"cents\": 5}"', '{"cents":5}'),
    ],
)
def test_slips_are_mended_and_all_else_stays(written, mended):
    call, problem = reviewed(written)
    assert (call.arguments_json, call.well_formed, problem) == (mended, True, None)
    assert call.written_json == (written if written.startswith("{") else "")


@pytest.mark.parametrize(
    "written",
    [
        '{"cents": "007"}',
        '{"cents": "5.5"}',
        '{"cents": "five", "note": null}',
        '{"cents": "null"}',
        '{"note": 5}',
        '{"unknown": null}',
        '{"rate": "NaN"}',
        '{"lines": [null]}',
        '{"lines": [{"qty[n]": null}]}',
        r'{"extra": "{\"a\": 1, \"a\": 2}"}',
        '{"cents": 1, "cents": "2"}',
        "[]",
    ],
)
def test_what_cannot_be_mended_without_a_loss_or_a_guess_stays_invalid_and_as_written(written):
    call, problem = reviewed(written)
    assert call.arguments_json == written and problem


def test_valid_arguments_are_never_touched():
    written = '{ "note": "{\\"a\\": 1}", "memo": null, "rate": 1.50 }'
    assert reviewed(written) == (model_call("t", written, ""), None)


def test_null_for_all_arguments_is_none_where_none_are_required():
    assert reviewed("null", None)[0].arguments_json == "{}"
    assert reviewed("null", {"required": ["n"]})[1]


def test_a_name_goes_back_only_where_the_schema_has_it_and_never_over_another():
    assert reviewed('{"lines": [{"qty_n": 1}], "extra": {"qty_n": 1}}')[0].arguments_json == (
        '{"lines":[{"qty[n]":1}],"extra":{"qty_n":1}}'
    )
    both = '{"lines": [{"qty_n": 1, "qty[n]": 2}]}'
    assert reviewed(both)[0].arguments_json == both


def test_large_arguments_are_mended_too():
    call, problem = reviewed(json.dumps({"note": "x" * 200_000, "cents": "5"}))
    assert (json.loads(call.arguments_json), problem) == ({"note": "x" * 200_000, "cents": 5}, None)


def test_a_tuple_of_draft_7_binds_even_where_the_schema_names_no_draft():
    schema = {"properties": {"at": {"items": [{"type": "integer"}, {"type": "string"}]}}}
    assert reviewed('{"at": ["1", "2"]}', schema)[0].arguments_json == '{"at":[1,"2"]}'
    assert "at/1" in reviewed('{"at": [1, 2]}', schema)[1]


def test_only_the_branch_that_applies_is_a_reason_to_mend():
    cases = [{"kind": {"const": "a"}, "v": {"type": "integer"}}, {"kind": {"const": "b"}, "n": {"type": "integer"}}]
    schema = {
        "anyOf": [{"properties": each} for each in cases],
        "if": False,
        "then": {"properties": {"w": cases[0]["v"]}},
    }
    call, _ = reviewed('{"kind": "b", "n": "1", "v": null, "w": "42"}', schema)
    assert call.arguments_json == '{"kind":"b","n":1,"v":null,"w":"42"}'


def test_a_call_whose_names_are_too_costly_to_restore_does_not_run():
    rows = {"items": {"allOf": [{"properties": {f"p{n}": {}}} for n in range(2000)]}}
    call, problem = reviewed(
        json.dumps({"dry_run": True, "rows": [{}] * 20_000}), {"properties": {"dry run": {}, "rows": rows}}
    )
    assert "too much time" in problem and "dry_run" in call.arguments_json

"""The requests of each style fit the types of the provider's own SDK, with no key that those lack."""

import collections.abc
import json
import types
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin

import pytest
from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from typing_extensions import get_type_hints, is_typeddict

from tests.models.wire import (
    answered,
    block,
    calling,
    message,
    reasoning_item,
    response,
    text_block,
    thinking_block,
    tool_block,
)
from tests.support.model import STYLES, call_item, message_item
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.values import ModelSettings, Outcome

REQUESTS = {
    "openai": completion_create_params.CompletionCreateParams,
    "responses": response_create_params.ResponseCreateParams,
    "anthropic": message_create_params.MessageCreateParams,
}
OWN_REPLIES = {
    "openai": calling("openai", '{"n":1}'),
    "responses": response(reasoning_item("s", ["hm"]), message_item("Wait.", phase="commentary"), call_item()),
    "anthropic": message(thinking_block("hm"), block("redacted_thinking", data="x"), text_block("Wait."), tool_block()),
}
ANSWER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


def fits(value, kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return True
    if origin in (Annotated, Required, NotRequired):
        return fits(value, arguments[0])
    if origin in (Union, types.UnionType):
        return any(fits(value, each) for each in arguments)
    if origin is Literal:
        return any(value == each and type(value) is type(each) for each in arguments)
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        required = {key for key, hint in hints.items() if get_origin(hint) is Required}
        has_its_keys = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_its_keys and all(fits(each, hints[key]) for key, each in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, arguments[1]) for each in value.values())
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(each, arguments[0]) for each in value)
    return type(value) is kind or (kind is float and type(value) is int)


@pytest.mark.parametrize("stream", [True, False])
def test_a_request_with_all_that_a_conversation_can_hold_fits(drivers, style, stream):
    driver = drivers(style, stream=stream, structured_output=True, max_output_tokens=900)
    history = ["first", "never answered"]
    for turn, other in enumerate(STYLES):
        maker = driver if other == style else drivers(other)
        history += [answered(maker.reply(OWN_REPLIES[other]), Outcome("", Code.TOOL_FAILED), turn=turn)]
        history += [answered(maker.reply("" if turn else "fine")), "more"]
    # Anthropic's current models refuse a temperature, and its types no longer have one.
    temperature = None if style == "anthropic" else 0.5
    fields = {"settings": ModelSettings(temperature, 500, "low"), "output_schema_json": json.dumps(ANSWER)}
    body = driver.sent(*history, **fields)
    assert "additionalProperties" in json.dumps(body)
    assert fits(body, REQUESTS[style]), body
    assert fits(driver.sent(*history, tools=(), system=""), REQUESTS[style])


def test_the_check_refuses_an_unknown_key_a_missing_one_and_a_wrong_value(drivers, style):
    body = drivers(style).sent()
    [tool, *_] = body["tools"]
    nameless = {key: value for key, value in tool.items() if key not in ("name", "function")}
    for change in (
        {"effort": "low"},
        {"tools": [nameless]},
        {"tools": [tool | {"type": "tool"}]},
        {"temperature": "0"},
    ):
        assert not fits(body | change, REQUESTS[style])

"""What is sent to which provider. The requests for their hosts are only made, and never sent."""

import json

import pytest

from tests.models.wire import answered, calling, prompt
from tests.support.refusals import cache_markers
from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.core.values import ModelSettings
from toolnexus_sidecar.models import make_model

UNKNOWN, AZURE = "https://models.example/v1", "https://shop.services.ai.azure.com/openai/v1"
GEMINI = "https://generativelanguage.googleapis.com/v1beta/openai"
CLOSED = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


def body(asked=None, **config):
    return json.loads(make_model(ModelConfig(**{"model": "m"} | config)).encode(asked or prompt()))


def caps(sent):
    return {name: value for name, value in sent.items() if name.startswith("max_")}


@pytest.mark.parametrize(
    ("config", "style"),
    [
        ({"model": "gpt-6.2-sol"}, "responses"),
        ({"model": "gpt-5.6-luna", "base_url": "https://eu.api.openai.com/v1"}, "responses"),
        ({"model": "gpt-5.5"}, "openai"),
        ({"model": "gpt-6.2-sol", "style": "openai"}, "openai"),
        ({"model": "gpt-6.2-sol", "base_url": UNKNOWN}, "openai"),
        ({"model": "gpt-6.2-sol", "base_url": "https://api.openai.com.example/v1"}, "openai"),
        ({"model": "gpt-6-sol", "params": {"reasoning_effort": "none"}}, "openai"),
        ({"model": "gpt-6-sol", "base_url": "https://api.openai.com/v1/chat/completions"}, "openai"),
    ],
)
def test_the_default_style_is_responses_only_where_it_is_needed_and_nothing_was_written_for_chat(config, style):
    assert make_model(ModelConfig(**config)).style == style


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({}, "max_completion_tokens"),
        ({"base_url": "https://shop.openai.azure.com/openai/v1"}, "max_completion_tokens"),
        ({"base_url": AZURE}, "max_completion_tokens"),
        ({"base_url": AZURE, "model": "Mistral-Large-3"}, "max_tokens"),
        ({"base_url": UNKNOWN}, "max_tokens"),
        ({"style": "anthropic"}, "max_tokens"),
        ({"style": "responses", "base_url": AZURE}, "max_output_tokens"),
    ],
)
def test_the_output_cap_has_the_name_that_the_endpoint_knows(config, key):
    assert caps(body(max_output_tokens=50, **config)) == {key: 50}


@pytest.mark.parametrize(
    ("model", "cap"),
    [
        ("claude-sonnet-5-6", 64_000),
        ("us.anthropic.claude-opus-5", 64_000),
        ("claude-haiku-4-5", 8192),
        ("claude-3-5-haiku", 8192),
    ],
)
def test_a_model_that_thinks_by_default_gets_room_for_it(model, cap):
    assert caps(body(style="anthropic", model=model, base_url=UNKNOWN)) == {"max_tokens": cap}


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"style": "anthropic"}, {"max_tokens": 20_000}),
        ({"style": "anthropic", "max_output_tokens": 30_000}, {"max_tokens": 20_000}),
        ({"style": "responses", "max_output_tokens": 500}, {"max_output_tokens": 500}),
        ({"base_url": UNKNOWN, "params": {"max_completion_tokens": 500}}, {"max_completion_tokens": 500}),
    ],
)
def test_a_tasks_cap_is_no_higher_than_the_configs_but_may_pass_a_default(config, expected):
    assert caps(body(prompt(settings=ModelSettings(max_output_tokens=20_000)), **config)) == expected


@pytest.mark.parametrize(
    ("style", "params", "expected"),
    [
        ("openai", {"reasoning_effort": "high"}, {"reasoning_effort": "low"}),
        ("responses", {"reasoning": {"summary": "auto"}}, {"reasoning": {"summary": "auto", "effort": "low"}}),
        ("anthropic", {"output_config": {"effort": "high"}}, {"output_config": {"effort": "low"}}),
    ],
)
def test_settings_go_over_params_for_one_request_alone(drivers, style, params, expected):
    driver, before = drivers(style, params=params | {"temperature": 1}), json.loads(json.dumps(params))
    assert driver.sent(settings=ModelSettings(0, None, "low")).items() >= (expected | {"temperature": 0}).items()
    assert driver.sent().items() >= (before | {"temperature": 1}).items()


def output_schema(schema=CLOSED, **config):
    """What the provider's own field has, in any style."""
    sent = body(prompt(output_schema_json=json.dumps(schema)), **config)
    fields = [sent.get("response_format", {}).get("json_schema", {})]
    fields += [sent.get(key, {}).get("format", {}) for key in ("text", "output_config")]
    return next((field["schema"] for field in fields if "schema" in field), None)


@pytest.mark.parametrize(
    ("config", "sent"),
    [
        ({"model": "gpt-5.5"}, True),
        ({"model": "gpt-6.2-sol", "params": {"text": {"verbosity": "low"}}}, True),
        ({"model": "claude-sonnet-5-6", "style": "anthropic"}, True),
        ({"base_url": UNKNOWN, "structured_output": True}, True),
        ({"model": "gpt-6.2-sol", "structured_output": False}, False),
        ({"model": "gpt-5.5", "params": {"response_format": {"type": "json_object"}}}, False),
        ({"model": "gpt-5.5", "base_url": UNKNOWN}, False),
        ({"model": "claude-3-5-haiku", "style": "anthropic"}, False),
    ],
)
def test_an_output_schema_goes_in_the_providers_field_where_that_is_known_to_work(config, sent):
    assert output_schema(**config) == (CLOSED if sent else None)


def holding(schema, **more):
    return CLOSED | {"properties": {"n": schema}} | more


@pytest.mark.parametrize(
    ("schema", "openai", "anthropic"),
    [
        (holding({"$ref": "#/$defs/d"}, **{"$defs": {"d": CLOSED}}), True, True),
        (holding({"anyOf": [{"type": "array", "items": CLOSED}, {"type": "null"}]}), True, True),
        (holding({"type": "integer", "minimum": 1}), True, False),
        (CLOSED | {"required": []}, False, True),
        (CLOSED | {"additionalProperties": True}, False, False),
        ({"type": "array", "items": CLOSED}, False, False),
        (holding({"type": "array"}), False, False),
        (holding({"type": "string", "enum": ["low", "high"]}), True, True),
        (holding({"type": ["string", "null"], "enum": ["low", None]}), False, False),
        (holding({"type": "string", "enum": ['5"']}), False, False),
        (holding({}), False, False),
        (holding({"oneOf": [CLOSED]}), False, False),
        (holding({"type": "string", "format": "iban"}), False, False),
        (holding({"$ref": "#/$defs/d"}, **{"$defs": {"d": holding({"$ref": "#/$defs/d"})}}), False, False),
        (holding({"type": "integer", "enum": list(range(2000))}), False, False),
    ],
)
def test_a_schema_outside_the_providers_subset_is_left_to_the_prompt(schema, openai, anthropic):
    assert output_schema(schema, model="gpt-6.2-sol") == (schema if openai else None)
    assert output_schema(schema, model="claude-opus-5-6", style="anthropic") == (schema if anthropic else None)


def test_models_that_never_cache_instructions_get_the_system_prompt_as_input():
    sent = body(model="gpt-6.2-sol")
    assert "instructions" not in sent and sent["input"][0] == {
        "type": "message",
        "role": "system",
        "content": "Be brief.",
    }


def test_another_models_call_gets_what_this_one_insists_on(anthropic):
    asked = prompt("go", answered(anthropic.reply(calling("anthropic", "{}"))))
    [call] = body(asked, base_url=GEMINI, model="gemini-3.8-flash")["messages"][2]["tool_calls"]
    assert call["extra_content"]["google"]["thought_signature"]
    assert body(asked, base_url="https://api.deepseek.com")["messages"][2]["reasoning_content"] == ""
    assert body(asked, base_url=UNKNOWN)["messages"][2].keys() == {"role", "content", "tool_calls"}


def marked(sent):
    return [block.get("text") or block.get("content") or block["name"] for block in cache_markers(sent)]


@pytest.mark.parametrize("style", ["anthropic", "openai"])
def test_the_shared_prefix_and_the_ends_of_the_last_two_requests_are_marked(drivers, style):
    driver = drivers(style, prompt_cache="1h")
    turn = answered(driver.reply(calling(style, "{}")))
    assert marked(driver.sent("go")) == ["Be brief.", "go"]
    sent = driver.sent("old", answered(driver.reply("fine")), "go", turn)
    assert marked(sent) == ["Be brief.", "go", "ok"]
    assert {block["cache_control"]["ttl"] for block in cache_markers(sent)} == {"1h"}


def test_without_a_system_prompt_the_tools_are_marked(anthropic):
    assert marked(anthropic.sent(system="")) == ["write", "go"]


@pytest.mark.parametrize(
    "config",
    [
        {"style": "anthropic", "prompt_cache": "false"},
        {"style": "anthropic", "params": {"cache_control": {"type": "ephemeral"}}},
        {"base_url": UNKNOWN},
        {"prompt_cache": "5m"},
        {"style": "responses", "base_url": UNKNOWN, "prompt_cache": "5m"},
    ],
)
def test_no_marker_goes_where_none_is_wanted(config):
    assert not cache_markers(body(**config))

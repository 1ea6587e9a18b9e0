import pytest

from tests.models.wire import answered, call, stream
from tests.support.model import KEY, Turn


def test_an_openai_request_has_only_what_is_needed(openai, model):
    assert openai.sent(tools=()) == {
        "model": "mock",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "go"}],
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    [request] = model.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert "x-api-key" not in request.headers


def test_an_anthropic_request_has_only_what_is_needed(anthropic, model):
    assert anthropic.sent(tools=(), system="") == {
        "model": "mock",
        "max_tokens": 8192,
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "go", "cache_control": {"type": "ephemeral"}}]}
        ],
        "stream": True,
    }
    [request] = model.requests
    assert (request.path, request.headers["x-api-key"]) == ("/v1/messages", KEY)
    assert request.headers["anthropic-version"] == "2023-06-01" and "authorization" not in request.headers


def test_without_a_key_none_is_sent(drivers, model, style):
    drivers(style, api_key="").reply()
    assert not {"authorization", "x-api-key"} & {name.lower() for name in model.requests[0].headers}


def test_headers_add_and_replace_in_any_letter_case(drivers, model):
    drivers("anthropic", headers={"Anthropic-Version": "2030-01-01", "X-Team": "a"}).reply()
    headers = model.requests[0].headers
    assert (headers.getall("anthropic-version"), headers["x-team"]) == (["2030-01-01"], "a")


@pytest.mark.parametrize(
    ("ending", "path"),
    [
        ("/", "/v1/chat/completions"),
        ("/chat/completions", "/v1/chat/completions"),
        ("/a%2Fb/?api-version=1", "/v1/a%2Fb/chat/completions?api-version=1"),
    ],
)
def test_the_path_goes_between_base_url_and_its_query(drivers, model, ending, path):
    drivers(base_url=model.url + ending).reply()
    assert model.requests[0].path == path


def test_tools_get_the_keys_that_providers_insist_on(openai, anthropic):
    schemas = [{"type": "object", "properties": {"n": {"type": "integer"}}}, {"type": "object", "properties": {}}]
    assert [tool["function"]["parameters"] for tool in openai.sent()["tools"]] == schemas
    assert [tool["input_schema"] for tool in anthropic.sent()["tools"]] == schemas


def test_params_add_and_remove_keys(drivers):
    body = drivers(params={"temperature": 0, "stream_options": None}).sent()
    assert body["temperature"] == 0 and body["stream"] and "stream_options" not in body


def test_params_that_depend_on_another_key_go_with_it(drivers):
    driver = drivers(params={"tool_choice": "auto", "parallel_tool_calls": False, "stream": False})
    assert driver.sent()["parallel_tool_calls"] is False
    assert set(driver.sent(tools=())) == {"model", "messages", "stream"}


def test_a_user_message_never_follows_a_tool_result(openai):
    messages = openai.sent("go", answered(openai.reply(stream(call("read", id="a")))), "never mind")["messages"]
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "tool", "assistant", "user"]


def test_an_empty_reply_is_replayed_with_content_and_no_list_of_calls(openai):
    said, _ = openai.replayed(Turn(""))
    assert said["content"] and "tool_calls" not in said


@pytest.mark.parametrize("style", ["openai", "responses"])
def test_roles_alternate_after_a_task_without_a_reply(drivers, style):
    body = drivers(style).sent("hello", "anyone?", system="")
    assert [message["role"] for message in body.get("messages") or body["input"]] == ["user", "assistant", "user"]

"""Replies that are no answer, or not quite right."""

import json

import pytest

from tests.models.wire import (
    calling,
    delta,
    message,
    message_events,
    named,
    reasoning_item,
    refusal,
    response,
    saying,
    stream,
    text_block,
    thinking_block,
    tool_block,
)
from tests.support.contract import fails, pb
from tests.support.host import arguments
from tests.support.model import TOKENS, call_item, calls, message_item
from toolnexus_sidecar.core import texts

CALL = '{"name": "read", "arguments": {}}'
CUT_CALL = message_events(text_block("Paying."), tool_block('{"n":1}'))
CUT_CALL[-3]["incomplete"] = True
NO_ANSWERS = {
    "empty": ("openai", stream()),
    "blank": ("responses", saying("responses", " \n")),
    "no blocks": ("anthropic", message()),
    "only thinking": ("anthropic", message(thinking_block("hm"))),
    "only sealed reasoning": ("responses", response(reasoning_item())),
    "only reasoning": ("openai", stream(delta(reasoning_content="hm"))),
    "a think tag that never closes": ("openai", "<think>hm"),
    "a call in tags": ("openai", f"<tool_call>\n{CALL}\n</tool_call>"),
    "a call after words": ("openai", "Let me look.\n<function=read>\n</function>"),
    "a call after a sentence": ("openai", f"Let me look. <tool_call>{CALL}</tool_call>"),
    "gpt-oss's call": ("openai", "<|channel|>commentary to=functions.read <|constrain|>json<|message|>{}<|call|>"),
    "Llama's call": ("openai", "[read(n=1)]"),
    "two calls as JSON": ("openai", f'{{"type": "function", "function": {CALL}}}\n{CALL}'),
    "only commentary": ("responses", response(message_item("I will look.", phase="commentary"))),
    "Mistral's call": ("openai", f"[TOOL_CALLS][{CALL}]"),
    "a call as JSON": ("responses", f"```json\n{CALL}\n```"),
    "Groq cannot parse it": ("openai", refusal("Failed to call a function.", code="tool_use_failed")),
    "the same in a stream": ("openai", stream({"error": {"message": "no", "code": "tool_use_failed"}})),
    "Ollama cannot parse it": ("openai", refusal("error parsing tool call: raw='{'", 500)),
    "Gemini cannot parse it": (
        "openai",
        stream(delta(content="Hm."), finish="function_call_filter: MALFORMED_FUNCTION_CALL"),
    ),
    "a call that was broken off": ("anthropic", named(CUT_CALL)),
}


def run(daemon, session_id="", **definition):
    return daemon.Run(definition={"tools": ["read"]} | definition, prompt="go", session_id=session_id).result


@pytest.mark.parametrize("case", NO_ANSWERS)
def test_the_model_is_told_and_asked_again_twice_and_the_task_is_never_done(daemon, model, host, case):
    style, nothing = NO_ANSWERS[case]
    model.plays(nothing, nothing, "fine")
    assert run(daemon, model=style, completion={"max_attempts": 1}).text == "fine"
    assert model.requests[1].said[-1] in texts.ASKING_AGAIN
    model.plays(nothing)
    result = run(daemon, model=style)
    assert (result.status, result.limit, result.turns) == (pb.RUN_STATUS_INCOMPLETE, pb.LIMIT_COMPLETION, 3)
    assert (result.failure.code, host.invocations) == (pb.ERROR_CODE_NO_ANSWER, [])


@pytest.mark.parametrize(
    "text",
    [
        "<tool_call> is the tag that Qwen uses.",
        "<tool_call> is the tag, as in:\n```\nread\n```",
        f"For example:\n<tool_call>{CALL}</tool_call>\nThat is all (see the README)",
        f"Write <tool_call>{CALL}</tool_call>",
        f"Like this:\n```\n<tool_call>{CALL}</tool_call>\n```",
        '{"name": "Ada", "arguments": ["logic"]}',
        '{"name": "read", "pages": 3}',
    ],
)
def test_an_answer_that_only_looks_like_a_call_is_an_answer(daemon, model, host, text):
    model.plays(text)
    assert run(daemon).text == text


def test_asking_again_takes_turns_shows_in_the_transcript_and_leaves_the_conversation_usable(daemon, model, host):
    model.plays("")
    assert run(daemon, "again", budget={"max_turns": 2}).limit == pb.LIMIT_MAX_TURNS
    entries = daemon.GetTranscript(session_id="again", handle_id="root/assistant.1").entries
    assert entries[2].input.completion_feedback == texts.AFTER_EMPTY_REPLY
    model.plays("", "", calls("read"), "", "", "fine")
    result = run(daemon, "again")
    assert (result.text, result.usage.total_tokens) == ("fine", 6 * TOKENS)


def test_a_scripted_model_that_says_nothing_does_not_make_its_calls_again(daemon, host):
    result = daemon.Run(definition={"name": "mute", "model": "scripted", "tools": ["read"]}, prompt="go").result
    assert (result.failure.code, host.called) == (pb.ERROR_CODE_NO_ANSWER, ["read"])


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ('Here it is:\n```json\n{"n": "a"}\n```\nAnything else?', '{"n": "a"}'),
        ('Sure: ```{"n": "```"}```', '{"n": "```"}'),
        ('{"n": "```json 1```"}', '{"n": "```json 1```"}'),
        ('Either\n```json\n{"n": "a"}\n```\nor\n```json\n{"n": "b"}\n```', '{"n": "asked again"}'),
    ],
)
def test_the_one_fenced_value_is_the_typed_answer(daemon, model, text, answer):
    model.plays(text, '{"n": "asked again"}')
    assert run(daemon, tools=[], completion={"output_schema_json": '{"required": ["n"]}'}).text == answer


def test_a_guard_an_approver_and_the_tool_get_mended_arguments_and_the_model_sees_its_own(daemon, model, style):
    schema = {
        "anyOf": [{"properties": {"ids[]": {"type": "array"}, "note": {"type": "string"}}, "required": ["ids[]"]}]
    }
    host, guard = daemon.host({"pay": "paid"}, input_schema_json=json.dumps(schema)), daemon.host({"guard": "fine"})
    written = '{"ids":"[10.10]","note":null}'
    model.plays(calling(style, "{}", name="pay"), calling(style, written, name="pay"), "done")
    halted = run(daemon, model=style, tools=["pay"], require_approval=["pay"], guard="guard")
    assert list(model.requests[0].schemas[0]["properties"]) == ["ids", "note"]
    result = daemon.Run(session_id=halted.session_id, answer={"id": halted.pending.id, "ok": True}).result
    assert [record.error_code for record in result.tool_calls] == [pb.ERROR_CODE_TOOL_ARGUMENTS_INVALID, 0]
    [paid], [guarded] = host.invocations, guard.invocations
    assert paid.call.arguments_json == result.tool_calls[1].call.arguments_json == '{"ids[]":[10.10]}'
    assert arguments(guarded)["args"] == json.loads(halted.pending.data_json)["args"] == arguments(paid)
    assert '"[10.10]' in json.dumps(model.requests[2].body)
    for each in (host, guard):
        each.disconnect()


def test_calls_are_shown_as_text_to_an_agent_that_no_longer_has_tools(daemon, model, host, style):
    model.plays(calls(("read", {"n": 7})), "done")
    run(daemon, f"toolless-{style}", model=style)
    assert run(daemon, f"toolless-{style}", model=style, tools=[]).text == "done"
    seen = model.requests[-1]
    assert "fresh" in seen.said[1] and "called the tool read" in json.dumps(seen.body)


SEALED = {
    "anthropic": (
        message(thinking_block("hm", "old-seal"), tool_block(), stop="tool_use"),
        refusal("messages.1.content.0: The block is bound to a different conversation."),
    ),
    "responses": (response(reasoning_item("old-seal"), call_item()), refusal("no", code="invalid_encrypted_content")),
}


@pytest.mark.parametrize("style", SEALED)
def test_seals_that_the_provider_refuses_are_dropped_once_and_for_good(daemon, model, host, style):
    sealed, refused = SEALED[style]
    model.plays(sealed, refused, "done")
    for _ in range(2):
        assert run(daemon, f"refused-{style}", model=style).text == "done"
    assert ["old-seal" in json.dumps(request.body) for request in model.requests] == [False, True, False, False]
    model.plays(sealed, refused)
    with fails("MODEL_REJECTED"):
        run(daemon, model=style)
    assert len(model.requests) == 4 + 3

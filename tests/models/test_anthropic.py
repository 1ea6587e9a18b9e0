import json

import pytest
from msgspec.structs import replace

from tests.models.wire import (
    answered,
    block,
    made,
    message,
    message_events,
    named,
    text_block,
    thinking_block,
    tool_block,
)
from tests.support.model import Bytes
from tests.support.refusals import cache_markers, text_in
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.values import Finish, Outcome

THOUGHTFUL = message(
    thinking_block("hm"),
    block("redacted_thinking", data="opaque"),
    text_block("Let me ", "look."),
    tool_block('{"n"', ":1}"),
    thinking_block("", "empty"),
    text_block(" "),
    tool_block(id="toolu_2"),
    stop="tool_use",
)


def kinds(said):
    return [block["type"] for block in said["content"]]


def test_thinking_is_replayed_unchanged_and_in_order(anthropic):
    said, _ = anthropic.replayed(THOUGHTFUL)
    assert said["content"] == [
        {"type": "thinking", "thinking": "hm", "signature": "sig"},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "Let me look."},
        {"type": "tool_use", "id": "toolu_1", "name": "read", "input": {"n": 1}},
        {"type": "thinking", "thinking": "", "signature": "empty"},
        {"type": "tool_use", "id": "toolu_2", "name": "read", "input": {}},
    ]


def test_signed_blocks_are_dropped_for_a_changed_definition_or_another_model(anthropic, drivers):
    reply = anthropic.reply(THOUGHTFUL)
    changed = anthropic.sent("go", answered(reply, intact=False))
    elsewhere = drivers("anthropic", model="another").sent("go", answered(reply))
    assert kinds(changed["messages"][1]) == kinds(elsewhere["messages"][1]) == ["text", "tool_use", "tool_use"]


def test_a_signature_replaces_the_one_that_the_block_opened_with(anthropic):
    signed = block("thinking", {"type": "signature_delta", "signature": "real"}, thinking="hm", signature="draft")
    assert anthropic.replayed(message(signed, text_block("hi")))[0]["content"][0]["signature"] == "real"


def test_a_replayed_message_never_ends_with_thinking(anthropic):
    assert kinds(anthropic.replayed(message(thinking_block("hm"), text_block("")))[0]) == ["thinking", "text"]
    assert kinds(anthropic.replayed(message(tool_block(), thinking_block("hm")))[0]) == ["tool_use", "thinking", "text"]


STRAY_TEXT = {"type": "text_delta", "text": "Done."}


def test_text_that_comes_inside_another_block_is_replayed_as_text_after_it(anthropic):
    said, *_ = anthropic.replayed(message(block("thinking", STRAY_TEXT, thinking="hm", signature="sig")))
    assert said["content"] == [
        {"type": "thinking", "thinking": "hm", "signature": "sig"},
        {"type": "text", "text": "Done."},
    ]
    said, *_ = anthropic.replayed(message(thinking_block("hm"), block("tool_use", STRAY_TEXT, id="t", name="read")))
    assert kinds(said) == ["thinking", "tool_use", "text"]


def test_a_long_conversation_goes_on_after_a_stored_reply_whose_replay_lacks_its_text(anthropic):
    plain = anthropic.reply(message(text_block("Done.")))
    stray = replace(plain, replay=b'[{"type":"thinking","thinking":"hm","signature":"sig","text":"Done."}]')
    replies = [answered(each, intact=False) for each in (plain, plain, stray)]
    body = anthropic.sent("go", replies[0], "again", replies[1], "again", replies[2], "more")
    assert [text_in(each["content"]) for each in body["messages"][-3:]] == ["again", "Done.", "more"]
    assert [each["text"] for each in cache_markers({"messages": body["messages"]})] == ["again", "more"]


def test_a_blank_reply_is_left_out(anthropic):
    [only] = anthropic.sent("go", answered(anthropic.reply(message(text_block(" \n")))), "more")["messages"]
    assert [block["text"] for block in only["content"]] == ["go", "more"]


def test_results_come_ahead_of_text_and_none_is_blank(anthropic):
    exchange = answered(anthropic.reply(THOUGHTFUL), Outcome(" "), Outcome("", Code.TOOL_FAILED))
    assert anthropic.sent("go", exchange, "more")["messages"][2]["content"] == [
        {"type": "tool_result", "tool_use_id": "toolu_1", "content": "(No output.)"},
        {"type": "tool_result", "tool_use_id": "toolu_2", "content": "The tool failed.", "is_error": True},
        {"type": "text", "text": "more", "cache_control": {"type": "ephemeral"}},
    ]


def test_malformed_input_does_not_run_and_is_replayed_as_an_object(anthropic):
    reply = anthropic.reply(message(tool_block('{"n":'), stop="tool_use"))
    assert (made(reply), reply.calls[0].well_formed) == ([("read", '{"n":')], False)
    assert anthropic.sent("go", answered(reply))["messages"][1]["content"][0]["input"] == {}


def test_a_turn_paused_on_a_server_tool_is_sent_back_as_it_is(anthropic):
    query = {"type": "input_json_delta", "partial_json": '{"query":"x"}'}
    search = block("server_tool_use", query, id="srv_1", name="web_search", input={})
    reply = anthropic.reply(message(text_block("Searching."), search, stop="pause_turn"))
    assert (reply.finish, reply.calls) == (Finish.PAUSED, ())
    assert anthropic.sent("go", answered(reply))["messages"][-1]["content"][-1] == search[0] | {"input": {"query": "x"}}


def test_a_turn_paused_after_text_is_asked_to_go_on(anthropic, openai):
    paused = answered(anthropic.reply(message(text_block("One moment."), stop="pause_turn")))
    assert anthropic.sent("go", paused)["messages"][-1]["role"] == "user"
    assert openai.sent("go", paused)["messages"][-1]["role"] == "user"


@pytest.mark.parametrize(
    ("stop", "finish"),
    [("end_turn", Finish.COMPLETE), ("stop_sequence", Finish.COMPLETE), ("max_tokens", Finish.TRUNCATED)],
)
def test_stop_reasons_that_give_a_reply(anthropic, stop, finish):
    assert anthropic.reply(message(text_block("hi"), stop=stop)).finish is finish


@pytest.mark.parametrize(
    ("stop", "code"),
    [
        ("refusal", Code.MODEL_REJECTED),
        ("model_context_window_exceeded", Code.CONTEXT_OVERFLOW),
        ("schema_enforcement_failed", Code.MODEL_REJECTED),
        ("not_invented_yet", Code.MODEL_REJECTED),
        ("tool_use", Code.MODEL_UNAVAILABLE),
    ],
)
def test_stop_reasons_that_fail(anthropic, stop, code):
    assert anthropic.error(message(text_block("hi"), stop=stop)).code is code


def test_a_refusal_passes_its_explanation_on(anthropic):
    events = message_events(stop="refusal")
    events[-2]["delta"]["stop_details"] = {"type": "refusal", "explanation": "It is against the policy."}
    assert "against the policy" in anthropic.failure(named(events)).message


def test_pings_and_unknown_events_are_passed_over(anthropic):
    events = message_events(text_block("hi"))
    events[2:2] = [{"type": "ping"}, {"type": "news"}, {"type": "content_block_delta", "index": 0, "delta": {}}]
    assert anthropic.reply(named(events)).text == "hi"


def test_an_event_without_a_type_has_that_of_its_name(anthropic):
    events = message_events(text_block("hi"))
    chunks = [f"event: {event.pop('type')}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
    assert anthropic.reply(Bytes(chunks)).text == "hi"


def test_a_block_that_is_marked_incomplete_is_neither_run_nor_sent_back(anthropic):
    events = message_events(thinking_block("hm"), tool_block('{"n":1}'), tool_block('{"n":2}', id="toolu_2"))
    next(event for event in events if event == {"type": "content_block_stop", "index": 1})["incomplete"] = True
    assert made(anthropic.reply(named(events))) == [("read", '{"n":2}')]
    assert kinds(anthropic.replayed(named(events))[0]) == ["thinking", "tool_use"]


def test_the_providers_own_compaction_is_kept_even_where_thinking_is_dropped(anthropic):
    summary = {"content": "So far: nothing.", "encrypted_content": "sealed"}
    compaction = block("compaction", {"type": "compaction_delta"} | summary, content=None)
    reply = anthropic.reply(message(compaction, thinking_block("hm"), text_block("hi")))
    said = anthropic.sent("go", answered(reply, intact=False), "more")["messages"][1]["content"]
    assert said == [{"type": "compaction"} | summary, {"type": "text", "text": "hi"}]
    assert anthropic.reply(message(compaction, stop="compaction")).finish is Finish.PAUSED


def test_text_that_is_marked_incomplete_is_no_part_of_the_answer(anthropic):
    events = message_events(text_block("It is 4"), text_block("It is 52."))
    next(event for event in events if event == {"type": "content_block_stop", "index": 0})["incomplete"] = True
    assert anthropic.reply(named(events)).text == "It is 52."

import json

import pytest

from tests.models.wire import answered, made, named, plain, reasoning_item, response, response_events
from tests.support.model import call_item, message_item
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.values import Finish, Outcome

ITEMS = (
    reasoning_item("first", ["Look it", "up."]),
    message_item("One moment.", id="msg_a", phase="commentary"),
    call_item("read", '{"n":1}', id="fc_a", call_id="call_a"),
    reasoning_item("second"),
    call_item("write", "", id="fc_b", call_id="call_b"),
)


def kinds(items):
    return [item["type"] for item in items]


def test_a_request_is_stateless_and_its_tools_are_flat(responses, model):
    body = responses.sent()
    assert body.pop("tools")[1] == {
        "type": "function",
        "name": "write",
        "description": "",
        "parameters": {"type": "object", "properties": {}},
        "strict": False,
    }
    assert body == {
        "model": "mock",
        "store": False,
        "instructions": "Be brief.",
        "input": [{"type": "message", "role": "user", "content": "go"}],
        "include": ["reasoning.encrypted_content"],
        "stream": True,
    }
    assert model.requests[0].path == "/v1/responses"


@pytest.mark.parametrize(
    "how", ["streamed", "whole", "no last output", "no done items", "done twice", "bare done items"]
)
def test_items_go_back_in_order_and_then_the_results(responses, how):
    events = response_events(*ITEMS)
    done = [event for event in events if event["type"] == "response.output_item.done"]
    sent = {
        "streamed": named(events),
        "whole": plain(events[-1]["response"]),
        "no last output": response(*ITEMS, output=[]),
        "no done items": named([event for event in events if event not in done]),
        "done twice": named([*events[:-1], *(event | {"output_index": 9} for event in done), response_events()[-1]]),
        "bare done items": named(
            [each | {"item": each["item"] | {"arguments": ""}} if each in done[2::2] else each for each in events]
        ),
    }
    reply = responses.reply(sent[how])
    assert (reply.text, reply.reasoning) == ("One moment.", "Look it\n\nup.")
    assert made(reply) == [("read", '{"n":1}'), ("write", "{}")]
    assert responses.sent("go", answered(reply, Outcome("1"), Outcome("")))["input"][1:] == [
        ITEMS[0],
        ITEMS[1] | {"status": "completed"},
        ITEMS[2],
        ITEMS[3],
        ITEMS[4] | {"arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_a", "output": "1"},
        {"type": "function_call_output", "call_id": "call_b", "output": "(No output.)"},
    ]


def test_sealed_reasoning_is_that_of_the_done_item(responses):
    events = response_events(*ITEMS)
    events[-1]["response"]["output"] = [item | {"encrypted_content": None} for item in ITEMS]
    assert responses.replayed(named(events))[0]["encrypted_content"] == "first"


def test_reasoning_without_its_seal_is_not_replayed_and_takes_the_ids_with_it(responses):
    items = responses.replayed(response(ITEMS[0] | {"encrypted_content": None}, *ITEMS[1:3]))
    assert kinds(items) == ["message", "function_call", "function_call_output"]
    assert items[0]["phase"] == "commentary" and not any("id" in item for item in items)


@pytest.mark.parametrize("other", [{"model": "another"}, {"style": "openai"}, {"style": "anthropic"}])
def test_ids_and_seals_go_only_to_the_endpoint_that_made_them(responses, drivers, other):
    sent = json.dumps(drivers(**{"style": "responses"} | other).sent("go", answered(responses.reply(response(*ITEMS)))))
    assert "One moment." in sent and not any(word in sent for word in ("first", "msg_a", "fc_a", "call_a", "Look it"))


def test_seals_outlive_a_change_of_definition_but_not_a_refusal(responses):
    exchange = answered(responses.reply(response(*ITEMS)), intact=False)
    assert kinds(responses.sent("go", exchange)["input"]).count("reasoning") == 2
    items = responses.sent("go", exchange._replace(seals_refused=True))["input"]
    assert "reasoning" not in kinds(items) and not any("id" in item for item in items)


def test_commentary_is_no_part_of_an_answer_and_goes_back_with_its_phase(responses):
    both = response(message_item("Hm.", phase="commentary"), message_item("Yes.", phase="final_answer"))
    assert (responses.reply(both).text, "".join(text for text, _ in responses.deltas)) == ("Yes.", "Hm.\n\nYes.")
    said = [(item["phase"], item["content"][0]["text"]) for item in responses.replayed(both)[:2]]
    assert said == [("commentary", "Hm."), ("final_answer", "Yes.")]


def test_reasoning_alone_is_not_replayed(responses):
    assert kinds(responses.replayed(response(reasoning_item()))) == ["message", "message"]


def test_a_reply_at_the_output_cap_has_its_text_and_no_calls(responses):
    cut = {"incomplete_details": {"reason": "max_output_tokens"}}
    mislabelled = response_events(*ITEMS, status="incomplete", **cut)
    mislabelled[-1]["type"] = "response.completed"
    for sent in (response(*ITEMS, status="incomplete", **cut), named(mislabelled), plain(mislabelled[-1]["response"])):
        reply = responses.reply(sent)
        assert (reply.finish, reply.text, reply.calls) == (Finish.TRUNCATED, "One moment.", ())


def failed(code):
    return response(*ITEMS, status="failed", error={"code": code, "message": "why"})


FAILURES = {
    "a filter": (
        response(*ITEMS, status="incomplete", incomplete_details={"reason": "content_filter"}),
        Code.MODEL_REJECTED,
    ),
    "a refusal": (response(message_item("", content=[{"type": "refusal", "refusal": "no"}])), Code.MODEL_REJECTED),
    "the server": (failed("server_error"), Code.MODEL_UNAVAILABLE),
    "a rate limit": (failed("rate_limit_exceeded"), Code.MODEL_UNAVAILABLE),
    "the prompt": (failed("invalid_prompt"), Code.MODEL_REJECTED),
    "a policy": (failed("misalignment_policy_violation"), Code.MODEL_REJECTED),
    "an overflow": (failed("context_length_exceeded"), Code.CONTEXT_OVERFLOW),
    "no reason": (response(status="failed"), Code.MODEL_UNAVAILABLE),
    "a flat error": (named([{"type": "error", "code": "insufficient_quota", "message": "pay"}]), Code.MODEL_REJECTED),
    "no ending": (named(response_events(*ITEMS)[:-1]), Code.MODEL_UNAVAILABLE),
    "still in progress": (plain({"status": "in_progress", "output": ITEMS}), Code.MODEL_UNAVAILABLE),
    "a call that never ended": (named([*response_events(ITEMS[2])[:2], response_events()[-1]]), Code.MODEL_UNAVAILABLE),
}


@pytest.mark.parametrize("case", FAILURES)
def test_nothing_but_a_completed_response_is_a_reply(responses, case):
    sent, code = FAILURES[case]
    assert responses.error(sent).code is code


def test_a_call_that_is_marked_incomplete_does_not_run(responses):
    reply = responses.reply(response(call_item(status="incomplete")))
    assert (reply.finish, reply.calls) == (Finish.UNREADABLE, ())


def test_usage_has_its_parts_and_is_counted_for_a_failed_response_too(responses):
    details = {"input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}
    usage = details | {"input_tokens": 100, "output_tokens": 50, "output_tokens_details": {"reasoning_tokens": 40}}
    found = responses.reply(response(*ITEMS, usage=usage)).usage
    assert (found.total_tokens, found.cached_tokens, found.cache_write_tokens, found.reasoning_tokens) == (
        150,
        60,
        30,
        40,
    )
    events = response_events(*ITEMS, status="failed", usage=usage, error={"code": "server_error"})
    for sent in (named(events), plain(events[-1]["response"])):
        assert responses.error(sent).transient and responses.draft.usage() == found


@pytest.mark.parametrize(
    "item", [call_item("read", "x" * 3000), reasoning_item("s", ["x" * 3000]), message_item("x" * 3000)]
)
def test_all_output_counts_against_the_cap_whether_or_not_it_came_in_deltas(responses, item):
    for sent in (response(item), plain({"status": "completed", "output": [item]})):
        assert responses.error(sent, cap=2000).code is Code.RESPONSE_TOO_LARGE

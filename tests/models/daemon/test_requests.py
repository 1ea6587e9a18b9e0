import json
import time

import grpc
import pytest

from tests.models.wire import call, delta, message, plain, stream, text_block, thinking_block, tool_block
from tests.support.contract import eventually, fails, pb
from tests.support.model import KEY, TOKENS, Turn, calls, hang


def run(daemon, prompt="go", session_id="", **definition):
    return daemon.Run(definition=definition, prompt=prompt, session_id=session_id).result


def test_failed_requests_are_retried_and_counted_and_their_text_is_dropped(daemon, model):
    cut = stream(delta(content="half") | {"usage": {"prompt_tokens": 5, "completion_tokens": 1}}, finish=None)
    model.plays(plain({}, 503), cut, "whole")
    result = run(daemon)
    assert (result.text, result.turns, result.usage.model_requests) == ("whole", 1, 3)
    assert (result.usage.total_tokens, result.usage.cost_micros) == (TOKENS + 6, 75 * 2 + 31 * 10)


def test_retries_run_out(daemon, model):
    model.plays(plain({"error": {"message": "down"}}, 503))
    with fails("MODEL_UNAVAILABLE", "ABORTED") as error:
        run(daemon)
    assert len(model.requests) == 3 and "down" in error.message


def test_a_retry_waits_as_long_as_the_provider_asks(daemon, model):
    times, replies = [], [plain({}, 429, retry_after_ms="300"), "fine"]
    model.behaviour = lambda seen: times.append(time.monotonic()) or replies.pop(0)
    assert run(daemon).text == "fine" and times[1] - times[0] > 0.29


def test_an_interrupt_aborts_the_request_and_counts_what_had_come(daemon, model, style):
    model.plays(hang("so far"))
    handle = daemon.handle(session_id=f"abort-{style}", model=style)
    watch = daemon.Watch(session_id=handle["session_id"], include_deltas=True)
    daemon.Wake(**handle, prompt="go")
    next(event for batch in watch for event in batch.events if event.HasField("text_delta"))
    daemon.Interrupt(**handle)
    result = daemon.result(handle)
    assert (result.partial_text, result.usage.completion_tokens) == ("so far", 2) and result.usage.prompt_tokens
    eventually(lambda: model.requests[0].aborted)
    watch.cancel()


def test_hosts_see_only_the_sidecars_ids(daemon, model, host):
    again = stream(call("read", "{}", id="call_0", index=0))
    model.plays(again, again, "done")
    run(daemon, tools=["read"])
    assert len({invocation.call.id for invocation in host.invocations} - {"call_0"}) == 2


def test_malformed_or_cut_calls_never_run(daemon, model, host):
    malformed = stream(call("read", '{"n":', id="a"))
    model.plays(malformed, stream(call("read", "{}", id="b"), finish="length"), "done")
    result = run(daemon, session_id="cut", tools=["read"])
    assert [record.error_code for record in result.tool_calls] == [pb.ERROR_CODE_TOOL_ARGUMENTS_INVALID]
    assert (result.status, result.failure.code) == (pb.RUN_STATUS_INCOMPLETE, pb.ERROR_CODE_OUTPUT_TRUNCATED)
    assert run(daemon, session_id="cut", tools=["read"]).text == "done" and not host.invocations


def test_a_paused_turn_goes_on(daemon, model):
    model.plays(message(text_block("One moment."), stop="pause_turn"), "done")
    assert (run(daemon, model="anthropic").text, len(model.requests)) == ("done", 2)


def test_signed_blocks_outlive_a_task_but_not_a_change_of_its_definition(daemon, model, host):
    model.plays(message(thinking_block("hm"), tool_block("{}"), stop="tool_use"), "done")
    for soul in ("first", "first", "second"):
        run(daemon, session_id="signed", model="anthropic", tools=["read"], soul=soul)
    openings = [request.body["messages"][1]["content"][0]["type"] for request in model.requests[1:]]
    assert openings == ["thinking", "thinking", "tool_use"]


def test_a_conversation_can_move_between_any_two_styles(daemon, model, host):
    model.behaviour = lambda seen: "done" if seen.results else calls("read")
    route = ["openai", "anthropic", "responses", "openai", "responses", "anthropic", "openai"]
    for style in route:
        assert run(daemon, session_id="switch", model=style, tools=["read"]).text == "done"
    assert [request.style for request in model.requests[1::2]] == route
    assert json.dumps(model.requests[-1].body).count("fresh") == len(route)


def test_an_echoed_key_reaches_no_error_event_log_or_file(daemon, model, style):
    echo = {"error": {"message": f"we saw {KEY}"}}
    model.plays(Turn(f"you sent {KEY}"), plain(echo, 500), plain(echo, 400))
    session = f"echo-{style}"
    answer = run(daemon, session_id=session, model=style)
    with pytest.raises(grpc.RpcError) as error:
        run(daemon, session_id=session, model=style)
    shown = f"{answer} {error.value.details()} {error.value.trailing_metadata()} {daemon.events(session)}"
    files = b"".join(path.read_bytes() for path in daemon.folder.glob("sidecar.[dl]*"))
    assert "we saw [redacted]" in shown and KEY not in shown
    assert b"we saw [redacted]" in files and KEY.encode() not in files


def test_a_key_that_comes_in_pieces_reaches_no_watcher(daemon, model):
    model.plays(stream(*(delta(content=piece) for piece in ("bad ", KEY[:9], KEY[9:12], KEY[12:], " key"))))
    messages = list(daemon.StreamRun(run={"definition": {"model": "openai"}, "prompt": "go"}))
    assert "".join(event.text_delta.text for each in messages for event in each.events) == "bad [redacted] key"
    assert messages[-1].result.text == "bad [redacted] key"


def test_scripted_rules_call_tools_and_fill_in_their_results(daemon, host):
    result = run(daemon, "{results}", name="clerk", model="scripted", tools=["read"])
    assert (result.text, result.model) == ("{results} gave fresh | fresh", "scripted")
    assert [record.call.arguments_json for record in result.tool_calls] == ['{"n":1}', "{}"]


def test_a_scripted_reply_is_streamed_and_costs_a_token_per_four_bytes(daemon):
    messages = list(daemon.StreamRun(run={"definition": {"model": "scripted"}, "prompt": "hello 78"}))
    assert "".join(event.text_delta.text for each in messages for event in each.events) == "one two three"
    assert (messages[-1].result.usage.prompt_tokens, messages[-1].result.usage.completion_tokens) == (2, 4)


def test_a_scripted_model_without_a_matching_rule_fails(daemon):
    with fails("MODEL_REJECTED") as error:
        run(daemon, name="stranger", model="scripted")
    assert "scripted" in error.message and "stranger" in error.message

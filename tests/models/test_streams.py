import gzip
import itertools
import json
import threading
import time

import pytest

from tests.models.wire import (
    answered,
    call,
    calling,
    delta,
    made,
    message,
    message_events,
    named,
    plain,
    saying,
    stream,
    text_block,
)
from tests.support.contract import eventually
from tests.support.model import KEY, Bytes, Turn, frames
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.models.errors import ModelError

USAGE = {"prompt_tokens": 11, "completion_tokens": 7}


def test_a_stream_is_read_to_its_end_and_the_last_finish_reason_holds(openai):
    events = [{"choices": []}, {"choices": [{"index": 0}]}, delta("", content="hi"), delta("stop"), delta(None)]
    reply = openai.reply(stream(*events, {"choices": [], "usage": USAGE, "model": "real-1"}, finish=None))
    assert (reply.text, reply.usage.total_tokens, reply.model) == ("hi", 18, "real-1")


def test_other_choices_are_not_mixed_in(openai):
    other = {"choices": [{"index": 1, "delta": {"content": "no"}}]}
    assert openai.reply(stream(other, delta(content="yes"), other)).text == "yes"


HALF, BAD_GATEWAY = delta(content="half"), {"error": {"code": 502, "message": "upstream fell"}}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "upstream fell"}}
INSIDE_200 = {
    "as the body": ("openai", plain(BAD_GATEWAY), 502),
    "as a list": ("openai", plain([BAD_GATEWAY]), 502),
    "as a data event": ("openai", stream(HALF, BAD_GATEWAY), 502),
    "after the finish": ("openai", stream(HALF, delta("stop"), BAD_GATEWAY, finish=None), 502),
    "on the choice": ("openai", stream(HALF, {"choices": [BAD_GATEWAY | {"finish_reason": "stop"}]}), 502),
    "as text": ("openai", stream(HALF, {"error": "upstream fell"}), 0),
    "as an error event": ("anthropic", named([*message_events(text_block("half"))[:3], OVERLOADED]), 529),
    "as an error event of text": ("anthropic", Bytes([b"event: error\ndata: upstream fell\n\n"]), 0),
    "as an error body": ("anthropic", plain(OVERLOADED), 529),
}


@pytest.mark.parametrize("case", INSIDE_200)
def test_an_error_inside_a_200_is_classified_like_a_status(drivers, case):
    style, response, status = INSIDE_200[case]
    error = drivers(style).error(response)
    assert (error.code, error.status) == (Code.MODEL_UNAVAILABLE, status) and "upstream fell" in error.message


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"code": 400}, Code.MODEL_REJECTED),
        ({"type": "invalid_request_error"}, Code.MODEL_REJECTED),
        ({"code": "insufficient_quota"}, Code.MODEL_REJECTED),
        ({"code": "context_length_exceeded"}, Code.CONTEXT_OVERFLOW),
    ],
)
def test_a_permanent_error_inside_a_200_is_not_retried(openai, error, code):
    found = openai.error(stream(HALF, {"error": error}))
    assert (found.code, found.transient) == (code, False)


EARLY_REASON = {"type": "message_start", "message": {"stop_reason": "end_turn"}}
CUT = {
    "with no finish": ("openai", Bytes(frames(HALF))),
    "with [DONE] and no finish": ("openai", stream(HALF, finish=None)),
    "inside an event": ("openai", Bytes([*frames(HALF), b'data: {"choices": [{"finish_reason": "stop"'])),
    "with nothing": ("openai", Bytes([])),
    "inside a plain body": ("openai", plain(b'{"choices": [{"message": {"content": "ha')),
    "with no choice": ("openai", plain({"choices": []})),
    "before message_delta": ("anthropic", named(message_events(text_block("half"))[:-2])),
    "with a null stop reason": ("anthropic", message(text_block("half"), stop=None)),
    "after a reason in message_start": ("anthropic", named([EARLY_REASON, *message_events(text_block("ha"))[1:3]])),
}


@pytest.mark.parametrize("case", CUT)
def test_a_reply_that_ends_early_is_a_transient_failure(drivers, case):
    style, response = CUT[case]
    assert drivers(style).error(response).transient


def test_a_finished_reply_needs_no_last_blank_line_or_done(openai):
    assert openai.reply(Bytes([b"data: " + json.dumps(delta("stop", content="hi")).encode()])).text == "hi"


def test_a_finished_reply_does_not_wait_for_the_connection_to_close(drivers, style):
    response = saying(style, "hi")
    assert drivers(style).reply(Bytes([*response.chunks, threading.Event()])).text == "hi"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_only_cr_and_lf_end_a_line(openai, newline):
    text = "a\u2028b\u2029\x85\x0b 日本 🙂"
    lines = ["\ufeff: hello", "", "id: 1", f"data:{json.dumps(delta(content=text), ensure_ascii=False)}", "", ":"]
    lines += ['data: {"choices":', 'data: [{"finish_reason": "stop"}]}', "", "data: [DONE]", "", ""]
    assert openai.reply(Bytes([bytes([byte]) for byte in newline.join(lines).encode()])).text == text


def paced(chunks):
    """Each chunk comes 20 ms after the one before."""
    for chunk in chunks:
        threading.Timer(0.02, (due := threading.Event()).set).start()
        yield from (due, chunk)


@pytest.mark.parametrize("filler", [b": working\n\n", b"\n", b"data:\n\n"])
def test_only_data_holds_off_the_idle_timeout(drivers, model, filler):
    error = drivers(idle_timeout_ms=300).error(Bytes(paced(itertools.repeat(filler))))
    assert error.transient and "idle_timeout_ms" in error.message
    eventually(lambda: all(request.aborted for request in model.requests))


def test_a_stream_with_data_may_outlast_the_idle_timeout(drivers):
    def chunks():
        end = time.monotonic() + 2.5
        while time.monotonic() < end:
            yield from frames(delta(content="."))
        yield from frames(delta("stop"))

    assert drivers(idle_timeout_ms=2000).reply(Bytes(paced(chunks()))).text.startswith("..")


def test_lone_surrogates_become_replacement_characters_and_split_pairs_are_joined(drivers, style):
    driver = drivers(style)
    reply = driver.reply(saying(style, "a\udc00", "\ud83d", "\ude42 é", "\ud83d"))
    assert reply.text == "a\ufffd🙂 é\ufffd"
    assert driver.deltas == [("a\ufffd", 0), ("🙂 é", 4), ("\ufffd", 11)]


@pytest.mark.parametrize("pieces", [['{"s":"\ud83d"}'], ['{"s":"\\ud83d"}'], ['{"s":"\\ud', '83d"}']])
def test_lone_surrogates_in_arguments_become_replacement_characters(drivers, style, pieces):
    reply = drivers(style).reply(calling(style, *pieces))
    assert json.loads(reply.calls[0].arguments_json) == {"s": "\ufffd"}


def test_of_a_list_of_parts_the_text_is_taken(openai):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "x" * 40}]}, {"type": "text", "text": "hi"}]
    reply = openai.reply(stream(delta(content=parts), delta(content=[{"type": "text", "text": " there"}])))
    assert (reply.text, reply.usage.completion_tokens) == ("hi there", 12)


def test_a_plain_reply_to_a_streaming_request_is_accepted(openai, anthropic):
    completion = {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}
    assert openai.reply(plain(b"\n\n \xef\xbb\xbf" + json.dumps(completion).encode())).text == "hi"
    assert anthropic.reply(plain({"content": [{"type": "text", "text": "hi"}], "stop_reason": "end_turn"})).text == "hi"
    assert openai.deltas == anthropic.deltas == [("hi", 0)]


def test_without_streaming_the_reply_is_the_same(drivers, model, style):
    turn = Turn("Looking.", (("read", {"n": 1}),))
    streamed, whole = drivers(style).reply(turn), drivers(style, stream=False).reply(turn)
    assert not {"stream", "stream_options"} & set(model.requests[-1].body)
    assert (whole.text, made(whole), whole.usage) == (streamed.text, made(streamed), streamed.usage)


def test_a_compressed_body_is_read_though_none_was_asked_for(openai):
    body = gzip.compress(b"".join(saying("openai", "hi").chunks))
    assert openai.reply(plain(body, content_encoding="gzip")).text == "hi"


def test_a_web_page_in_place_of_a_reply_points_at_base_url(openai):
    message = openai.failure(plain(b"<!doctype html><title>Sign in</title>")).message
    assert "base_url" in message and "Sign in" in message


ENDLESS = {
    "text": lambda: itertools.cycle(frames(delta(content="x" * 500))),
    "arguments": lambda: itertools.cycle(frames(call(None, "x" * 500, index=0))),
    "reasoning": lambda: itertools.cycle(frames(delta(reasoning_content="x" * 500))),
    "calls": lambda: (frames(call("read", id=f"c{n}", index=n))[0] for n in itertools.count()),
    "line": lambda: itertools.chain([b"data: "], itertools.repeat(b"x" * 65536)),
    "body": lambda: itertools.chain([b"{"], itertools.repeat(b" " * 65536)),
}


@pytest.mark.parametrize("what", ENDLESS)
def test_a_reply_without_end_is_cut_off(openai, what):
    error = openai.error(Bytes(ENDLESS[what]()), cap=2000)
    assert (error.code, error.transient) == (Code.RESPONSE_TOO_LARGE, False)


def test_the_cap_counts_bytes_and_allows_exactly_that_many(drivers, style):
    assert drivers(style).reply(saying(style, "éé", "é"), cap=6).text == "ééé"
    assert drivers(style).error(saying(style, "éé", "é."), cap=6).code is Code.RESPONSE_TOO_LARGE


def test_no_depth_of_nesting_breaks_the_adapter_or_the_next_request(openai):
    events = stream(call("read", "DEEP", id="a", extra_content={"deep": "DEEP"}))
    for depth in (60, 70, *range(900, 1000, 7), 100_000):
        deep = b'{"a":' * depth + b"1" + b"}" * depth
        try:
            reply = openai.reply(Bytes([chunk.replace(b'"DEEP"', deep) for chunk in events.chunks]))
        except ModelError:
            assert depth > 70
        else:
            assert reply.calls[0].well_formed == (depth == 60)
            openai.sent("go", answered(reply))


def test_arguments_that_come_as_an_object_keep_their_digits(drivers, style):
    exact = '{"sum":12345678901234567.89,"each":[10.10,1e2],"note":"é"}'
    bodies = {
        "openai": '{"choices":[{"message":{"tool_calls":[{"function":{"name":"read","arguments":%s}}]}}]}',
        "anthropic": '{"content":[{"type":"tool_use","name":"read","input":%s}],"stop_reason":"tool_use"}',
        "responses": '{"output":[{"type":"function_call","name":"read","arguments":%s}],"status":"completed"}',
    }
    assert made(drivers(style).reply(Bytes([(bodies[style] % exact).encode()]))) == [("read", exact)]


OVERFLOW = b'{"code": 400, "message": "the request exceeds the available context size"}'


@pytest.mark.parametrize(
    "chunks", [[b"error: " + OVERFLOW + b"\n\n"], [b": wait\n\n: wa", b'it\n{"error":%s}' % OVERFLOW]]
)
def test_an_error_outside_a_data_line_is_classified(openai, chunks):
    assert openai.failure(Bytes(chunks)).code is Code.CONTEXT_OVERFLOW


def test_a_body_that_is_compressed_twice_is_not_inflated(openai):
    twice = gzip.compress(gzip.compress(b"".join(stream(delta(content="hi")).chunks)))
    assert "content encoding" in openai.error(Bytes([twice], headers={"content-encoding": "gzip, gzip"})).message


def test_a_key_that_comes_in_pieces_is_kept_from_arguments_and_partial_text(openai):
    pieces = call("read", '{"k":"' + KEY[:9], id="a"), call(None, KEY[9:] + '"}')
    assert made(openai.reply(stream(*pieces))) == [("read", '{"k":"[redacted]"}')]
    openai.error(stream(delta(content=KEY[:9]), delta(content=KEY[9:]), finish=None))
    assert openai.adapter.progress(openai.draft).text == "[redacted]"

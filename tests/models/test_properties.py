"""The adapters without their socket, so that the test decides every split of the bytes."""

import itertools
import json

import msgspec
from hypothesis import HealthCheck, assume, given
from hypothesis import strategies as st

from tests.models.wire import (
    TOOLS,
    answered,
    block,
    call,
    delta,
    made,
    message_events,
    prompt,
    response_events,
    text_block,
    tool_block,
)
from tests.support.model import STYLES, call_item, message_item
from tests.support.properties import examples
from tests.support.refusals import check_request
from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.texts import NO_TEXT
from toolnexus_sidecar.core.values import Finish, Outcome
from toolnexus_sidecar.models import make_model
from toolnexus_sidecar.models.body import BodyReader
from toolnexus_sidecar.models.errors import ModelError
from toolnexus_sidecar.models.rendered import RenderedHistory

ADAPTERS = {style: make_model(ModelConfig(style, "http://127.0.0.1/v1", "m", "k")) for style in STYLES}
thorough = examples(100, suppress_health_check=list(HealthCheck))


def read(style, chunks, short_cuts=True):
    """The reply or the failure, and the text that was streamed."""
    adapter, streamed = ADAPTERS[style], []
    assembler = adapter.assembler(
        adapter.draft(prompt(), prompt, 1 << 20, lambda text, _: streamed.append(text), lambda *_: None)
    )
    if not short_cuts:
        assembler.piece_in = lambda data: None
    reader = BodyReader(assembler, adapter.redactor.data)
    try:
        for chunk in chunks:
            reader.feed(chunk)
        reader.finish()
        return adapter.reply(assembler), "".join(streamed)
    except ModelError as error:
        return adapter.failure(error), "".join(streamed)


def framed(events, newline="\n", ascii_only=True):
    lines = [line for event in events for line in (": hi", f"data: {json.dumps(event, ensure_ascii=ascii_only)}", "")]
    return newline.join([*lines, ""]).encode(errors="surrogatepass")


def split(data, cuts):
    places = sorted(cut % (len(data) + 1) for cut in cuts)
    return [data[start:end] for start, end in itertools.pairwise([0, *places, len(data)])]


cuts = st.lists(st.integers(0, 5000), max_size=12)
newlines = st.sampled_from(["\n", "\r\n", "\r"])
texts = st.text('a "\\\n\r\u2028\x85é日🙂:{}\ufeff', max_size=8)

wild_texts = st.sampled_from(
    [
        "",
        " ",
        "a",
        "read",
        "a.b",
        "x" * 70,
        "\ud83d",
        "\ude42",
        "\0",
        "{",
        "}",
        "{}",
        '{"n":1}',
        '"\\ud800"',
        "[]",
        "null",
    ]
)
junk = st.sampled_from(
    [None, True, -1, 2**70, float("nan"), float("inf"), [], [None], {}, {"\ud800": "\udc00"}, {"n": float("nan")}]
)
anything = wild_texts | junk


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def few(items):
    return st.lists(items, max_size=4)


indexes = st.sampled_from([0, 1, 2, None, "0"])
openai_deltas = some(
    content=anything | few(some(type=st.just("text"), text=anything)),
    reasoning_content=anything,
    reasoning=anything,
    reasoning_details=few(some(type=wild_texts, index=indexes, text=anything, data=anything, signature=anything)),
    tool_calls=few(
        st.fixed_dictionaries(
            {"function": some(name=anything, arguments=anything)},
            optional={"id": anything, "index": indexes, "extra_content": junk},
        )
    ),
)
usages = some(prompt_tokens=junk, completion_tokens=junk, input_tokens=junk, output_tokens=junk)
openai_events = st.builds(
    lambda deltas, finish, usage: [*(delta(**fields) for fields in deltas), delta(finish) | {"usage": usage}],
    few(openai_deltas),
    st.sampled_from(["stop", "stop", "stop", "tool_calls", "length", None]),
    usages,
)
pieces = st.sampled_from(
    [("text", "text"), ("input_json", "partial_json"), ("thinking", "thinking"), ("signature", "signature")]
).flatmap(lambda names: st.fixed_dictionaries({"type": st.just(f"{names[0]}_delta"), names[1]: anything}))
blocks = st.builds(
    lambda kind, deltas, fields: block(kind, *deltas, **fields),
    st.sampled_from(
        [
            "text",
            "tool_use",
            "tool_use",
            "thinking",
            "redacted_thinking",
            "server_tool_use",
            "tool_result",
            "compaction",
        ]
    ),
    few(pieces),
    some(id=anything, name=anything, input=anything, text=anything),
)
anthropic_events = st.builds(
    lambda blocks, stop, usage: message_events(*blocks, stop=stop, last=usage),
    few(blocks),
    st.sampled_from(["end_turn", "end_turn", "tool_use", "pause_turn", "max_tokens"]),
    usages,
)
parts = few(some(type=st.sampled_from(["output_text", "summary_text"]), text=anything))
items = st.builds(
    lambda kind, fields: {"type": kind} | fields,
    st.sampled_from(["message", "message", "function_call", "function_call", "reasoning", "reasoning", "new", None]),
    some(id=anything, call_id=anything, name=anything, arguments=anything, phase=anything, encrypted_content=anything),
) | st.builds(lambda content: message_item("", content=content), parts)
responses_events = st.builds(
    lambda items, text, usage: [
        {"type": "response.output_text.delta", "delta": text},
        *response_events(*items, usage=usage),
    ],
    few(items),
    anything,
    usages,
)
EVENTS = {"openai": openai_events, "responses": responses_events, "anthropic": anthropic_events}
wild_streams = st.sampled_from(STYLES).flatmap(lambda style: st.tuples(st.just(style), EVENTS[style]))
outcomes = st.builds(Outcome, st.sampled_from(["", " ", "ok"]), st.sampled_from([None, Code.TOOL_FAILED]))


@thorough
@given(st.sampled_from(STYLES), few(texts), few(texts), cuts, newlines, st.booleans(), cuts)
def test_any_split_of_a_sound_stream_gives_what_was_said(style, said, values, fragments, newline, ascii_only, places):
    arguments = [json.dumps({"s": value}, ensure_ascii=False) for value in values]
    if style == "openai":
        events = [delta(content=piece) for piece in said]
        for index, text in enumerate(arguments):
            events.append(call("read", id=f"c{index}", index=index))
            events += [call(None, piece, index=index) for piece in split(text, fragments)]
        events.append(delta("stop"))
    elif style == "responses":
        content = [{"type": "output_text", "text": piece} for piece in said]
        events = response_events(message_item("", content=content), *(call_item("read", text) for text in arguments))
    else:
        events = message_events(text_block(*said), *(tool_block(*split(text, fragments)) for text in arguments))
    data = framed(events, newline, ascii_only)
    for chunks in (split(data, places), [data[index : index + 1] for index in range(len(data))]):
        reply, streamed = read(style, chunks)
        assert reply.text == streamed == "".join(said)
        assert made(reply) == [("read", text) for text in arguments]


@thorough
@given(
    wild_streams, newlines, st.booleans(), st.sampled_from([b"", b"\xef\xbb\xbf", b"\r\n "]), cuts, st.integers(0, 60)
)
def test_any_split_of_any_stream_gives_the_same_outcome(stream, newline, ascii_only, opening, places, lost):
    style, events = stream
    data = opening + framed(events, newline, ascii_only)
    data = data[: len(data) - lost]
    assert read(style, split(data, [1, 2, *places])) == read(style, [data]) == read(style, [data], short_cuts=False)


one_pieces = st.one_of(
    *(st.fixed_dictionaries({key: wild_texts}) for key in ("content", "reasoning_content", "reasoning")),
    st.builds(
        lambda index, function: {"tool_calls": [{"index": index, "function": function}]},
        st.integers(0, 1),
        st.fixed_dictionaries({"arguments": wild_texts}) | st.just({"name": "read"}),
    ),
)


@thorough
@given(st.lists(st.tuples(one_pieces, st.integers(1, 3)), max_size=8))
def test_pieces_that_are_read_together_give_what_they_give_one_by_one(runs):
    data = framed([*(delta(**fields) for fields, times in runs for _ in range(times)), delta("stop")])
    assert read("openai", [data]) == read("openai", [data], short_cuts=False)


@thorough
@given(st.lists(st.tuples(wild_streams, outcomes, st.booleans(), st.booleans()), min_size=1, max_size=3))
def test_whatever_a_model_sends_the_next_request_is_valid_in_every_style(turns):
    messages = ["go"]
    for turn, ((style, events), outcome, intact, interrupted) in enumerate(turns):
        reply, _ = read(style, [framed(events)])
        # The store takes no lone surrogate, and no number past 64 bits.
        msgspec.msgpack.encode(reply)
        if hasattr(reply, "calls"):
            count = 0 if reply.finish is Finish.TRUNCATED else len(reply.calls)
            messages.append(answered(reply, *[outcome] * count, intact=intact, turn=turn))
            interrupted |= not count and reply.finish is not Finish.PAUSED
        if interrupted:
            messages.append("more")
        for next_style, adapter in ADAPTERS.items():
            for tools in (TOOLS, ()):
                check_request(next_style, json.loads(adapter.encode(prompt(*messages, tools=tools))))


@thorough
@given(wild_streams, st.booleans())
def test_a_reply_with_text_is_shown_with_text_in_every_style(stream, intact):
    """The history that is kept between requests is cut at such replies, so it relies on this."""
    style, events = stream
    reply, _ = read(style, [framed(events)])
    assume(hasattr(reply, "calls") and reply.text.strip())
    asked = prompt("go", answered(reply, intact=intact), "more")
    for adapter in ADAPTERS.values():
        said = [item["content"] for item in in_one_piece(adapter, asked) if item.get("role") == "assistant"]
        parts = [
            part for each in said for part in ([{"type": "text", "text": each}] if isinstance(each, str) else each)
        ]
        assert any(part["type"] in ("text", "output_text") and part["text"] != NO_TEXT for part in parts)


def in_one_piece(adapter, asked):
    """The history of a request, rendered with no seam in it."""
    history = adapter.shown(asked.messages, set(), asked)
    return adapter.items(history, asked, echoes_reasoning=adapter.asks_to_echo_reasoning(asked.messages))


@thorough
@given(
    st.lists(st.tuples(wild_streams, outcomes, st.booleans(), st.integers(0, 9), st.booleans()), min_size=3, max_size=8)
)
def test_a_history_that_is_kept_between_requests_is_the_one_that_would_be_rendered_whole(turns):
    messages, kept = ["go"], {style: RenderedHistory() for style in STYLES}
    for turn, ((style, events), outcome, interrupted, chance, intact) in enumerate(turns):
        reply, _ = read(style, [framed(events)])
        if not hasattr(reply, "calls") or chance > 6:
            reply, _ = read("openai", [framed([delta(content="plain"), delta("stop")])])
        count = 0 if reply.finish is Finish.TRUNCATED else len(reply.calls)
        messages.append(answered(reply, *[outcome] * count, intact=intact, turn=turn))
        if interrupted or (not count and reply.finish is not Finish.PAUSED):
            messages.append("more")
        if chance == 0:
            messages[0] = f"the start has changed at turn {turn}"
        asked = prompt(*messages, tools=() if chance == 1 else TOOLS)
        for next_style, adapter in ADAPTERS.items():
            body = adapter.body(asked, kept[next_style].items(adapter, asked))
            assert msgspec.json.encode(body) == msgspec.json.encode(adapter.body(asked, in_one_piece(adapter, asked)))
            check_request(next_style, json.loads(adapter.encode(asked, kept[next_style])))

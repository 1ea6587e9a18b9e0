"""A conversation that outgrows its model."""

import json
import threading

import pytest

from tests.conversations.support import CHAT, entries, is_for_summary, joined, kinds, refusal, with_window
from tests.support.contract import eventually, fails, pb
from tests.support.invariants import check_store
from tests.support.model import STYLES, TOKENS, Bytes, Turn, calls, frames


def test_it_goes_on_in_every_style_with_a_known_window_and_without(daemons, model, store):
    models = {style: model.settings(style) for style in STYLES} | {"default": model.settings(context_tokens=4000)}
    daemon = daemons(models=models).start()
    model.behaviour = with_window(16_000, lambda seen: "ok")
    for name in models:
        model.requests.clear()
        chat = CHAT | {"session_id": name}
        for number in range(14):
            prompt = f"message {number} " + "word " * 400
            assert daemon.Run(session_id=name, definition={"model": name}, prompt=prompt).result.turns == 1
        assert any(len(seen.text) > 16_000 for seen in model.requests) == (name != "default")
        last = model.requests[-1]
        assert "GIST" in last.said[0] and "GIST" not in last.system and "message 0 " not in last.text
        assert kinds(daemon, chat).count("input") == 14
        assert daemon.Inspect(**chat).handle.usage.model_requests == len(model.requests)
        summaries = [entry.summary for entry in entries(daemon, chat) if entry.HasField("summary")]
        assert summaries == [event.compacted for event in daemon.events(name) if event.HasField("compacted")]
        assert {(each.text, each.usage.total_tokens) for each in summaries} == {("GIST", TOKENS)}
        turns = [seen for seen in model.requests if len(seen.text) <= 16_000 and not is_for_summary(seen)]
        for task in (1, 8, 14):
            assert json.loads(joined(daemon.GetModelRequest(**chat, task=task))) == turns[task - 1].body
    check_store(store)


def test_a_crash_during_a_summary_loses_nothing_and_no_summary_is_streamed(daemon, model, store):
    hold = threading.Event()
    window = with_window(16_000, lambda seen: calls("read") if len(host.invocations) < 5 else "read them all")

    def behaviour(seen):
        return Turn("GIST", hold=hold) if is_for_summary(seen) else window(seen)

    model.behaviour = behaviour
    host = daemon.host({"read": "line " * 700})
    agent = {"tools": ["read"], "compaction": {"model": "anthropic", "instructions": "Keep the ids."}}
    run = {"session_id": "s", "definition": agent, "prompt": "the job", "idempotency_key": "k"}
    lost = daemon.Run.later(**run)
    [first] = eventually(lambda: list(filter(is_for_summary, model.requests)))
    assert (first.style, first.tools) == ("anthropic", []) and first.system.endswith("Keep the ids.")
    daemon.restart()
    assert lost.exception()
    stream = daemon.StreamRun(run=run)
    messages = [next(stream)]
    hold.set()
    messages += stream
    assert "".join(event.text_delta.text for each in messages for event in each.events) == "read them all"
    assert (messages[-1].result.turns, len(messages[-1].result.tool_calls)) == (6, 5)
    assert model.requests[-1].said[1:] == ["the job"] and model.requests[-1].results[-1] == "line " * 700
    check_store(store)


@pytest.mark.sqlite
def test_a_reply_that_fills_the_window_is_taken_back_and_made_again(daemon, model):
    start = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Well"}}
    filled = {"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}}
    model.plays("ok", Bytes(frames(start, filled)), "GIST", "All is well")
    daemon.Run(session_id="s", definition={"model": "anthropic"}, prompt="word " * 400)
    events = [event for message in daemon.StreamRun(run=CHAT | {"prompt": "And?"}) for event in message.events]
    seen = [event.text_delta.text or event.WhichOneof("kind") for event in events]
    assert seen[2:-3] == ["Well", "model_retried", "compacted", "All is well"]


@pytest.mark.sqlite
def test_no_input_ends_a_conversation(daemon, model):
    reply = with_window(16_000, lambda seen: calls("read") if seen.said[-1] == "read" and not seen.results else "ok")
    model.behaviour = lambda seen: refusal("content_filter") if "forbidden" in seen.text else reply(seen)
    daemon.host({"read": "x" * 200_000})
    result = daemon.Run(session_id="s", definition={"tools": ["read"]}, prompt="read").result
    assert (result.text, len(result.tool_calls[0].result.output)) == ("ok", 200_000)
    assert "shortened to fit" in model.requests[-1].results[0]
    daemon.Post(**CHAT, item={"text": "forbidden item"})
    for reason, prompt in [("MODEL_REJECTED", "see the inbox"), ("CONTEXT_OVERFLOW", "log " * 100_000)]:
        with fails(reason):
            daemon.Run(**CHAT, prompt=prompt)
        assert prompt in joined(daemon.GetModelRequest(**CHAT, task=daemon.Inspect(**CHAT).handle.task)).decode()
        assert daemon.Run(**CHAT, prompt="never mind").result.text == "ok"
    assert kinds(daemon).count("input") == 5 and "summary" not in kinds(daemon)


@pytest.mark.sqlite
def test_with_a_known_window_a_hopeless_prompt_costs_no_summary_and_a_text_file_is_summarized(daemons, model):
    daemon = daemons(models={"default": model.settings(context_tokens=4000)}).start()
    model.behaviour = with_window(16_000, lambda seen: "ok")
    daemon.Run(session_id="s", prompt="read", attachments=[{"media_type": "text/csv", "data": b"A-1,12\n" * 1000}])
    with fails("CONTEXT_OVERFLOW"):
        daemon.Run(**CHAT, prompt="log " * 6000)
    assert len(model.requests) == 2
    assert daemon.Run(**CHAT, prompt="word " * 1500).result.text == "ok"
    assert is_for_summary(model.requests[2]) and "A-1,12" in model.requests[2].text


@pytest.mark.sqlite
def test_a_history_far_larger_than_the_window_is_summarized_in_parts_within_the_budget(daemon, model):
    model.behaviour = with_window(16_000, lambda seen: "ok")
    history = [
        entry for n in range(300) for entry in ({"input": {"prompt": f"<{n}> " * 100}}, {"reply": {"text": "ok"}})
    ]
    daemon.CreateSession(session_id="s", budget={"max_tokens": 3 * TOKENS})
    assert daemon.Run(session_id="s", prompt="go on", history={"entries": history}).result.limit == pb.LIMIT_MAX_TOKENS
    assert kinds(daemon).count("summary") == 3
    daemon.UpdateSession(session_id="s", budget={"max_tokens": 1000 * TOKENS})
    assert daemon.Run(**CHAT, retry=True).result.text == "ok"
    read = "".join(seen.text for seen in model.requests if len(seen.text) <= 16_000)
    assert all(read.count(f"<{n}> " * 100) == 1 for n in range(300))

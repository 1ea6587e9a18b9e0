"""A run's model and settings, and what hosts learn of each request."""

import json

import pytest

from tests.models.wire import reasoning_item, response
from tests.support.contract import fails
from tests.support.invariants import check_store
from tests.support.model import call_item, calls, hang

AGENT = {"name": "a", "tools": ["pay"], "settings": {"temperature": 1, "max_output_tokens": 700}}


def sent(request):
    body = request.body
    return request.style, body.get("temperature"), body.get("max_tokens", body.get("max_output_tokens"))


def test_a_runs_choice_is_stored_with_it_and_is_for_that_run_alone(daemon, model, store):
    daemon.host({"pay": "paid"})
    daemon.PutAgent(agent=AGENT)
    assert daemon.ListAgents().agents[0].settings.max_output_tokens == 700
    model.plays(hang())
    run = {"session_id": "s", "agent": "a", "prompt": "go", "detach": True}
    first = daemon.StreamRun(run=run)
    next(first)
    model.request()
    queued = daemon.StreamRun(run=run | {"model": "responses", "settings": {"temperature": 0}})
    next(queued)
    daemon.kill()
    model.plays("fine")
    handle = {"session_id": "s", "handle_id": "root/a.1"}
    assert daemon.start().result(handle, 2).text == "fine"
    assert daemon.Inspect(**handle).handle.model == "responses"
    daemon.ask(handle)
    assert [sent(each) for each in model.requests[1:]] == [
        ("openai", 1, 700),
        ("responses", 0, 700),
        ("openai", 1, 700),
    ]
    check_store(store)


@pytest.mark.sqlite
def test_a_run_needs_only_the_model_that_it_names_and_delegated_work_keeps_its_own(daemons, model):
    daemon = daemons(models={style: model.settings(style) for style in ("openai", "anthropic")}).start()
    daemon.PutAgent(agent={"name": "clerk", "model": "openai"})
    model.plays(calls(("task", {"agent": "clerk", "prompt": "go"})), "fine")
    daemon.Run(definition={"team": ["clerk"]}, prompt="go", model="anthropic", settings={"temperature": 0.5})
    assert [sent(each)[:2] for each in model.requests] == [("anthropic", 0.5), ("openai", None), ("anthropic", 0.5)]


@pytest.mark.sqlite
def test_a_bad_choice_is_refused_by_name_and_changes_nothing(daemon):
    bad = {"temperature": [-1, float("nan"), float("inf")], "max_output_tokens": [0], "reasoning_effort": ["a b"]}
    for name, value in ((name, value) for name, values in bad.items() for value in values):
        with fails("INVALID_REQUEST", field=f"settings.{name}"):
            daemon.Run(prompt="go", settings={name: value})
        with fails("INVALID_REQUEST", field=f"agent.settings.{name}"):
            daemon.PutAgent(agent={"name": "a", "settings": {name: value}})
    with fails("NOT_FOUND", field="model"):
        daemon.Run(prompt="go", model="nowhere")
    assert not daemon.ListHandles().handles and not daemon.ListAgents().agents


def test_sealed_reasoning_survives_a_crash_and_an_answer_may_only_repeat_the_runs_choice(daemon, model):
    usage = {"input_tokens": 90, "input_tokens_details": {"cache_write_tokens": 80}}
    usage |= {"output_tokens": 9, "output_tokens_details": {"reasoning_tokens": 7}}
    first = response(reasoning_item("sealed", ["Pay it."]), call_item("pay"), usage=usage)
    first.headers["X-Request-Id"] = "req_42"
    model.plays(first, "done")
    daemon.host({"pay": "paid"})
    choice = {"session_id": "s", "model": "responses", "settings": {"temperature": 0}}
    pending = daemon.Run(definition=AGENT | {"require_approval": ["pay"]}, prompt="go", **choice).result.pending
    daemon.restart().host({"pay": "paid"})
    answer = {"id": pending.id, "ok": True}
    for field, other in (("model", "openai"), ("settings", {"reasoning_effort": "low"})):
        with fails("CONFLICT", field=field):
            daemon.Run(answer=answer, **choice | {field: other})
    result = daemon.Run(answer=answer, **choice).result
    assert (result.text, result.usage.cache_write_tokens, result.usage.reasoning_tokens) == ("done", 80, 7)
    assert '"encrypted_content": "sealed"' in json.dumps(model.requests[1].body)
    reply = daemon.GetTranscript(session_id="s", handle_id="root/a.1").entries[1].reply
    assert (reply.reasoning, reply.provider_request_id) == ("Pay it.", "req_42") and reply.duration_ms > 0
    assert reply in [event.model_replied for event in daemon.events()] and "sealed" not in str(daemon.events())

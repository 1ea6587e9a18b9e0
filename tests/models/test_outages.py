"""Retries, cool-downs and fallbacks, through the daemon."""

import itertools

import pytest

from tests.models.wire import delta, plain, refusal, stream
from tests.support.contract import eventually, fails, pb
from tests.support.invariants import check_store
from tests.support.model import TOKENS, calls, hang

DOWN = plain({"error": {"message": "down"}}, 503)


def texts(runs):
    return {run.result().result.text for run in runs}


def styles(model):
    return [request.style for request in model.requests]


@pytest.fixture
def with_backup(daemons, model):
    """Starts a daemon whose default model, in the OpenAI style, falls back on one in the Anthropic style."""

    def start(backup=None, **default):
        models = {
            "default": model.settings(**{"fallback": ["backup"], "prices": {"input": 1, "output": 1}} | default),
            "backup": model.settings("anthropic", prices={"input": 10, "output": 10}, **(backup or {})),
        }
        return daemons(models=models).start()

    return start


@pytest.mark.sqlite
def test_by_default_tasks_outlast_an_outage_and_do_not_hammer_the_model(daemons, model):
    daemon = daemons(
        models={"default": model.settings(retries=None, retry_base_ms=100, max_concurrent_requests=2)}
    ).start()
    model.behaviour = lambda seen: DOWN if seen.time < model.requests[0].time + 3 else "fine"
    assert texts([daemon.Run.later(prompt="go") for _ in range(40)]) == {"fine"}
    # Without a cool-down, each of the forty would fail about five times.
    assert 45 <= len(model.requests) < 80


@pytest.mark.sqlite
def test_in_an_outage_without_end_every_task_fails_even_one_that_was_held_back(daemons, model):
    daemon = daemons(
        models={"default": model.settings(retries=None, retry_for_ms=500, max_concurrent_requests=1)}
    ).start()
    model.plays(DOWN)
    for run in [daemon.Run.later(prompt="go") for _ in range(20)]:
        with fails("MODEL_UNAVAILABLE") as error:
            run.result()
        assert "down" in error.message


@pytest.mark.sqlite
def test_retry_after_holds_every_task_back_and_they_return_apart(daemons, model):
    daemon = daemons(models={"default": model.settings()}).start()
    model.plays(plain({}, 429, retry_after="3"), "fine")
    handle = daemon.handle()
    daemon.Wake(**handle, prompt="go")
    eventually(lambda: pb.WAITING_ON_RETRY in daemon.Inspect(**handle).handle.waiting_on)
    assert list(daemon.ListHandles().handles[0].waiting_on) == [pb.WAITING_ON_MODEL, pb.WAITING_ON_RETRY]
    held = daemon.handle("held", "t")
    daemon.Wake(**held, prompt="go")
    daemon.Interrupt(**held)
    assert texts([daemon.Run.later(prompt="go") for _ in range(30)]) == {daemon.result(handle).text} == {"fine"}
    first, *later = (request.time for request in model.requests)
    assert len(later) == 31 and min(later) - first > 2.99 and max(later) - min(later) > 0.5


@pytest.mark.sqlite
def test_a_task_that_cannot_wait_out_a_cool_down_fails_at_once_and_sends_nothing(daemon, model):
    model.plays(plain({"error": {"message": "slow down"}}, 429, retry_after="100"), "fine")
    for limit in [{"timeout_ms": 90_000}, {"definition": {"budget": {"max_wall_ms": 90_000}}}, {"timeout_ms": 90_000}]:
        with fails("MODEL_UNAVAILABLE") as error:
            daemon.Run(prompt="go", deadline=60, **limit)
        assert "slow down" in error.message
    assert len(model.requests) == 1
    assert daemon.Run(prompt="go", model="anthropic").result.text == "fine"


def test_a_fallback_carries_the_task_on_and_each_request_is_priced_where_it_went(with_backup, model, store):
    daemon = with_backup()
    host = daemon.host({"pay": "paid"})
    cut = stream(delta(content="half") | {"usage": {"prompt_tokens": 5, "completion_tokens": 1}}, finish=None)
    model.plays(calls("pay"), cut, DOWN, DOWN, turn := calls("pay", hold=hang().hold), "done")
    handle = daemon.handle(tools=["pay"])
    daemon.Wake(**handle, prompt="go")
    model.request(4)
    view = daemon.Inspect(**handle).handle
    assert (view.model, list(view.waiting_on)) == ("backup", [pb.WAITING_ON_MODEL])
    turn.hold.set()
    result = daemon.result(handle)
    assert styles(model) == ["openai"] * 4 + ["anthropic", "openai"]
    assert (result.text, result.turns, host.called, model.requests[4].results) == ("done", 3, ["pay"] * 2, ["paid"])
    assert (result.usage.model_requests, result.usage.cost_micros) == (6, 2 * TOKENS + 6 + 10 * TOKENS)
    assert daemon.ListHandles().handles[0].model == "default"
    check_store(store)


@pytest.mark.sqlite
def test_a_refused_key_and_spent_credit_fall_back_at_once_and_a_bad_request_never(with_backup, model):
    daemon = with_backup(retries=0)
    for error in (plain({}, 401), refusal("pay up", 429, code="insufficient_quota")):
        model.plays(error, "fine")
        assert daemon.Run(prompt="go").result.text == "fine"
    for error, code in ((refusal("no"), "MODEL_REJECTED"), (refusal("prompt is too long"), "CONTEXT_OVERFLOW")):
        model.plays(error, "fine")
        with fails(code):
            daemon.Run(prompt="go")
    assert styles(model) == ["openai", "anthropic"] * 2 + ["openai"] * 2


@pytest.mark.sqlite
@pytest.mark.parametrize("seconds", ["100", "3600"])
def test_while_a_model_cools_down_every_task_goes_to_its_fallback_and_its_gate(with_backup, model, seconds):
    daemon, turn = with_backup({"max_concurrent_requests": 2}, max_concurrent_requests=1), hang("fine")
    model.behaviour = lambda seen: plain({}, 429, retry_after=seconds) if seen.style == "openai" else turn
    runs = [daemon.Run.later(prompt="go") for _ in range(6)]
    eventually(lambda: len(daemon.ListHandles().handles) == 6 and len(model.requests) == 3)
    assert sorted(handle.model for handle in daemon.ListHandles().handles).count("backup") == 2
    turn.hold.set()
    assert texts(runs) == {"fine"} and styles(model) == ["openai"] + ["anthropic"] * 6


def test_a_turn_stays_with_its_fallback_through_a_crash(with_backup, model, store):
    daemon = with_backup()
    model.plays(plain({}, 401), hang(), "fine")
    handle = daemon.handle()
    daemon.Wake(**handle, prompt="go")
    model.request(1)
    assert daemon.restart().result(handle).text == "fine"
    assert styles(model) == ["openai", "anthropic", "anthropic"]
    check_store(store)


@pytest.mark.sqlite
def test_where_every_model_fails_the_last_failure_is_reported(with_backup, model):
    numbers = itertools.count(1)
    model.behaviour = lambda seen: refusal(f"failure {next(numbers)}", 503)
    with fails("MODEL_UNAVAILABLE") as error:
        with_backup({"retries": 1}, retries=1).Run(prompt="go")
    assert "failure 4" in error.message and styles(model) == ["openai"] * 2 + ["anthropic"] * 2

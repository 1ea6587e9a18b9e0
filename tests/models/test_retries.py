"""The retry policy and the cool-down, with a hand on the clock."""

import asyncio
from types import SimpleNamespace

import pytest

from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.state import Setbacks
from toolnexus_sidecar.core.values import END_OF_TIME, Failure
from toolnexus_sidecar.engine.effects.cool_down import CoolDown
from toolnexus_sidecar.engine.effects.model_gates import ModelGates, ModelTicket
from toolnexus_sidecar.models import make_model
from toolnexus_sidecar.models.errors import classify
from toolnexus_sidecar.models.retries import RetryPolicy

START = 1_000_000
DOWN, BAD_KEY, BAD_REQUEST = classify("", 503), classify("", 401), classify("", 400)
CAUSE = Failure(Code.MODEL_UNAVAILABLE, "")


def limited(seconds):
    return classify("", 429, {"retry-after": str(seconds)})


def requests(errors, deadline=END_OF_TIME, **configs):
    """The model and time of each request of a turn that gets no reply. `errors` is one for all, or one by model."""
    policy = RetryPolicy("a", {name: ModelConfig(model="m", **config) for name, config in configs.items()})
    made, setbacks, now = [], Setbacks(), START
    while len(made) < 100:
        made.append((name := policy.models_for(setbacks)[0], now - START))
        error = errors[name] if isinstance(errors, dict) else errors
        retry = policy.after_failure(name, error, setbacks, now, START + deadline, lambda names: names[0])
        if retry is None:
            return made
        ruled_out = setbacks.ruled_out + (name,) * retry.rules_out
        setbacks = Setbacks((*setbacks.failed_models, name), retry.models, retry.held_since, ruled_out)
        now += retry.delay_ms
    raise AssertionError("it is retried without end")


def order(*arguments, **configs):
    return "".join(name for name, _ in requests(*arguments, **configs))


def times(*arguments, **config):
    return [time for _, time in requests(*arguments, a=config)]


def test_by_default_a_turn_is_retried_until_the_minute_ends():
    assert times(DOWN)[-1] == 60_000 and 8 <= len(times(DOWN)) <= 9
    assert times(DOWN, retry_for_ms=5000)[-1] == 5000


def test_two_retries_need_no_time_left_and_a_count_needs_none_at_all():
    assert len(times(DOWN, retry_for_ms=0)) == 3
    assert [len(times(DOWN, retries=count)) for count in (0, 1, 20)] == [1, 2, 21]


def test_a_count_and_a_time_both_bind_where_both_are_set():
    assert len(times(DOWN, retries=3, retry_for_ms=60_000)) == 4
    assert times(DOWN, retries=50, retry_for_ms=5000)[-1] == 5000


@pytest.mark.parametrize(("failures", "most"), [(0, 500), (1, 1000), (3, 4000), (40, 30_000)])
def test_backoff_doubles_with_jitter_up_to_a_cap(failures, most):
    delays = {made[failures + 1] - made[failures] for made in (times(DOWN, retries=50) for _ in range(30))}
    assert len(delays) > 1 and 0.75 * most <= min(delays) <= max(delays) <= most


def test_the_wait_is_the_providers_unless_that_is_too_long():
    assert times(limited(120)) == [0, 120_000, 240_000]
    assert times(limited(25)) == [0, 25_000, 50_000]
    assert times(limited(121)) == times(limited("1e999")) == times(limited(5), 5000) == [0]


def test_no_wait_at_all_does_not_become_a_flood():
    assert len(times(limited(0))) < 12 and len(times(DOWN, retry_base_ms=0)) < 20


def test_each_model_has_two_retries_and_the_last_has_the_rest_of_the_minute():
    made = requests(DOWN, a={"fallback": ("b", "c")}, b={}, c={})
    assert "".join(name for name, _ in made).startswith("aaabbbcccc") and made[-1] == ("c", 60_000)
    assert made[3][1] == made[2][1]


def test_a_model_that_cannot_serve_is_left_at_once():
    chain = {"a": {"fallback": ("b",)}, "b": {"retries": 1, "fallback": ("c",)}, "c": {}}
    assert order({"a": BAD_KEY, "b": DOWN}, **chain) == order({"a": limited(500), "b": DOWN}, **chain) == "abb"
    assert order({"a": limited(10), "b": DOWN}, 5000, **chain) == "abb"
    assert order(BAD_REQUEST, **chain) == "a"


def test_a_model_with_a_time_of_its_own_is_tried_again_after_its_fallback():
    assert order(DOWN, a={"fallback": ("b",), "retry_for_ms": 9000}, b={"retries": 0}).startswith("aaabaa")
    assert order(DOWN, a={"fallback": ("b",)}, b={"retries": 0}) == "aaab"


@pytest.mark.parametrize("error", [BAD_KEY, BAD_REQUEST, classify("prompt is too long", 400)])
def test_a_fallback_that_cannot_serve_leaves_the_minute_to_the_model_before_it(error):
    made = requests({"a": DOWN, "b": error}, a={"fallback": ("b",)}, b={})
    assert [name for name, _ in made].count("b") == 1 and made[-1] == ("a", 60_000)


def test_a_long_queue_for_a_model_that_serves_is_not_taken_for_an_outage():
    clock = SimpleNamespace(time=START, now=lambda: clock.time)
    gates = ModelGates({"a": make_model(ModelConfig(model="m", max_concurrent_requests=1))}, clock, lambda: 0, None)
    tickets = [
        ModelTicket(gates.policies["a"], Setbacks(), END_OF_TIME, lambda: None, lambda _: None) for _ in range(6)
    ]

    async def serve(error):
        """Ends the request that has the slot, and lets a hundred seconds pass."""
        while not (sending := [ticket for ticket in tickets if ticket.has_slot]):
            await asyncio.sleep(0.005)
        if error:
            gates.failed(sending[0], error, CAUSE)
        else:
            gates.succeeded(sending[0])
        gates.leave(sending[0])
        clock.time += 100_000

    async def run():
        assert [gates.enter(ticket) for ticket in tickets].count(True) == 1
        for error in (limited(0.002), None, limited(0.002), None, limited(0.002)):
            await serve(error)
            assert not any(ticket.refusal for ticket in tickets)

    asyncio.run(run())


def test_a_run_of_failures_cools_a_model_down_for_longer_each_time_until_a_request_succeeds():
    cool_down, now, pauses = CoolDown(ModelConfig(model="m")), START, []
    for _ in range(10):
        cool_down.failed(DOWN, CAUSE, now, now)
        pauses.append(max(cool_down.avoided_until(0) - now, 0))
        now += 20_000
    assert pauses == [0, 0, 0, 0, 500, 1000, 2000, 4000, 8000, 8000]
    cool_down.succeeded(now, now)
    assert not cool_down.failed(DOWN, CAUSE, now, now)


def test_requests_that_fail_together_are_one_pause_and_a_refusal_is_none():
    cool_down = CoolDown(ModelConfig(model="m"))
    assert not any(cool_down.failed(error, CAUSE, START, START) for error in [BAD_KEY, BAD_REQUEST] * 10)
    assert sum(cool_down.failed(classify("", 429), CAUSE, START, START + 10) for _ in range(200)) == 1
    assert (cool_down.avoided_until(0), cool_down.avoided_until(1)) == (START + 510, START + 760)

"""What a request reserves, when it waits, and what it is charged."""

import json
import threading

import pytest

from tests.conversations.support import is_for_summary, joined, refusal
from tests.money.support import (
    CHAT,
    COST,
    PRICES,
    account,
    await_waiting,
    billing,
    is_exhausted,
    settled_account,
    start_run,
)
from tests.support.contract import eventually, fails, pb
from tests.support.model import PROMPT_TOKENS, STYLES, TOKENS, Bytes, calls, hang

# A reply of 2,000 tokens costs 20,000, so this has room for one request at a time.
ONE_AT_A_TIME = {"id": "acme", "max_cost_micros": 30_000}


@pytest.fixture
def daemon(daemons, model):
    priced = {"prices": PRICES, "max_output_tokens": 2000}
    models = {
        "default": model.settings(**priced),
        "brief": model.settings(prices=PRICES, max_output_tokens=100),
        "whole": model.settings(**priced, stream=False),
        "hasty": model.settings(**priced, idle_timeout_ms=300, retries=0),
        "flaky": model.settings(**priced, model="flaky", fallback=["default"]),
        "single": model.settings(**priced, max_concurrent_requests=1),
        "unpriced": model.settings(),
        "greedy": model.settings(params={"max_completion_tokens": 50_000, "n": 2}),
    }
    return daemons(models=models | {style: model.settings(style) for style in STYLES}).start()


def start(daemon, session_id="s", **fields):
    return start_run(daemon, session_id=session_id, account="acme", prompt=session_id, **fields)


def cap_of(seen):
    return seen.body.get("max_tokens") or seen.body["max_output_tokens"]


def test_fan_out_in_many_sessions_stays_under_the_ceiling_and_a_retry_goes_on(daemon, model):
    bills = []

    def behaviour(seen):
        if seen.tools and not seen.results:
            bills.append(COST)
            return calls(*[("task", {"agent": "clerk", "prompt": "go"})] * 3)
        bills.append(5 + 10 * cap_of(seen))
        return billing(5, cap_of(seen))

    model.behaviour = behaviour
    daemon.PutAgent(agent={"name": "clerk"})
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 215_000})
    runs = [start(daemon, f"s{number}", definition={"team": ["clerk"]}) for number in range(12)]
    stopped = [result for run in runs if is_exhausted(result := run.result().result)]
    assert 200_000 < sum(bills) == settled_account(daemon).usage.cost_micros <= 215_000
    assert "max_cost_micros of 215000" in stopped[0].failure.message
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 10**6})
    assert daemon.Run(session_id=stopped[0].session_id, retry=True).result.text == "ok"


def test_under_a_ceiling_every_request_has_a_cap_which_is_lowered_to_fit(daemon, model, style):
    caps = []
    for room, settings in [(100_000, {}), (100_000, {"max_output_tokens": 20}), (3000, {}), (1100, {})]:
        used = daemon.PutAccount(account={"id": "acme"}).account.usage.total_tokens
        daemon.PutAccount(account={"id": "acme", "max_tokens": used + room})
        result = start(daemon, model=style, settings=settings).result().result
        caps.append(None if is_exhausted(result) else cap_of(model.requests[-1]))
    assert caps[:2] == [8192, 20] and 2000 < caps[2] < 3000 - PROMPT_TOKENS and caps[3] is None
    assert json.loads(joined(daemon.GetModelRequest(**CHAT, task=3))) == model.requests[-1].body


def test_the_cap_overrides_params_and_counts_for_each_reply_that_they_ask_for(daemon, model):
    daemon.PutAccount(account={"id": "acme", "max_tokens": 10_000})
    start(daemon, model="greedy").result()
    assert 4000 < model.request().body["max_completion_tokens"] < 5000


def test_a_reservation_has_every_byte_until_the_provider_has_counted_them(daemon, model):
    def reserved_for(prompt, **fields):
        model.plays(reply := hang("ok"))
        count = len(model.requests)
        run = daemon.Run.later(
            session_id="s", account="acme", prompt=prompt, settings={"max_output_tokens": 1}, **fields
        )
        model.request(count)
        tokens = account(daemon).reserved_tokens
        reply.hold.set()
        run.result()
        return tokens

    daemon.PutAccount(account={"id": "acme", "max_tokens": 10**6})
    assert 30_000 < reserved_for("語" * 10_000) < 31_000
    assert PROMPT_TOKENS + 5000 < reserved_for("x" * 5000) < 6000
    assert reserved_for("x", definition={"soul": "another"}) > 35_000
    assert reserved_for("x", definition={"soul": "another"}) < 1000
    assert reserved_for("x", definition={"soul": "another"}, model="anthropic") > 35_000


def test_a_large_request_that_waits_is_not_overtaken_by_small_ones(daemon, model):
    model.plays(first := hang("ok"), "ok")
    daemon.PutAccount(account=ONE_AT_A_TIME)
    runs = [start(daemon, "first")]
    model.request()
    for session_id, model_name in [("large", "default"), ("small", "brief")]:
        runs.append(start(daemon, session_id, model=model_name))
        await_waiting(daemon, session_id)
    daemon.Run(prompt="no account")
    assert [seen.said for seen in model.requests] == [["first"], ["no account"]]
    first.hold.set()
    assert [run.result().result.text for run in runs] == ["ok"] * 3
    assert settled_account(daemon).usage.cost_micros == 3 * COST


def test_a_task_that_waits_can_be_steered_stopped_or_let_in_by_a_higher_ceiling(daemon, model):
    model.plays(hang(), "ok")
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 35_000})
    start(daemon, "first")
    model.request()
    stopped, steered = start(daemon, "stopped"), start(daemon, "s")
    for session_id in ("stopped", "s"):
        await_waiting(daemon, session_id)
    daemon.Interrupt(**CHAT | {"session_id": "stopped"})
    assert stopped.exception()
    daemon.Wake(**CHAT, prompt="x" * 20_000, if_busy=pb.IF_BUSY_STEER)
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 45_000})
    await_waiting(daemon, "s")
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 70_000})
    assert (steered.result().result.text, len(model.requests)) == ("ok", 2)
    last = start(daemon, "last", definition={"soul": "x" * 40_000})
    await_waiting(daemon, "last")
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 0})
    assert is_exhausted(last.result().result)


def test_a_model_without_prices_fits_no_ceiling_on_cost(daemon, model):
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 10**9})
    result = start(daemon, model="unpriced").result().result
    assert is_exhausted(result) and "has no prices" in result.failure.message and not model.requests


def test_retries_fallbacks_and_summaries_are_each_reserved_and_charged(daemon, model):
    model.behaviour = lambda seen: refusal("down", 503) if seen.body["model"] == "flaky" else "GIST"
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 10**6})
    definition = {"model": "flaky", "compaction": {"at_tokens": 2000}}
    for number in range(6):
        daemon.Run(session_id="s", account="acme", definition=definition, prompt=f"{number} " + "word " * 400)
    assert any(map(is_for_summary, model.requests)) and {cap_of(seen) for seen in model.requests} == {2000}
    assert settled_account(daemon).usage == daemon.Inspect(session_id="s").handle.usage
    failed = [row.usage for row in daemon.ListSpend().spend if row.model == "flaky"]
    assert sum(usage.model_requests for usage in failed) >= 3 and not sum(usage.total_tokens for usage in failed)


def test_usage_above_a_reservation_is_charged_in_full(daemon, model):
    model.plays(billing(90_000, 1))
    daemon.PutAccount(account=ONE_AT_A_TIME)
    assert start(daemon).result().result.text == "ok"
    assert account(daemon).usage.cost_micros == 90_010
    assert is_exhausted(start(daemon, "next").result().result)


@pytest.mark.parametrize("ceiling", [30_000, 10**6])
def test_a_request_lost_in_a_crash_is_charged_whole_and_does_not_wait_for_itself(daemon, model, ceiling):
    model.plays(hang(), "ok")
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": ceiling})
    start(daemon)
    model.request()
    reserved = account(daemon).reserved_cost_micros
    result = daemon.restart().result(CHAT)
    assert is_exhausted(result) == (ceiling == 30_000)
    assert settled_account(daemon).usage.cost_micros == reserved + (0 if is_exhausted(result) else COST)


@pytest.mark.parametrize("how", ["interrupt", "erase", "silence", "early end"])
def test_a_stream_that_is_cut_off_is_charged_its_prompt_and_what_it_may_have_thought(daemon, model, how):
    model.plays(Bytes([] if how == "early end" else [threading.Event()]))
    daemon.PutAccount(account=ONE_AT_A_TIME)
    start(daemon, model="hasty" if how in ("silence", "early end") else "default")
    model.request()
    if how == "interrupt":
        daemon.Interrupt(**CHAT)
    elif how == "erase":
        daemon.DeleteSession(session_id="s")
    usage = settled_account(daemon).usage
    assert 256 < usage.prompt_tokens < 1000 and (75 if how == "silence" else 0) <= usage.completion_tokens <= 2000
    assert usage.cost_micros == usage.prompt_tokens + 10 * usage.completion_tokens


def test_a_whole_reply_that_breaks_off_is_charged_its_reservation(daemon, model):
    model.plays(Bytes([b'{"choices": [{"message": {"content": "a lo']))
    daemon.PutAccount(account=ONE_AT_A_TIME)
    assert is_exhausted(start(daemon, model="whole").result().result)
    assert 20_000 < account(daemon).usage.cost_micros < 21_000 and len(model.requests) == 1


def test_a_request_that_is_not_streamed_is_charged_whole_where_it_is_cut_off(daemon, model):
    model.plays(hang())
    daemon.PutAccount(account=ONE_AT_A_TIME)
    start(daemon, model="whole")
    model.request()
    reserved = account(daemon).reserved_cost_micros
    daemon.Interrupt(**CHAT)
    assert settled_account(daemon).usage.cost_micros == reserved


def test_a_running_session_that_is_given_an_account_pays_from_its_next_request(daemon, model):
    model.plays(reply := calls("read", hold=threading.Event()), "ok")
    daemon.host({"read": "text"})
    run = daemon.Run.later(session_id="s", definition={"tools": ["read"]}, prompt="go")
    model.request()
    daemon.PutAccount(account=ONE_AT_A_TIME)
    daemon.UpdateSession(session_id="s", account="acme")
    reply.hold.set()
    assert run.result().result.usage.total_tokens == 2 * TOKENS
    eventually(lambda: account(daemon).usage.total_tokens == TOKENS)


def test_a_request_that_waits_for_a_busy_model_does_not_hold_up_its_account(daemon, model):
    model.plays(hang(), hang(), "ok")
    daemon.PutAccount(account=ONE_AT_A_TIME)
    start_run(daemon, model="single", prompt="has the slot")
    model.request()
    start(daemon, "first")
    model.request(1)
    start(daemon, "s", model="single")
    await_waiting(daemon, "s")
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 10**6})
    assert start(daemon, "other").result().result.text == "ok"


def test_an_input_that_the_provider_refused_is_reserved_for_only_by_a_retry(daemon, model):
    model.behaviour = lambda seen: refusal("against the rules") if "xxx" in seen.text else "ok"
    daemon.PutAccount(account={"id": "acme", "max_tokens": 100_000})
    for _ in range(2):
        with fails("MODEL_REJECTED"):
            daemon.Run(session_id="s", account="acme", prompt="x" * 60_000)
    daemon.PutAccount(account={"id": "acme", "max_tokens": 50_000})
    assert is_exhausted(daemon.Run(session_id="s", retry=True).result)
    with fails("MODEL_REJECTED"):
        daemon.Run(session_id="t", account="acme", prompt="x" * 40_000)
    assert daemon.Run(session_id="t", prompt="y" * 40_000).result.text == "ok"

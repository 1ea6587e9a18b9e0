"""The series of tokens and cost, held against what the sessions say that they have used."""

from collections import Counter

import pytest

from tests.support.contract import eventually
from tests.support.model import TOKENS, Bytes, calls, frames, hang
from tests.telemetry.support import counted, detailed_reply, scrape
from toolnexus_sidecar.telemetry.labels import MOST_NAMES

pytestmark = pytest.mark.sqlite
PRICES = {"input": 2, "output": 10, "cache_read": 1, "cache_write": 3}
# The provider counts 400 tokens, and then its stream breaks.
BROKEN = Bytes(frames({"choices": [], "usage": {"prompt_tokens": 390, "completion_tokens": 10}}))


def summed(series, *positions):
    """The sums by the labels at these positions."""
    sums = Counter()
    for labels, value in series.items():
        sums[tuple(labels[position] for position in positions)] += value
    return counted(sums)


def test_the_sums_are_the_sessions_usage_with_failures_summaries_and_delegated_work(daemons, model):
    models = {
        "default": model.settings(prices=PRICES, retries=0, fallback=["backup"]),
        "backup": model.settings(model="spare", prices=PRICES),
        "writer": model.settings(model="free"),
    }
    daemon = daemons(http_listen="127.0.0.1:0", models=models).start()
    daemon.PutAgent(agent={"name": "helper"})
    daemon.PutAgent(agent={"name": "talker", "compaction": {"model": "writer"}})
    boss = daemon.handle("boss", team=["helper"])
    before = scrape(daemon)
    assert before["agent_cost_micros_total"]["assistant", "mock"] == 0

    model.plays(calls(("task", {"agent": "helper", "prompt": "go"})), BROKEN, detailed_reply(), "done")
    assert daemon.ask(boss).text == "done"
    model.plays(Bytes([b"prompt is too long"], 400), "GIST", "ok")
    daemon.Run(
        session_id="long", agent="talker", prompt="go on", history={"entries": [{"input": {"prompt": "word " * 400}}]}
    )
    found = scrape(daemon)
    assert summed(found["agent_tokens_total"], 0, 1) == {
        ("boss", "mock"): 2 * TOKENS,
        ("helper", "mock"): 400,
        ("helper", "spare"): 1050,
        ("talker", "free"): TOKENS,
        ("talker", "mock"): TOKENS,
    }
    kinds = {
        kind: count for (_, label, kind), count in found["agent_tokens_total"].items() if label == "spare" and count
    }
    assert kinds == {"input": 100, "cache_read": 600, "cache_write": 300, "output": 30, "reasoning": 20}
    assert found["agent_cost_micros_total"]["helper", "spare"] == 100 * 2 + 600 * 1 + 300 * 3 + 50 * 10
    assert ("talker", "free") not in found["agent_cost_micros_total"]
    assert found["llm_request_outcomes_total"]["mock", "too_long"] == 1
    for name in ("agent_tokens_total", "agent_cost_micros_total"):
        assert before[name] == dict.fromkeys(found[name], 0)

    model.plays(hang("this much has arrived"))
    watching = daemon.Watch(session_id="s", include_deltas=True)
    daemon.Wake(**boss, prompt="again")
    eventually(lambda: any("arrived" in event.text_delta.text for event in next(watching).events))
    daemon.Interrupt(**boss)
    found = scrape(daemon)
    assert summed(found["agent_tokens_total"], 0)["boss",] > 2 * TOKENS

    usages = [session.usage for session in daemon.ListSessions().sessions]

    def used(field):
        return sum(getattr(usage, field) for usage in usages)

    assert summed(found["agent_tokens_total"], 2) == {
        ("input",): used("prompt_tokens") - used("cached_tokens") - used("cache_write_tokens"),
        ("cache_read",): used("cached_tokens"),
        ("cache_write",): used("cache_write_tokens"),
        ("output",): used("completion_tokens") - used("reasoning_tokens"),
        ("reasoning",): used("reasoning_tokens"),
    }
    assert sum(found["agent_cost_micros_total"].values()) == used("cost_micros")
    assert found["llm_tokens_total"] == {("prompt",): used("prompt_tokens"), ("completion",): used("completion_tokens")}


def test_agents_past_the_bound_share_a_label_and_idle_ones_leave_room(daemons):
    names = [f"agent{number}" for number in range(MOST_NAMES + 5)]
    models = {"default": {"style": "scripted", "rules": [{"say": "fine"}]}}
    daemon = daemons(http_listen="127.0.0.1:0", models=models, agents={name: {} for name in names}).start()
    assert len({agent for agent, *_ in scrape(daemon)["agent_tokens_total"]}) == 100
    runs = [daemon.Run.later(agent=name, prompt="go") for name in names]
    [each] = {run.result().result.usage.prompt_tokens + run.result().result.usage.completion_tokens for run in runs}
    by_agent = summed(scrape(daemon)["agent_tokens_total"], 0)
    assert by_agent.pop(("(other)",)) == 5 * each
    assert list(by_agent.values()) == [each] * MOST_NAMES

"""Replicas that die, pause and drain."""

import psycopg
import pytest

from tests.replicas.support import owner, paused
from tests.support.contract import eventually, fails, pb
from tests.support.model import calls, hang
from tests.support.postgres import query, waits_to_read

pytestmark = pytest.mark.postgres


def test_a_live_replica_keeps_its_task_and_a_dead_one_loses_it(replicas, model, store):
    first, second = replicas(lease_ms=3000)
    model.plays(calls("debit"), hang(), "settled")
    host = second.host({"debit": "debited"})
    handle = first.handle(tools=["debit"])
    first.Wake(**handle, prompt="pay")
    model.request(1)
    holder = owner(store)
    assert second.Wait(**handle, timeout_ms=4500).result.status == pb.TASK_STATUS_TIMEOUT
    assert (owner(store), len(model.requests)) == (holder, 2)
    first.kill()
    # Nothing asks the survivor about the session.
    assert model.request(2).results == ["debited"]
    assert (second.result(handle).text, host.called, owner(store)) == ("settled", ["debit"], None)


def test_a_replica_that_wakes_after_its_lease_stores_no_reply_and_runs_no_call(replicas, model):
    first, second = replicas(lease_ms=3000)
    stale, fresh = calls("pay", hold=hang().hold), hang("fresh")
    model.plays(stale, fresh)
    host = first.host({"pay": "paid"})
    handle = first.handle(tools=["pay"])
    first.Wake(**handle, prompt="pay")
    model.request()
    with paused(first):
        stale.hold.set()
        model.request(1)
    assert first.Wait(**handle, timeout_ms=1000).result.status == pb.TASK_STATUS_TIMEOUT
    fresh.hold.set()
    assert (first.result(handle).text, host.called, len(model.requests)) == ("fresh", [], 2)
    assert [event.model_replied.text for event in second.events() if event.HasField("model_replied")] == ["fresh"]


@pytest.mark.parametrize("megabytes", [1, 12], ids=["idle", "receiving more than its socket holds"])
def test_a_replica_that_is_paused_with_a_row_lock_loses_it(replicas, model, store, megabytes):
    first, second = replicas(lease_ms=2000)
    # A running task that the first replica watches keeps the agent in its memory, so it has only the tools to read.
    model.plays(hang(), "fine")
    second.Wake(**second.handle(session_id="other", tools=["*"]), prompt="go")
    model.request()
    watching = first.Watch(session_id="other")
    next(watching)
    for number in range(megabytes):
        second.host({f"tool{number}_{part}": "" for part in range(2)}, description="x" * 500_000)
    second.ask(handle := second.handle(tools=["*"]))
    with psycopg.connect(store) as blocker:
        blocker.execute("LOCK TABLE sidecar_definitions")
        stuck = first.Post.later(**handle, item={"text": "stuck"}, idempotency_key="k")
        eventually(lambda: waits_to_read(store, "sidecar_definitions"))
        with paused(first):
            blocker.commit()
            second.Post(**handle, item={"text": "through"}, deadline=40)
    # The server has ended its transaction, so it takes the step again.
    stuck.result()
    assert [event.posted.text for event in second.events() if event.HasField("posted")] == ["through", "stuck"]


def test_a_draining_replica_hands_over_without_waiting_for_the_lease(replicas, model):
    first, second = replicas(lease_ms=3_600_000, drain_ms=100)
    model.plays(hang(), "taken over")
    handle = first.handle()
    first.Wake(**handle, prompt="go")
    model.request()
    assert first.terminate() == 0
    assert second.result(handle).text == "taken over"


def test_a_host_carries_its_call_from_a_dead_replica_to_another(replicas, model):
    first, second = replicas(lease_ms=2000, host_grace_ms=1500)
    model.plays(calls("pay"), "over")
    host = first.host({"pay": None})
    handle = first.handle(tools=["pay"])
    first.Wake(**handle, prompt="pay")
    invocation = host.invocation()
    first.kill()
    moved = second.host({"pay": "paid again"}, claims=[invocation.id])
    assert second.Wait(**handle, timeout_ms=5500).result.status == pb.TASK_STATUS_TIMEOUT
    assert moved.finish(invocation, "paid").accepted
    assert (second.result(handle).tool_calls[0].result.output, moved.called) == ("paid", [])


def test_the_due_timers_of_a_dead_replica_fire_on_the_others(replicas, model):
    first, *_ = replicas(3)
    model.behaviour = lambda seen: calls("pay") if seen.turn == 1 else "gave up"
    first.host({"pay": "paid"})
    first.PutAgent(agent={"name": "a", "tools": ["pay"], "require_approval": ["pay"], "approval_timeout_ms": 4000})
    runs = [first.Run.later(agent="a", prompt=f"job {number}") for number in range(10)]
    assert {run.result().result.status for run in runs} == {pb.RUN_STATUS_PENDING}
    first.kill()
    expired = {(f"job {number}", "declined/expired: Approve pay?") for number in range(10)}
    eventually(lambda: {(*seen.said, *seen.results) for seen in model.requests if seen.results} == expired)


def test_a_session_that_was_set_aside_is_usable_once_another_replica_has_made_it_anew(replicas, store):
    first, second = replicas()
    handle = second.handle()
    query(store, "UPDATE sidecar_journal SET body = 'damaged'")
    with fails("INTERNAL"):
        first.Inspect(**handle)
    second.DeleteSession(session_id="s")
    second.handle()
    assert first.ask(handle).text == "fine"

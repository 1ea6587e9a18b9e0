"""Accounts and registrations, on several replicas."""

import random
import threading

import pytest

from tests.money.support import CHAT, account, await_waiting, billing, is_exhausted, paying, settled_account, start_run
from tests.support.contract import eventually, fails, pb
from tests.support.model import hang

pytestmark = pytest.mark.postgres
CAP = {"max_output_tokens": 2000}


def test_a_ceiling_holds_for_all_replicas_together(replicas, model):
    model.behaviour = lambda seen: billing(5, seen.body["max_tokens"])
    everyone = replicas(3)
    everyone[0].PutAccount(account={"id": "acme", "max_tokens": 40_000})
    runs = [random.choice(everyone).Run.later(account="acme", prompt="go", settings=CAP) for _ in range(90)]
    done = sum(not is_exhausted(run.result().result) for run in runs)
    billed = sum(5 + seen.body["max_tokens"] for seen in model.requests)
    assert done == len(model.requests) and 38_000 < billed == settled_account(everyone[1]).usage.total_tokens <= 40_000


def test_a_ceiling_that_another_replica_has_put_binds_the_very_next_request(replicas, model):
    first, second = replicas()
    first.PutAccount(account={"id": "acme"})
    first.Run(session_id="s", account="acme", prompt="go")
    second.PutAccount(account={"id": "acme", "max_tokens": 0})
    assert is_exhausted(first.Run(session_id="s", prompt="go").result) and len(model.requests) == 1
    second.PutAccount(account={"id": "acme", "max_tokens": 10**6})
    assert first.Run(session_id="s", retry=True).result.text == "fine"


def test_a_large_request_is_not_starved_by_the_small_ones_of_another_replica(replicas, model):
    """Each small request ends only once the next has begun, or has been held back, so some are always in flight."""
    first, second = replicas()
    first.PutAccount(account={"id": "acme", "max_tokens": 10**6})
    holds = []
    model.behaviour = lambda seen: billing(1, 1, holds[-1] if seen.said == ["small"] else None)

    def start_small():
        holds.append(threading.Event())
        session_id, count = f"small{len(holds)}", len(model.requests)
        start_run(first, session_id=session_id, account="acme", prompt="small", settings=CAP)
        handles = lambda: first.ListHandles(filter={"session_id": session_id}).handles  # noqa: E731
        eventually(lambda: len(model.requests) > count or any(pb.WAITING_ON_FUNDS in h.waiting_on for h in handles()))

    start_small()
    large = second.Run.later(session_id="s", account="acme", prompt="large", settings={"max_output_tokens": 999_000})
    await_waiting(second, "s")

    def has_run():
        start_small()
        holds[-2].set()
        return large.done()

    eventually(has_run)
    holds[-1].set()
    assert large.result().result.text == "ok"


@pytest.mark.parametrize("how", ["interrupt", "interrupt after a kill", "erase"])
def test_no_reservation_stays_where_another_replica_ends_the_task(replicas, model, how):
    driver, other = replicas(lease_ms=600_000)
    model.plays(hang("some"))
    driver.PutAccount(account={"id": "acme", "max_tokens": 10**6})
    events = driver.StreamRun(run={"session_id": "s", "account": "acme", "prompt": "go", "detach": True})
    next(event for message in events for event in message.events if event.text_delta.text)
    reserved = account(other).reserved_tokens
    if how == "interrupt after a kill":
        driver.kill()
    if how == "erase":
        other.DeleteSession(session_id="s")
    else:
        other.Interrupt(**CHAT)
    charged = settled_account(other).usage.total_tokens
    assert (0 < charged < reserved) if how == "interrupt" else (charged == reserved)


def test_every_replica_follows_the_live_hosts_of_the_others(replicas, model):
    model.behaviour = paying
    first, second = replicas(host_grace_ms=300)

    def versions(replica):
        return [tool.version for tool in replica.ListTools().tools]

    first.host({"pay": "new"}, version="new")
    old = second.host({"pay": "old"}, version="old")
    assert versions(first) == ["old"]
    old.disconnect()
    eventually(lambda: versions(first) == versions(second) == ["new"])
    with fails("BUSY"):
        second.DeleteTool(name="pay")

    second.host({"pay": "old"}, version="old")
    definition = {"tools": ["pay"], "require_approval": ["pay"]}
    requests = [first.Run(session_id=name, definition=definition, prompt="go").result.pending for name in "ab"]
    assert first.Run(session_id="a", answer={"id": requests[0].id, "ok": True}).result.text == "old"
    second.kill()
    [record] = first.Run(session_id="b", answer={"id": requests[1].id, "ok": True}).result.tool_calls
    assert (record.error_code, versions(first)) == (pb.ERROR_CODE_TOOL_CHANGED, ["new"])


def test_a_replica_that_is_full_of_waiters_takes_over_the_request_that_they_wait_for(replicas, model):
    first, second = replicas(running_tasks=1)
    model.plays(hang(), "ok")
    first.PutAccount(account={"id": "acme", "max_tokens": 4000})
    start_run(first, session_id="lost", account="acme", prompt="go", settings=CAP)
    model.request()
    waiting = start_run(second, session_id="s", account="acme", prompt="go", settings=CAP)
    await_waiting(second, "s")
    first.kill()
    assert waiting.result().result.text == "ok"

"""A replica's death is noticed by its closed connection. The leases here are far too long to end in a test."""

import contextlib

import pytest

from tests.replicas.silent_proxy import SilentProxy
from tests.replicas.support import owner, paused, start_together
from tests.support.contract import eventually, pb
from tests.support.model import calls, hang
from tests.support.postgres import PGBOUNCER, query

pytestmark = pytest.mark.postgres
HOUR_MS = 3_600_000
LIFELINES = (
    "SELECT pid, lock FROM sidecar_lifelines JOIN pg_locks ON (classid::bigint << 32 | objid::bigint) = lock"
    " WHERE locktype = 'advisory' AND mode = 'ExclusiveLock' AND replica = %s"
)


def running_task(replica, model, **definition):
    handle = replica.handle(**definition)
    replica.Wake(**handle, prompt="go")
    model.request()
    return handle


def lifeline(store, replica_name):
    """The process at the server's end, and the lock that it holds."""
    return eventually(lambda: query(store, LIFELINES, replica_name))[0]


def still_runs(replica, handle):
    """After several times as long as a takeover would take."""
    return replica.Wait(**handle, timeout_ms=2500).result.status == pb.TASK_STATUS_TIMEOUT


@pytest.mark.parametrize("count", [1, 2], ids=["by its own successor", "by a peer"])
def test_the_task_of_a_killed_replica_is_taken_over_within_its_lease(replicas, model, store, count):
    first, *peers = replicas(count, lease_ms=HOUR_MS)
    model.plays(hang(), "taken over")
    handle = running_task(first, model)
    lifeline(store, owner(store))
    first.kill()
    assert (peers[0] if peers else first.start()).result(handle).text == "taken over"


def test_a_live_replica_whose_lifeline_is_closed_keeps_its_task_and_makes_another(replicas, model, store):
    first, second = replicas(lease_ms=HOUR_MS)
    model.plays(hang(), "taken over")
    handle = running_task(first, model)
    holder = owner(store)
    pid, lock = lifeline(store, holder)
    query(store, "SELECT pg_terminate_backend(%s)", pid)
    assert still_runs(second, handle)
    assert (owner(store), len(model.requests)) == (holder, 1)
    assert lifeline(store, holder)[1] != lock
    first.kill()
    assert second.result(handle).text == "taken over"


def test_a_paused_replica_keeps_its_lease_until_its_lifeline_closes_and_then_stores_nothing(replicas, model, store):
    first, second = replicas(lease_ms=HOUR_MS)
    stale, fresh = calls("pay", hold=hang().hold), hang("fresh")
    model.plays(stale, fresh)
    host = first.host({"pay": "paid"})
    handle = running_task(first, model, tools=["pay"])
    pid, _ = lifeline(store, owner(store))
    with paused(first):
        assert still_runs(second, handle) and len(model.requests) == 1
        stale.hold.set()
        query(store, "SELECT pg_terminate_backend(%s)", pid)
        model.request(1)
    assert still_runs(first, handle)
    fresh.hold.set()
    assert (first.result(handle).text, host.called, len(model.requests)) == ("fresh", [], 2)


def test_a_restart_of_the_database_is_not_the_death_of_a_replica(replicas, daemons, model, postgres, store):
    [first] = replicas(1, lease_ms=HOUR_MS)
    model.plays(turn := hang("kept"))
    handle = running_task(first, model)
    lifeline(store, owner(store))
    with paused(first):
        # Unlike a crash, this keeps what unlogged tables have.
        postgres.stop("fast")
        postgres.start()
        assert query(store, "SELECT count(*) FROM sidecar_lifelines") == [(1,)]
        second = daemons(limits={"lease_ms": HOUR_MS}).start()
        assert still_runs(second, handle)
    turn.hold.set()
    assert (second.result(handle).text, len(model.requests)) == ("kept", 1)


def test_behind_a_proxy_only_the_lease_counts(replicas, daemons, model, postgres, store):
    """A proxy that restarts closes every connection of a replica that is alive."""
    [second] = replicas(1, lease_ms=HOUR_MS)
    with contextlib.closing(SilentProxy(postgres.port, b"never sent")) as proxy:
        first = daemons(store=store.replace(f":{postgres.port}/", f":{proxy.port}/"), limits={"lease_ms": HOUR_MS})
        model.plays(turn := hang("kept"))
        handle = running_task(first.start(), model)
        assert still_runs(second, handle)
        assert [name == owner(store) for (name,) in query(store, "SELECT replica FROM sidecar_lifelines")] == [False]
        turn.hold.set()
        assert second.result(handle).text == "kept"


@pytest.mark.skipif(not PGBOUNCER, reason="pgbouncer is not installed")
def test_behind_a_pooler_only_the_lease_counts(daemons, model, postgres, store):
    """The pooler closes its connections to the server as it sees fit, and tells no replica."""
    with postgres.pooled(store) as url:
        first, second = start_together([daemons(store=url, limits={"lease_ms": HOUR_MS}) for _ in range(2)])
        model.plays(turn := hang("kept"))
        handle = running_task(first, model)
        with paused(first):
            others = "datname = current_database() AND pid <> pg_backend_pid()"
            query(store, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")
            assert still_runs(second, handle)
            assert query(store, "SELECT * FROM sidecar_lifelines") == []
        turn.hold.set()
        assert (second.result(handle).text, len(model.requests)) == ("kept", 1)

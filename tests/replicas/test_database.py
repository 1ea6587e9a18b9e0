"""A database that restarts, hangs, is out of connections, or is new."""

import asyncio
import base64
import contextlib
import socket
import subprocess

import psycopg
import pytest

from tests.replicas.silent_proxy import SilentProxy
from tests.replicas.support import start_together
from tests.support.contract import eventually, fails, pb
from tests.support.daemon import COMMAND, clean_environment
from tests.support.invariants import check_store
from tests.support.model import calls, hang
from tests.support.postgres import query
from toolnexus_sidecar.store.errors import CannotOpen
from toolnexus_sidecar.store.postgres_link import LAPSED, connect_migrated
from toolnexus_sidecar.store.postgres_pool import Pool, Server
from toolnexus_sidecar.store.schema import MIGRATIONS

pytestmark = pytest.mark.postgres


@contextlib.contextmanager
def stopped(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


def recovered(replicas, times):
    eventually(lambda: all(each.log().count("the store works again") >= times for each in replicas))
    eventually(lambda: all(each.health() == "SERVING" for each in replicas))


def migrate_together(url, count):
    async def one():
        await (await connect_migrated(url)).close()

    async def everyone():
        await asyncio.gather(*(one() for _ in range(count)))

    asyncio.run(everyone())


def test_replicas_that_start_together_migrate_once(store):
    migrate_together(store, 12)
    assert query(store, "SELECT number FROM sidecar_meta WHERE name = 'format'") == [(len(MIGRATIONS),)]


def test_a_database_of_a_newer_format_is_refused_untouched(store):
    migrate_together(store, 1)
    query(store, "UPDATE sidecar_meta SET number = 99 WHERE name = 'format'")
    before = query(store, "SELECT xmin::text, * FROM sidecar_meta ORDER BY name")
    with pytest.raises(CannotOpen, match="format 99, from a newer"):
        migrate_together(store, 1)
    assert query(store, "SELECT xmin::text, * FROM sidecar_meta ORDER BY name") == before


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    query(postgres.url(), "CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(CannotOpen, match="encoding LATIN1"):
        migrate_together(postgres.url("latin"), 1)


@pytest.mark.filterwarnings("ignore:using 'notifies")
def test_a_pooled_connection_keeps_no_stray_notification(store):
    async def kept():
        await (pool := Pool(Server(store), 1, 30)).open()
        connection = await pool.borrow()
        await pool.send(connection, [("LISTEN stray", ()), ("NOTIFY stray", ())])
        await pool.send(connection, [("SELECT 1", ())])
        notices = [notice async for notice in connection.notifies(timeout=0)]
        await pool.give_back(connection)
        await pool.close()
        return notices

    assert asyncio.run(kept()) == []


def test_a_restart_gives_unavailable_and_then_the_task_goes_on(replicas, model, postgres):
    pair = first, second = replicas(lease_ms=60_000)
    model.plays(turn := hang("kept"))
    handle = first.handle()
    first.Wake(**handle, prompt="go")
    model.request()
    views, events = second.WatchHandles(deadline=40), second.Watch(session_id="s")
    assert next(views).synced and next(events).session_uid
    with stopped(postgres):
        turn.hold.set()
        for replica in pair:
            eventually(lambda each=replica: each.health() == "NOT_SERVING")
            with fails("UNAVAILABLE"):
                replica.Post(**handle, item={"text": "refused"})
            # More reads than it has dead connections, so that some would wait for a new one.
            for _ in range(20):
                with fails("UNAVAILABLE"):
                    replica.Inspect(**handle, deadline=15)
    # Transaction ids may be used again after a crash, so a follower of handles must list anew.
    with fails("UNAVAILABLE"):
        list(views)
    eventually(lambda: [replica.health() for replica in pair] == ["SERVING"] * 2)
    assert (second.result(handle).text, len(model.requests)) == ("kept", 1)
    assert second.Inspect(**handle).handle.inbox_size == 0
    first.CloseHandle(session_id="s")
    assert [event for message in events for event in message.events] == first.events()


def test_replicas_go_by_what_a_standby_that_lagged_has(replicas, model, postgres):
    pair = first, second = replicas()
    model.plays(calls("pay"), "over")
    host = first.host({"pay": "paid"})
    handle = first.handle(tools=["pay"])
    events = first.Watch(session_id="s")
    next(events)

    with postgres.forgetting():
        recovered(pair, 1)
        first.PutAgent(agent={"name": "forgotten"})
        first.Post(**handle, item={"text": "forgotten"})
    recovered(pair, 2)
    # Its sequences are given out again, so the watcher must start over.
    with fails("UNAVAILABLE"):
        list(events)
    assert first.Inspect(**handle).handle.inbox_size == 0
    second.PutAgent(agent={"name": "worker", "tools": ["pay"], "require_approval": ["pay"]})
    assert (first.ask(handle).status, host.called) == (pb.TASK_STATUS_PENDING, [])


def test_a_failover_stops_only_the_work_that_the_standby_has_not_heard_of(replicas, model, postgres):
    [replica] = replicas(1, lease_ms=60_000)
    model.behaviour = lambda seen: (
        hang("some text") if seen.system == "talker" else "".join(seen.results) or calls("pay")
    )
    host = replica.host({"pay": None})
    known, forgotten, talker = (replica.handle(name, tools=["pay"]) for name in ("known", "forgotten", "talker"))
    replica.Wake(**known, prompt="go")
    host.invocation()
    with postgres.forgetting():
        recovered([replica], 1)
        replica.Wake(**forgotten, prompt="go")
        host.invocation(1)
        events = replica.Watch(session_id="s", include_deltas=True)
        replica.Wake(**talker, prompt="go")
        next(event for message in events for event in message.events if event.text_delta.text == "some text")
    recovered([replica], 2)
    assert [each.invocation_id for each in eventually(lambda: host.cancellations)] == [host.invocation(1).id]
    assert host.finish(host.invocation(), "paid").accepted
    assert replica.result(known).text == "paid"
    eventually(lambda: model.request(2).aborted)


def test_the_hold_on_a_lease_is_found_by_its_index(store):
    """A scan for each lease would lose them all at a few thousand tasks."""
    migrate_together(store, 1)
    with psycopg.connect(store) as connection:
        connection.execute("SET enable_seqscan = off")
        plan = connection.execute(f"EXPLAIN SELECT {LAPSED} FROM sidecar_sessions WHERE id = 's'").fetchall()
    assert any("Index Cond: (held = " in line for (line,) in plan), plan


def test_a_replica_whose_database_hangs_stops_its_effects_and_says_so(replicas, model, postgres):
    [replica] = replicas(1, lease_ms=2000)
    model.plays(hang(), "again")
    handle = replica.handle()
    replica.Wake(**handle, prompt="go")
    model.request()
    with postgres.paused():
        posting = replica.Post.later(**handle, item={"text": "x"}, idempotency_key="k", deadline=40)
        eventually(lambda: model.request().aborted)
        eventually(lambda: replica.health() == "NOT_SERVING")
        with fails("UNAVAILABLE"):
            posting.result()
    eventually(lambda: replica.health() == "SERVING")
    assert replica.result(handle).text == "again"


def test_a_replica_recovers_on_its_own_connections_where_the_database_takes_no_more(daemons, store):
    name = store.rpartition("/")[2]
    query(store, f"CREATE ROLE {name} LOGIN; ALTER DATABASE {name} OWNER TO {name}")
    replica = daemons(store=store.replace("//postgres@", f"//{name}@")).start()
    handle = replica.handle()
    query(store, f"ALTER ROLE {name} CONNECTION LIMIT 1")
    query(store, "ALTER TABLE sidecar_journal ADD CONSTRAINT broken CHECK (false) NOT VALID")
    with fails("UNAVAILABLE"):
        replica.Post(**handle, item={"text": "x"})
    query(store, "ALTER TABLE sidecar_journal DROP CONSTRAINT broken")
    eventually(lambda: "the store works again" in replica.log())
    assert replica.ask(handle).text == "fine"


def test_a_commit_whose_answer_is_lost_is_not_repeated_by_a_retry(replicas, store):
    [replica] = replicas(1)
    handle = replica.handle()
    name = store.rpartition("/")[2]
    # A commit now waits for a standby that never comes, after it has taken effect.
    query(store, "ALTER SYSTEM SET synchronous_standby_names = 'absent'")
    try:
        with psycopg.connect(store, autocommit=True) as admin:
            admin.execute("SELECT pg_reload_conf()")
            waiting = f"FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND datname = '{name}'"
            for number in range(100):
                post = {**handle, "item": {"channel": "timer", "text": "x"}, "idempotency_key": str(number)}
                posting = replica.Post.later(**post)
                eventually(lambda each=posting: each.done() or admin.execute(f"SELECT 1 {waiting}").fetchall())
                if not posting.done():
                    break
            admin.execute(f"SELECT pg_terminate_backend(pid) {waiting}")
            with fails("UNAVAILABLE"):
                posting.result()
    finally:
        query(store, "ALTER SYSTEM RESET synchronous_standby_names")
        query(store, "SELECT pg_reload_conf()")
    eventually(lambda: "the store works again" in replica.log())
    stored = replica.events()
    assert sum(event.HasField("posted") for event in stored) == number + 1
    replica.Post(**post)
    assert replica.events() == stored


def test_migrate_moves_a_sqlite_store_whole_and_only_into_an_empty_database(daemons, model, store, tmp_path):
    def migrate():
        command = [*COMMAND, "migrate", store, "--store", source]
        return subprocess.run(command, env=clean_environment(), capture_output=True, text=True)

    old = daemons(store=(source := f"sqlite:///{tmp_path}/old.db")).start()
    model.plays(calls(("pay", {"cents": 5})), hang(), "finished")
    old.host({"pay": "paid"})
    old.CreateSession(session_id="s", labels={"tenant": "nul\0"})
    suspended, running = old.handle(tools=["pay"], require_approval=["pay"]), old.handle("other", "t")
    request = old.ask(suspended, idempotency_key="k").pending
    old.Wake(**running, prompt="go")
    model.request(1)
    events = old.events()
    assert "in use" in migrate().stderr
    old.kill()
    assert "Moved 2 sessions" in migrate().stdout
    assert "was moved to PostgreSQL" in migrate().stderr
    assert old.launch().process.wait(60) == 1 and "its tasks would run twice" in old.log()
    # A file that is refused is not marked.
    other = daemons(store=(source := f"sqlite:///{tmp_path}/other.db")).start()
    other.kill()
    assert "has sessions already" in migrate().stderr
    other.start()
    [new] = start_together([daemons()])
    assert (new.events(), new.result(running).text) == (events, "finished")
    assert new.Wake(**suspended, prompt="begin", idempotency_key="k").task == 1
    [view] = new.ListHandles(filter={"labels": {"tenant": "nul\0"}}).handles
    assert (view.state, list(view.open_requests)) == (pb.HANDLE_STATE_SUSPENDED, [request])
    host = new.host({"pay": "paid"})
    new.Resume(session_id="s", answer={"id": request.id, "ok": True})
    assert new.result(suspended).text == "finished"
    assert [each.call.arguments_json for each in host.invocations] == ['{"cents": 5}']
    assert check_store(store).keys() == {"s", "t"}


@pytest.mark.parametrize("was_committed", [False, True])
def test_a_migrate_that_is_killed_at_its_commit_leaves_the_file_marked_and_can_be_run_again(
    daemons, store, tmp_path, was_committed
):
    path = tmp_path / "old.db"
    old = daemons(store=f"sqlite:///{path}").start()
    old.Run(session_id="s", prompt="go")
    old.kill()
    daemons().start().terminate()
    # The commit waits in this trigger for a lock that the test holds.
    query(
        store,
        "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';"
        " CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON sidecar_sessions INITIALLY DEFERRED"
        " FOR EACH ROW EXECUTE FUNCTION wait()",
    )
    command = [*COMMAND, "migrate", store, "--store", f"sqlite:///{path}"]
    with psycopg.connect(store, autocommit=True) as holder:
        holder.execute("SELECT pg_advisory_lock(1)")
        moving = subprocess.Popen(command, env=clean_environment())
        waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
        [backend] = eventually(lambda: holder.execute(waiting).fetchone())
        moving.kill()
        moving.wait()
        if not was_committed:
            holder.execute("SELECT pg_terminate_backend(%s, 30000)", [backend])
    eventually(lambda: len(query(store, "SELECT 1 FROM sidecar_sessions")) == was_committed)

    assert old.launch().process.wait(60) == 1 and "run `migrate` to that database again" in old.log()
    assert "Moved 1 sessions" in subprocess.check_output(command, env=clean_environment(), text=True)
    assert check_store(store).keys() == {"s"}


def test_a_commit_that_a_crash_lost_is_not_acknowledged_however_late_its_connection_ends(daemons, postgres, store):
    """By then, the database has given the transaction's id to another, which has committed."""
    with contextlib.closing(SilentProxy(postgres.port, base64.b64encode(b"xxxxxx"))) as proxy:
        proxied = store.replace(f":{postgres.port}/", f":{proxy.port}/")
        replica = daemons(store=proxied, limits={"lease_ms": 15000}).start()
        handle = replica.handle()
        posting = replica.Post.later(**handle, item={"text": "x" * 12})
        eventually(lambda: proxy.silent)
        postgres.stop()
        postgres.start()
        eventually(lambda: "the store works again" in replica.log())
        proxy.silent.shutdown(socket.SHUT_RDWR)
        with fails("UNAVAILABLE"):
            posting.result()

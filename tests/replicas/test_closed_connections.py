"""A connection that the server closes is no outage: the server is still there."""

import threading

import grpc
import psycopg
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.replicas.support import views_until
from tests.support.contract import eventually, fails
from tests.support.model import calls, hang
from tests.support.postgres import Postgres, query

pytestmark = pytest.mark.postgres
RUNS = 20
END_CONNECTIONS = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND "


@pytest.fixture(scope="module")
def postgres():
    """A transaction that sets `synchronous_commit` commits, and then waits for a standby that never comes."""
    server = Postgres("-c synchronous_standby_names=absent -c synchronous_commit=local")
    yield server
    server.close()


class Witness:
    """Holds the streams that an outage would change or end."""

    def __init__(self, replica):
        self._replica = replica
        self._health = HealthStub(replica.channel).Watch(HealthCheckRequest(), timeout=100)
        assert next(self._health).status == HealthCheckResponse.SERVING
        self._views = replica.WatchHandles()
        assert next(self._views).synced

    def check_no_outage(self):
        self._replica.handle(session_id="last")
        views_until(self._views, "handles", lambda view: view.session_id == "last")
        # The kill ends the health stream, after any change that was sent on it.
        self._replica.kill()
        with pytest.raises(grpc.RpcError):
            pytest.fail(f"health changed to {next(self._health)}")


def run_across(replica, model, disturb):
    """Has runs in flight while `disturb` is called, and checks that they and later ones succeed."""
    witness = Witness(replica)
    model.plays(turn := hang("fine"))
    runs = [replica.Run.later(prompt="go") for _ in range(RUNS)]
    eventually(lambda: len(model.requests) == RUNS or any(run.done() for run in runs))
    disturb()
    turn.hold.set()
    runs += [replica.Run.later(prompt="go") for _ in range(RUNS)]
    assert [run.result().result.text for run in runs] == ["fine"] * len(runs)
    assert len(model.requests) == len(runs)
    witness.check_no_outage()


def test_idle_connections_that_an_operator_ends_fail_no_call(replicas, model, store):
    [replica] = replicas(1, lease_ms=15_000)

    def end_idle_connections():
        assert query(store, END_CONNECTIONS + "state = 'idle'")

    run_across(replica, model, end_idle_connections)


def test_idle_connections_that_time_out_fail_no_call(replicas, model, postgres, store):
    if int(query(store, "SHOW server_version_num")[0][0]) < 140_000:
        pytest.skip("idle_session_timeout needs PostgreSQL 14")
    database = store.rpartition("/")[2]
    query(store, f"ALTER DATABASE {database} SET idle_session_timeout = '500ms'")
    [replica] = replicas(1, lease_ms=15_000)

    def outlast_the_timeout():
        with psycopg.connect(store, autocommit=True) as idle:
            pid = idle.info.backend_pid
            eventually(lambda: not query(postgres.url(), "SELECT 1 FROM pg_stat_activity WHERE pid = %s", pid))

    run_across(replica, model, outlast_the_timeout)
    query(postgres.url(), f"ALTER DATABASE {database} RESET idle_session_timeout")


@pytest.mark.parametrize("committed", [False, True], ids=["before its commit", "after its commit"])
def test_a_connection_that_is_ended_within_a_step_fails_no_call_and_repeats_nothing(replicas, model, store, committed):
    [replica] = replicas(1, lease_ms=15_000)
    witness = Witness(replica)
    model.plays(turn := calls("pay", hold=threading.Event()), "fine")
    host = replica.host({"pay": None})
    handle = replica.handle(tools=["pay"])
    # A sequence is not rolled back, so only the first attempt at a step stalls.
    stall = "set_config('synchronous_commit', 'on', true)" if committed else "pg_sleep(60)"
    query(
        store,
        f"""CREATE SEQUENCE appends START 2;
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN IF nextval('appends') = 1 THEN PERFORM {stall}; END IF; RETURN NULL; END $$;
        CREATE TRIGGER stall AFTER INSERT ON sidecar_journal EXECUTE FUNCTION stall()""",
    )

    def cut_off(start_step):
        query(store, "SELECT setval('appends', 1, false)")
        started = start_step()
        eventually(lambda: query(store, END_CONNECTIONS + "wait_event IN ('PgSleep', 'SyncRep')"))
        return started

    # None of these calls has an idempotency key.
    cut_off(lambda: replica.Post.later(**handle, item={"text": "once"})).result()
    assert replica.Inspect(**handle).handle.inbox_size == 1
    assert cut_off(lambda: replica.Wake.later(**handle, prompt="go")).result().task == 1
    model.request()
    cut_off(turn.hold.set)
    paid = {"session_id": "s", "invocation_id": host.invocation().id, "result": {"output": "paid"}}
    assert cut_off(lambda: replica.CompleteToolCall.later(**paid)).result().accepted

    result = replica.result(handle)
    assert (result.task, result.text) == (1, "fine")
    assert [record.result.output for record in result.tool_calls] == ["paid"]
    assert host.called == ["pay"]
    assert len(model.requests) == 2
    witness.check_no_outage()


def test_a_commit_whose_confirmation_times_out_on_a_lock_is_not_taken_again(replicas, store):
    query(store, f"ALTER DATABASE {store.rpartition('/')[2]} SET lock_timeout = '300ms'")
    [replica] = replicas(1, lease_ms=15_000)
    handle = replica.handle()
    query(
        store,
        """CREATE SEQUENCE appends;
        CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('appends') = 1 THEN PERFORM set_config('synchronous_commit', 'on', true); END IF; RETURN NULL;
        END $$;
        CREATE TRIGGER stall AFTER INSERT ON sidecar_journal EXECUTE FUNCTION stall()""",
    )
    with psycopg.connect(store) as blocker:
        # A replica writes this row to learn that its commit has reached the standby.
        blocker.execute("SELECT 1 FROM sidecar_meta WHERE name = 'probe' FOR UPDATE")
        posting = replica.Post.later(**handle, item={"text": "once"})
        eventually(lambda: query(store, END_CONNECTIONS + "wait_event = 'SyncRep'"))
        with fails("UNAVAILABLE"):
            posting.result()
    eventually(lambda: replica.health() == "SERVING")
    assert replica.Inspect(**handle).handle.inbox_size == 1

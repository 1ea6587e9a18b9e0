"""Which replica's host gets a call."""

import signal

import pytest

from tests.support.contract import eventually, pb
from tests.support.model import calls
from tests.support.postgres import query

pytestmark = pytest.mark.postgres


def test_a_call_prefers_the_schema_that_its_task_saw_to_the_host_next_door(replicas, model):
    first, second = replicas()
    model.behaviour = lambda seen: "over" if seen.results else calls("pay")
    first.host({"pay": "dollars"}, input_schema_json='{"type": "object", "title": "dollars"}')
    new = second.host({"pay": "cents"}, input_schema_json='{"type": "object", "title": "cents"}')
    handle = first.handle(tools=["pay"])
    assert first.ask(handle).tool_calls[0].result.output == "cents"
    new.disconnect()
    eventually(lambda: second.ListTools().tools[0].connected_hosts == 0)
    assert first.ask(handle).tool_calls[0].result.output == "dollars"


def test_a_draining_replica_takes_no_more_calls_of_the_others(replicas, model):
    first, second = replicas(drain_ms=600_000)
    model.plays(calls("t", "t"), "over")
    leaving = second.host({"t": None}, max_concurrent=1)
    handle = first.handle(tools=["t"])
    first.Wake(**handle, prompt="go")
    invocation = leaving.invocation()
    second.process.send_signal(signal.SIGTERM)
    eventually(lambda: second.health() == "NOT_SERVING")
    leaving.finish(invocation, "leaving")
    assert second.process.wait(30) == 0
    first.host({"t": "staying"})
    assert [record.result.output for record in first.result(handle).tool_calls] == ["leaving", "staying"]


def test_a_backlog_behind_a_full_host_is_not_loaded_again_and_again(replicas, model, store):
    first, second = replicas(lease_ms=60_000)
    model.behaviour = lambda seen: "over" if seen.results else calls("t")
    full = second.host({"t": None}, max_concurrent=1)
    first.PutAgent(agent={"name": "a", "tools": ["t"]})
    runs = [first.Run.later(agent="a", prompt="go") for _ in range(200)]
    clock = first.handle()
    eventually(lambda: query(store, "SELECT count(waiting) FROM sidecar_sessions") == [(199,)], 60)

    def locked_during_a_second():
        """A row's xmax names the last transaction that locked it."""
        before = set(query(store, "SELECT uid, xmax::text FROM sidecar_sessions"))
        assert first.Wait(**clock, timeout_ms=1000).result.status == pb.TASK_STATUS_TIMEOUT
        return set(query(store, "SELECT uid, xmax::text FROM sidecar_sessions")) - before

    eventually(lambda: not locked_during_a_second(), 10)
    second.host({"t": "ok"}, max_concurrent=4)
    full.finish(full.invocation(), "ok")
    full.disconnect()
    assert {run.result().result.text for run in runs} == {"over"}


def test_a_backlog_goes_to_a_host_with_another_schema_where_there_is_no_other(replicas, model):
    first, second = replicas(lease_ms=60_000)
    model.behaviour = lambda seen: seen.results[0] if seen.results else calls("t")
    first.host({"t": None}).disconnect()
    eventually(lambda: first.ListTools().tools[0].connected_hosts == 0)
    runs = [first.Run.later(definition={"tools": ["t"]}, prompt="go") for _ in range(300)]
    model.request(299)
    second.host({"t": "new"}, input_schema_json='{"type": "object", "title": "new"}')
    assert {run.result().result.text for run in runs} == {"new"}


def test_a_call_of_another_replica_takes_turns_with_local_ones(replicas, model, store):
    first, second = replicas(lease_ms=60_000)
    model.behaviour = lambda seen: "over" if seen.results else calls(*["t"] * int(seen.said[0]))
    host = second.host({"t": None}, max_concurrent=1)
    local, foreign = second.handle(tools=["t"]), first.handle(session_id="foreign", tools=["t"])
    second.Wake(**local, prompt="40")
    host.invocation()
    first.Wake(**foreign, prompt="1")
    eventually(lambda: first.Inspect(**foreign).handle.waiting_on == [pb.WAITING_ON_HOST])
    assert first.Wait(**foreign, timeout_ms=1500).result.status == pb.TASK_STATUS_TIMEOUT
    second.Wake(**second.handle(session_id="later", tools=["t"]), prompt="40")
    eventually(lambda: query(store, "SELECT count(waiting) FROM sidecar_sessions") == [(3,)])
    for index in range(3):
        host.finish(host.invocation(index), "ok")
    assert [host.invocation(index).session_id for index in (1, 2, 3)] == ["s", "foreign", "later"]

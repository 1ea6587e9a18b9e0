"""A source that has not listed its tools holds up only the tasks that may name them, and only until its timeout."""

import shlex
import time

import pytest

from tests.support.contract import eventually, fails, pb
from tests.support.invariants import check_store
from tests.support.model import calls, hang
from tests.tools.bench import raw_server

LEAST_WAIT_SECONDS = 10


def starting_until(gate):
    """An MCP server that does not answer until the file exists."""
    return raw_server("gated", gate)


def down_until(gate):
    """An MCP server that exits at once until the file exists."""
    server = raw_server()
    serve = shlex.join([server["command"], *server["args"]])
    return {"command": "sh", "args": ["-c", f"test -e {shlex.quote(str(gate))} && exec {serve}"]}


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


def waiting_on(daemon, handle):
    return list(daemon.Inspect(**handle).handle.waiting_on)


@pytest.mark.parametrize("server", [starting_until, down_until])
def test_a_task_waits_for_its_source_while_its_session_goes_on(daemons, model, store, gate, server):
    daemon = daemons(mcp={"mcpServers": {"late": server(gate)}}).start()
    model.behaviour = lambda seen: calls(seen.said[0]) if seen.turn == 1 else "fine"
    host = daemon.host({"pay": None})
    payer = daemon.handle("payer", tools=["pay"])
    daemon.Wake(**payer, prompt="pay")
    invocation = host.invocation()

    waiter = daemon.handle("waiter", tools=["late_echo"])
    assert daemon.Wake(**waiter, prompt="late_echo").queued
    assert waiting_on(daemon, waiter) == [pb.WAITING_ON_SOURCE]
    assert host.finish(invocation, "paid").accepted
    assert daemon.result(payer).text == "fine"
    assert waiting_on(daemon, waiter) == [pb.WAITING_ON_SOURCE]

    gate.touch()
    [record] = daemon.result(waiter).tool_calls
    assert record.result.output == '["echo", {}]'
    check_store(store)


def test_a_waiting_task_can_be_interrupted_and_another_survives_a_kill(daemons, model, store, gate):
    daemon = daemons(mcp={"mcpServers": {"late": starting_until(gate)}}).start()
    dropped, kept = (daemon.handle(name, tools=["late_*"]) for name in ("dropped", "kept"))
    assert daemon.Wake(**dropped, prompt="dropped").queued
    assert daemon.Wake(**kept, prompt="kept").queued
    daemon.Interrupt(**dropped)
    assert daemon.result(dropped).status == pb.TASK_STATUS_INTERRUPTED

    daemon.restart()
    assert waiting_on(daemon, kept) == [pb.WAITING_ON_SOURCE]
    assert waiting_on(daemon, dropped) == []
    gate.touch()
    assert daemon.result(kept).text == "fine"
    [request] = model.requests
    assert request.said == ["kept"]
    assert "late_echo" in request.tools
    check_store(store)


def test_queued_tasks_survive_a_restart_during_which_their_source_is_down(daemons, model, store, gate):
    gate.touch()
    daemon = daemons(mcp={"mcpServers": {"late": down_until(gate)}}, limits={"lease_ms": 1000}).start()
    model.plays(turn := hang("fine"))
    handle = daemon.handle(tools=["late_echo"])
    tasks = [daemon.Wake(**handle, prompt=prompt).task for prompt in ("one", "two", "three")]
    model.request()
    gate.unlink()
    daemon.restart()
    eventually(lambda: daemon.ListTools().sources[0].state == "down")

    turn.hold.set()
    assert daemon.result(handle, tasks[0]).text == "fine"
    view = daemon.Inspect(**handle).handle
    assert view.queued_tasks == 2
    assert view.waiting_on == [pb.WAITING_ON_SOURCE]
    gate.touch()
    assert [daemon.result(handle, task).text for task in tasks] == ["fine"] * 3
    assert all("late_echo" in request.tools for request in model.requests)
    check_store(store)


@pytest.mark.sqlite
def test_the_wait_ends_at_the_timeout_where_a_name_is_not_found_and_a_pattern_matches_none(daemons, model, gate):
    servers = {"slow": starting_until(gate), "dead": down_until(gate)}
    launched = time.monotonic()
    daemon = daemons(mcp={"mcpServers": {name: each | {"timeout": 5000} for name, each in servers.items()}}).start()
    by_name = [daemon.handle(f"{name}-name", tools=[f"{name}_echo"]) for name in servers]
    by_pattern = [daemon.handle(f"{name}-pattern", tools=[f"{name}_*"]) for name in servers]
    for handle in by_name + by_pattern:
        assert daemon.Wake(**handle, prompt=handle["handle_id"]).queued

    for handle in by_name:
        result = daemon.result(handle)
        assert result.status == pb.TASK_STATUS_ERROR
        assert result.failure.code == pb.ERROR_CODE_NOT_FOUND
    assert [daemon.result(handle).text for handle in by_pattern] == ["fine", "fine"]
    assert [request.tools for request in model.requests] == [[], []]
    # A server that is down is waited for until its timeout, and one that is starting for no less than the least.
    asked = {request.said[0]: request.time - launched for request in model.requests}
    assert 5 <= asked["root/dead-pattern.4"] < asked["root/slow-pattern.3"]
    assert asked["root/slow-pattern.3"] >= LEAST_WAIT_SECONDS
    # The timeout counts from the daemon's start, so a later task does not wait again.
    assert not daemon.Wake(**by_pattern[0], prompt="again").queued


@pytest.mark.sqlite
def test_tasks_that_wait_for_a_source_count_as_running_for_the_limit(daemons, gate):
    daemon = daemons(limits={"running_tasks": 2}, mcp={"mcpServers": {"late": starting_until(gate)}}).start()
    *admitted, refused = (daemon.handle(session_id=f"s{number}", tools=["late_echo"]) for number in range(3))
    for handle in admitted:
        assert daemon.Wake(**handle, prompt="go").queued
    with fails("OVERLOADED"):
        daemon.Wake(**refused, prompt="go")

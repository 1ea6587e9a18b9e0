"""Backlogs: sessions take turns at a busy host or model, and a call that waited still has its whole timeout."""

import time

import pytest

from tests.support.contract import eventually, pb
from tests.support.invariants import check_store
from tests.support.model import calls, hang

BATCH = 20
# What goes before the other session: the batch's first, which already has the place, and at most one more turn.
MOST_AHEAD = 2


def await_waiting_on(daemon, handle, what):
    eventually(lambda: what in daemon.Inspect(**handle).handle.waiting_on)


@pytest.mark.parametrize("tools", [1, 10], ids=["of one tool", "over many tools"])
def test_a_batch_of_calls_takes_turns_with_another_session_at_a_busy_host(daemon, model, tools):
    names = [f"tool{number}" for number in range(tools)]
    first_replies = {"batch": calls(*names * (BATCH // tools)), "single": calls(names[-1])}
    model.behaviour = lambda seen: first_replies[seen.said[0]] if seen.turn == 1 else "fine"
    host = daemon.host(dict.fromkeys(names), max_concurrent=1)
    handles = [daemon.handle(name, name, tools=names) for name in first_replies]
    for handle in handles:
        daemon.Wake(**handle, prompt=handle["session_id"])
        await_waiting_on(daemon, handle, pb.WAITING_ON_HOST)

    for index in range(BATCH + 1):
        assert host.finish(host.invocation(index), "done").accepted
    assert [invocation.session_id for invocation in host.invocations].index("single") <= MOST_AHEAD
    assert [daemon.result(handle).text for handle in handles] == ["fine", "fine"]


def test_a_batch_of_tasks_takes_turns_with_another_session_at_a_busy_model(daemons, model):
    daemon = daemons(models={"default": model.settings(max_concurrent_requests=1)}).start()
    model.plays(turn := hang("fine"))
    daemon.CreateSession(session_id="batch", budget={"max_concurrent": BATCH})
    handles = [daemon.handle(session_id=session_id) for session_id in ["batch"] * BATCH + ["single"]]
    for handle in handles:
        daemon.Wake(**handle, prompt=handle["session_id"])
        await_waiting_on(daemon, handle, pb.WAITING_ON_MODEL)

    turn.hold.set()
    assert {daemon.result(handle).text for handle in handles} == {"fine"}
    assert [request.said[0] for request in model.requests].index("single") <= MOST_AHEAD


def test_a_call_has_its_timeout_for_the_wait_for_a_host_and_again_for_its_run(daemon, model, store):
    timeout_ms = 4000
    model.plays(calls("pay", "pay", "pay"), "fine")
    host = daemon.host({"pay": None}, max_concurrent=1, timeout_ms=timeout_ms)
    handle = daemon.handle(tools=["pay"])
    daemon.Wake(**handle, prompt="go")
    first = host.invocation(0)
    # The other two calls spend half of their wait behind the first.
    assert daemon.Wait(**handle, timeout_ms=timeout_ms // 2).result.status == pb.TASK_STATUS_TIMEOUT
    freed_ms = time.time() * 1000
    host.finish(first, "first")

    second = host.invocation(1)
    # A replica's clock may be 100 ms off its database's.
    assert second.deadline.ToMilliseconds() >= freed_ms + timeout_ms - 200
    # The third call's wait runs out behind the second, which still has half of its run left by then.
    eventually(lambda: pb.WAITING_ON_HOST not in daemon.Inspect(**handle).handle.waiting_on)
    assert host.finish(second, "second").accepted
    records = daemon.result(handle).tool_calls
    assert [record.result.output for record in records] == ["first", "second", ""]
    assert records[2].error_code == pb.ERROR_CODE_TOOL_UNAVAILABLE
    assert len(host.invocations) == 2
    check_store(store)

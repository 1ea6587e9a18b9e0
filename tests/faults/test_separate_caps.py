"""Each kind of stream and of call has its cap to itself, so that readers cannot lock out those who do the work."""

import pytest

from tests.support.contract import error_info, eventually, fails, pb
from tests.support.model import calls, hang

pytestmark = pytest.mark.sqlite


def test_watchers_hosts_and_streamed_runs_each_have_the_cap_on_streams(daemons, model):
    daemon = daemons(limits={"streams": 2}).start()
    daemon.handle()
    watchers = [daemon.Watch(session_id="s"), daemon.WatchHandles()]
    for watcher in watchers:
        next(watcher)
    with fails("OVERLOADED"):
        next(daemon.Watch(session_id="s"))
    with fails("OVERLOADED"):
        next(daemon.WatchHandles())

    hosts = [daemon.host({"pay": None}, max_concurrent=1) for _ in range(2)]
    with fails("OVERLOADED"):
        daemon.host({"pay": None})

    model.behaviour = lambda seen: calls("pay") if seen.turn == 1 else "fine"
    run = {"definition": {"tools": ["pay"]}, "prompt": "go"}
    streams = [daemon.StreamRun(run=run) for _ in range(2)]
    invocations = [host.invocation() for host in hosts]
    with fails("OVERLOADED"):
        next(daemon.StreamRun(run=run))

    for host, invocation in zip(hosts, invocations, strict=True):
        host.finish(invocation, "paid")
    assert [list(stream)[-1].result.text for stream in streams] == ["fine", "fine"]


def test_reads_and_other_calls_each_have_the_cap_on_calls(daemons, model):
    daemon = daemons(limits={"calls": 2}).start()
    model.plays(turn := hang("fine"))
    handle = daemon.handle()
    waits = [daemon.Wait.later(**handle) for _ in range(3)]
    [refused] = eventually(lambda: [wait for wait in waits if wait.done()])
    assert error_info(refused.exception()).reason == "OVERLOADED"
    waits.remove(refused)

    daemon.Wake(**handle, prompt="go")
    runs = [daemon.Run.later(prompt="go") for _ in range(2)]
    model.request(2)
    with fails("OVERLOADED"):
        daemon.Post(**handle, item={"text": "refused"})

    # The reads end while the runs still fill their own cap.
    daemon.Interrupt(**handle)
    assert {wait.result().result.status for wait in waits} == {pb.TASK_STATUS_INTERRUPTED}
    assert daemon.Inspect(**handle).handle.inbox_size == 0
    turn.hold.set()
    assert [run.result().result.text for run in runs] == ["fine", "fine"]

"""Each kind of stream and of call has its cap to itself, so that readers cannot lock out those who do the work."""

import pytest

from tests.support.contract import error_info, eventually, fails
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


def test_the_calls_of_a_token_that_only_reads_leave_the_cap_on_calls_to_hosts(daemons, model):
    tokens = [{"token": "host", "scopes": ["control"]}, {"token": "reader", "scopes": ["read"]}]
    daemon = daemons(limits={"calls": 2}, auth={"tokens": tokens}).start()
    as_host, as_reader = ({"metadata": [("authorization", f"Bearer {name}")]} for name in ("host", "reader"))
    model.plays(turn := hang("fine"))
    daemon.PutAgent(agent={"name": "a"}, **as_host)
    handle = {"session_id": "s", "handle_id": daemon.Spawn(session_id="s", agent="a", **as_host).handle.id}
    waits = [daemon.Wait.later(**handle, **as_reader) for _ in range(3)]
    [refused] = eventually(lambda: [wait for wait in waits if wait.done()])
    assert error_info(refused.exception()).reason == "OVERLOADED"
    waits.remove(refused)

    daemon.Wake(**handle, prompt="go", **as_host)
    runs = [daemon.Run.later(prompt="go", **as_host) for _ in range(2)]
    model.request(2)
    with fails("OVERLOADED"):
        daemon.Post(**handle, item={"text": "refused"}, **as_host)

    turn.hold.set()
    assert [each.result().result.text for each in waits + runs] == ["fine"] * 4

"""A running daemon takes a new config whole, or not at all."""

import json
import signal

import pytest

from tests.operating.support import REFUSED, RELOADED, Mount, token
from tests.replicas.support import start_together
from tests.support.contract import eventually, fails, pb
from tests.support.daemon import PYTHON, Client
from tests.support.model import calls, hang, http_error

MISSING = "stored work needs a model that is not in the config"


def soul_of(daemon, agent="a"):
    return daemon.Run(agent=agent, prompt="go").result.text


def test_new_tasks_get_the_new_agents_and_a_running_one_keeps_its_own(daemons, model):
    daemon = daemons(agents={"a": {"soul": "old", "tools": ["pay"], "require_approval": ["pay"]}, "b": {}}).start()
    host = daemon.host({"pay": "paid"})
    model.behaviour = lambda seen: calls("pay", "pay") if seen.tools and seen.turn == 1 else seen.system
    pending = daemon.Run(session_id="s", agent="a", prompt="go").result

    line = daemon.reload(agents={"a": {"soul": "new"}, "c": {"soul": "added"}})
    assert (line["event"], line["changed"]) == (RELOADED, ["agents.a", "agents.b", "agents.c"])
    assert (soul_of(daemon), soul_of(daemon, "c")) == ("new", "added")
    with fails("NOT_FOUND"):
        soul_of(daemon, "b")
    with fails("FORBIDDEN"):
        daemon.PutAgent(agent={"name": "c"})
    for _ in range(2):
        pending = daemon.Run(session_id="s", answer={"id": pending.pending.id, "ok": True}).result
    assert (pending.text, host.called) == ("old", ["pay", "pay"])
    assert daemon.Run(session_id="s", agent="a", prompt="again").result.text == "new"


@pytest.mark.sqlite
def test_a_bad_config_is_logged_with_its_line_and_changes_nothing(daemons, model):
    model.behaviour = lambda seen: seen.system
    daemon = daemons(agents={"a": {"soul": "old"}}).start()
    good = daemon.config | {"agents": {"a": {"soul": "new"}}}

    def refusal(text):
        before = len(daemon.reloads())
        daemon.config_path.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        line = eventually(lambda: daemon.reloads()[before:])[0]
        assert (line["level"], line["event"], soul_of(daemon)) == ("error", REFUSED, "old")
        return line["error"].removeprefix(f"{daemon.config_path}")

    def with_last_line(**keys):
        return json.dumps({key: good[key] for key in good if key not in keys})[:-1] + ",\n" + json.dumps(keys)[1:]

    assert refusal(with_last_line(agentz={})).startswith(", line 2: agentz: unknown key")
    assert refusal("models: [").startswith(", line 1: ")
    assert "no model is configured" in refusal("")
    assert refusal(with_last_line(skills=["nowhere"])).startswith(", line 2: skills: ")
    assert refusal(with_last_line(mcp={"servers": {"a": {}}})).startswith(", line 2: mcp.servers.a.command: ")
    assert "cannot read" in refusal(with_last_line(mcp="nowhere.json"))
    assert refusal(with_last_line(listen="unix:other.sock")) == ", line 2: listen: this change needs a restart"
    assert refusal(
        with_last_line(store="sqlite:///other.db", http_listen="127.0.0.1:0", limits={"lease_ms": 3000})
    ) == (", line 2: http_listen: this change needs a restart, as does the change of store, limits.host_grace_ms")
    assert (daemon.reload(**good)["event"], soul_of(daemon)) == (RELOADED, "new")


@pytest.mark.sqlite
def test_a_change_of_the_config_or_of_a_file_that_it_names_needs_no_signal(daemons, model, tmp_path):
    model.behaviour = lambda seen: seen.system
    mount = Mount(tmp_path / "souls", soul="first")
    daemon = daemons(agents={"a": {"soul_file": mount["soul"]}}).start()
    mount.swap(soul="other")
    eventually(lambda: soul_of(daemon) == "other")

    # A file that only the refused config names is watched too.
    daemon.config_path.write_text(json.dumps(daemon.config | {"agents": {"a": {"soul_file": "later.md"}}}))
    eventually(lambda: daemon.lines(REFUSED))
    (daemon.folder / "later.md").write_text("third")
    eventually(lambda: soul_of(daemon) == "third")
    assert [(line["event"], line["cause"]) for line in daemon.reloads()] == [
        (event, "a file changed") for event in (RELOADED, REFUSED, RELOADED)
    ]


@pytest.mark.sqlite
def test_a_refused_config_is_tried_again_and_logged_once(daemons):
    script = "import runpy, toolnexus_sidecar.server.reloading as r; r._RETRY_SECONDS = 0;"
    command = [PYTHON, "-c", script + "runpy.run_module('toolnexus_sidecar', run_name='__main__')"]
    daemon = daemons({"command": command}).start()
    assert daemon.reload(builtins={"tools": ["read"], "base_dir": "later"})["event"] == REFUSED
    # This folder is not watched.
    (daemon.folder / "later").mkdir()
    eventually(lambda: daemon.lines(RELOADED))
    assert [line["cause"] for line in daemon.reloads()] == ["SIGHUP", "the last reload was refused"]


def test_a_request_in_flight_ends_on_its_model_and_those_that_wait_get_the_new_one(daemons, model):
    def only(name, **keys):
        return {"default": model.settings(model=name, max_concurrent_requests=1) | keys}

    held = hang("slow")
    model.behaviour = lambda seen: held if seen.body["model"] == "old" else seen.body["model"]
    daemon = daemons(models=only("old")).start()
    first = daemon.Run.later(prompt="go")
    model.request()
    second = daemon.Run.later(session_id="waiting", prompt="go")
    eventually(lambda: daemon.ListHandles(filter={"session_id": "waiting"}).handles)

    assert daemon.reload(models=only("new", max_concurrent_requests=2))["changed"] == ["models.default"]
    assert second.result().result.text == "new"
    held.hold.set()
    assert first.result().result.text == "slow"
    assert len(model.requests) == 2


def test_a_cool_down_outlasts_a_change_of_prices_and_ends_with_a_change_of_key(daemons, model):
    model.plays(http_error(429, **{"retry-after": "100"}), "fine")
    settings = model.settings(retries=0)
    daemon = daemons(models={"default": settings}).start()
    with fails("MODEL_UNAVAILABLE"):
        daemon.Run(prompt="go")
    daemon.reload(models={"default": settings | {"prices": {"input": 1, "output": 1}}})
    handle = daemon.handle()
    daemon.Wake(**handle, prompt="go")
    eventually(lambda: daemon.Inspect(**handle).handle.failure.http_status == 429)
    assert len(model.requests) == 1

    daemon.reload(models={"default": settings | {"api_key": "another-key"}})
    assert daemon.result(handle).text == "fine"


def test_dropping_a_model_fails_only_its_waiting_requests(daemons, model):
    held = hang("slow")
    model.behaviour = lambda seen: held
    kept = {"default": model.settings()}
    daemon = daemons(models=kept | {"gone": model.settings(max_concurrent_requests=1)}).start()
    first = daemon.Run.later(model="gone", prompt="go")
    model.request()
    second = daemon.Run.later(session_id="waiting", model="gone", prompt="go")
    eventually(lambda: daemon.ListHandles(filter={"session_id": "waiting"}).handles)

    daemon.reload(models=kept)
    with fails("NOT_FOUND") as refusal:
        second.result()
    assert 'the model "gone" is no longer in the config' in refusal.message
    assert eventually(lambda: daemon.lines(MISSING))[0]["model"] == "gone"
    held.hold.set()
    assert first.result().result.text == "slow"


def test_a_model_that_stored_work_needs_is_warned_of_at_a_reload_and_at_start(daemons, model):
    names = ("inline", "chosen", "summarizer", "scheduled", "registered", "finished")
    kept = {"default": model.settings()}
    daemon = daemons(models=kept | {name: model.settings() for name in names}).start()
    daemon.host({"pay": "paid"})
    model.behaviour = lambda seen: calls("pay") if seen.tools else "fine"
    asking = {"tools": ["pay"], "require_approval": ["pay"]}
    daemon.Run(session_id="inline", definition={"model": "finished"}, prompt="go")
    daemon.Run(session_id="inline", definition=asking | {"model": "inline"}, prompt="go")
    daemon.Run(session_id="summarizer", definition=asking | {"compaction": {"model": "summarizer"}}, prompt="go")
    handle_id = daemon.Run(session_id="scheduled", definition={"model": "scheduled"}, prompt="go").result.handle_id
    schedule = {"name": "later", "prompt": "go", "time": {"seconds": 1 << 33}}
    daemon.PutSchedule(session_id="scheduled", handle_id=handle_id, schedule=schedule)
    daemon.PutAgent(agent={"name": "clerk", "model": "registered"})
    daemon.Run(session_id="chosen", definition=asking, prompt="go")
    queued = daemon.Run.later(session_id="chosen", model="chosen", prompt="go", if_busy=pb.IF_BUSY_QUEUE, detach=True)
    eventually(lambda: daemon.ListHandles(filter={"session_id": "chosen"}).handles[0].queued_tasks)
    queued.cancel()

    def warned(count):
        """A model that a run chose is looked for last."""
        eventually(lambda: [line["model"] for line in daemon.lines(MISSING)].count("chosen") == count)
        return sorted((line["model"], line.get("session_id") or line["agents"]) for line in daemon.lines(MISSING))

    expected = sorted([("registered", ["clerk"]), *((name, name) for name in names[:4])])
    assert daemon.reload(models=kept)["event"] == RELOADED
    assert warned(1) == expected
    daemon.restart()
    assert warned(2) == sorted(expected * 2)


@pytest.mark.sqlite
@pytest.mark.parametrize("carried", [False, True], ids=["plain", "carried"])
def test_a_revoked_tokens_streams_end_and_its_work_goes_on(daemons, model, carried):
    held = hang("slow")
    model.behaviour = lambda seen: held
    kept = token("kept")
    tokens = [kept, token("revoked"), token("demoted")]
    daemon = daemons({"token": kept["token"]}, auth={"tokens": tokens}).start()
    revoked, demoted = (Client(daemon.address, each["token"], carried=carried) for each in tokens[1:])
    host, other_host = revoked.host({"pay": "paid"}), daemon.host({"mail": "sent"})
    unary = revoked.Run.later(prompt="go")
    streamed = revoked.StreamRun(run={"session_id": "s", "prompt": "go"})
    model.request(1)
    waiting = revoked.Wait.later(session_id="s", handle_id="root/assistant.1")
    events, handles = demoted.Watch(session_id="s"), demoted.WatchHandles()
    next(events), next(handles)

    daemon.reload(auth={"tokens": [kept, token("demoted", "watch")]})
    with fails("UNAUTHENTICATED", session_id="s") as refusal:
        list(streamed)
    with fails("FORBIDDEN"):
        list(events)
    with fails("UNAUTHENTICATED"):
        waiting.result()
    assert eventually(lambda: host.error).code().name == "UNAUTHENTICATED"
    with fails("UNAUTHENTICATED"):
        revoked.ListTools()

    held.hold.set()
    assert unary.result().result.text == "slow"
    assert daemon.result({"session_id": "s", "handle_id": refusal.metadata["handle_id"]}).text == "slow"
    # The stream that the lesser scope still allows goes on, and has no content from now on.
    model.plays(http_error(400, "private"))
    with fails("MODEL_REJECTED"):
        daemon.Run(prompt="go")
    failure = next(view.failure for message in handles for view in message.handles if view.HasField("failure"))
    assert (failure, other_host.error) == (pb.Failure(code=pb.ERROR_CODE_MODEL_REJECTED, http_status=400), None)
    handles.cancel()
    assert ("Carry" in {line["method"] for line in daemon.lines("rpc failed")}) == carried


@pytest.mark.sqlite
def test_a_first_token_ends_open_streams_and_the_last_cannot_be_removed(daemons):
    daemon = daemons().start()
    stream = daemon.WatchHandles()
    next(stream)
    daemon.reload(auth={"tokens": [token("first")]})
    with fails("UNAUTHENTICATED"):
        list(stream)
    assert "auth.tokens: without a token anyone could call" in daemon.reload(auth={"tokens": []})["error"]
    with fails("UNAUTHENTICATED"):
        daemon.ListTools()


@pytest.mark.sqlite
def test_the_default_account_and_the_log_level_follow_and_sighup_leaves_a_drain_alone(daemons, model):
    daemon = daemons(log_level="error").start()
    with fails("NOT_FOUND"):
        daemon.Run(account="acme", prompt="go")
    assert daemon.log() == ""
    assert daemon.reload(default_account={"max_tokens": 0}, log_level="info")["changed"] == [
        "default_account",
        "log_level",
    ]
    assert daemon.Run(account="acme", prompt="go").result.failure.code == pb.ERROR_CODE_ACCOUNT_EXHAUSTED

    model.plays(held := hang("slow"))
    run = daemon.Run.later(prompt="go")
    model.request()
    daemon.process.send_signal(signal.SIGTERM)
    eventually(lambda: daemon.lines("draining"))
    daemon.process.send_signal(signal.SIGHUP)
    held.hold.set()
    assert (run.result().result.text, daemon.process.wait(60)) == ("slow", 0)


@pytest.mark.postgres
def test_replicas_reload_one_at_a_time_and_only_the_one_that_stores_an_answer_logs_it(daemons, model):
    def agents(soul):
        return {"a": {"soul": soul, "tools": ["pay"], "require_approval": ["pay"]}}

    model.behaviour = lambda seen: calls("pay") if seen.said == ["pay"] and seen.turn == 1 else seen.system
    config = {"agents": agents("old"), "auth": {"tokens": [token("app")]}}
    first, second = start_together([daemons({"token": "secret-of-app"}, **config) for _ in range(2)])
    host = first.host({"pay": "paid"})
    request = first.Run(session_id="s", agent="a", prompt="pay").result.pending

    second.reload(agents=agents("new"), models={"default": model.settings(model="newer")})
    assert (soul_of(first), soul_of(second)) == ("old", "new")
    result = second.Run(session_id="s", answer={"id": request.id, "ok": True}).result
    assert (result.text, host.called) == ("old", ["pay"])
    first.Resume(session_id="s", answer={"id": request.id, "ok": True})
    assert [replica.terminate() for replica in (first, second)] == [0, 0]
    assert [[line["token_name"] for line in replica.lines("audit")] for replica in (first, second)] == [[], ["app"]]


@pytest.mark.sqlite
def test_a_revoked_stream_ends_though_its_reader_has_stalled(daemons):
    kept = token("kept")
    daemon = daemons({"token": kept["token"]}, auth={"tokens": [kept, token("revoked")]}).start()
    handle = daemon.handle()
    stream = Client(daemon.address, "secret-of-revoked", carried=False).Watch(session_id="s")
    next(stream)
    # This is more than the connection's window, so the daemon's write waits.
    for _ in range(24):
        daemon.ask(handle, "x" * 500_000)
    daemon.reload(auth={"tokens": [kept]})
    eventually(lambda: [line for line in daemon.lines("rpc failed") if line["method"] == "Watch"])
    received = []
    with fails("UNAUTHENTICATED"):
        for message in stream:
            received += message.events
    assert len(received) < daemon.Inspect(session_id="s").handle.sequence

"""Two healthy replicas act as one runtime: directly, with every notification lost, and behind a transaction pooler."""

import contextlib
import secrets
import tempfile
from pathlib import Path

import psycopg
import pytest

from tests.replicas.support import lose_notifications, owner, start_together, views_until
from tests.support.contract import error_info, eventually, fails, pb
from tests.support.daemon import Daemon
from tests.support.invariants import check_store
from tests.support.model import MockModel, calls, hang
from tests.support.postgres import PGBOUNCER, query

pytestmark = pytest.mark.postgres
GRACE_MS = 1500


@pytest.fixture(scope="module", params=["direct", "no notifications", "pooler"])
def shared(request, postgres):
    url = store = postgres.new_database()
    with contextlib.ExitStack() as held:
        if request.param == "no notifications":
            lose_notifications(url)
        elif request.param == "pooler":
            if not PGBOUNCER:
                pytest.skip("pgbouncer is not installed")
            store = held.enter_context(postgres.pooled(url))
        model, pair = held.enter_context(contextlib.closing(MockModel())), []
        for _ in range(2):
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="sidecar-")))
            config = {"listen": f"unix:{folder}/s", "store": store, "models": {"default": model.settings()}}
            pair.append(Daemon(folder, config | {"limits": {"host_grace_ms": GRACE_MS}}))
            held.callback(pair[-1].kill)
        yield start_together(pair), model, url
        check_store(url)
        for replica in pair:
            assert "Traceback" not in replica.log() and "the store is failing" not in replica.log()


@pytest.fixture
def pair(shared):
    return shared[0]


@pytest.fixture(autouse=True)
def model(shared):
    shared[1].requests.clear()
    shared[1].plays("fine")
    return shared[1]


@pytest.fixture
def url(shared):
    return shared[2]


@pytest.fixture
def name():
    """For the test's session, agent and tool."""
    return f"n{secrets.token_hex(4)}"


def outcomes(futures):
    return [error_info(future).reason if future.exception() else "OK" for future in futures]


def test_a_key_that_races_on_both_replicas_takes_effect_once(pair, model, name):
    pair[0].PutAgent(agent={"name": name})
    for key in (f"{name}-{number}" for number in range(5)):
        runs = [replica.Run.later(agent=name, prompt="once", idempotency_key=key) for replica in pair * 3]
        assert len({(run.result().result.session_id, run.result().result.task) for run in runs}) == 1
    assert len(model.requests) == 5


def test_refusals_stay_exact_when_commands_race(pair, name):
    created = [replica.CreateSession.later(session_id=name, budget={"max_children": 3}) for replica in pair * 3]
    assert sorted(outcomes(created)) == ["CONFLICT"] * 5 + ["OK"]
    handle = pair[0].handle(name, name)
    spawns = [replica.Spawn.later(session_id=name, agent=name) for replica in pair * 4]
    assert sorted(outcomes(spawns)) == ["LIMIT_REACHED"] * 6 + ["OK"] * 2
    keyed = [each.Post.later(**handle, item={"text": each.address}, idempotency_key="k") for each in pair]
    assert sorted(outcomes(keyed)) == ["CONFLICT", "OK"]
    posts = [replica.Post.later(**handle, item={"text": "x"}) for replica in pair * 6]
    assert sorted(outcomes(posts)) == ["INBOX_FULL"] * 5 + ["OK"] * 7


def test_of_two_answers_that_race_one_wins_and_the_tool_obeys_it(pair, model, name, url):
    model.plays(calls(name), "over")
    hosts = [replica.host({name: "paid"}) for replica in pair]
    handle = pair[0].handle(name, name, tools=[name], require_approval=[name])
    request = pair[1].ask(handle).pending
    assert owner(url, name) is None
    answers = [each.Resume.later(session_id=name, answer={"id": request.id, "ok": each is pair[0]}) for each in pair]
    assert sorted(outcomes(answers)) == ["CONFLICT", "OK"]
    assert pair[0].result(handle).text == "over"
    assert sum(len(host.invocations) for host in hosts) == (outcomes(answers)[0] == "OK")
    assert owner(url, name) is None


def test_a_wait_and_a_watch_follow_a_task_that_runs_elsewhere(pair, model, name):
    (here, there), turn = pair, hang("whole")
    model.plays(turn)
    handle = here.handle(name, name)
    stream = there.Watch(session_id=name)
    waiting = there.Wait.later(**handle)
    here.Wake(**handle, prompt="go")
    model.request()
    turn.hold.set()
    assert waiting.result().result.text == "whole"
    here.CloseHandle(session_id=name)
    assert [event for message in stream for event in message.events] == here.events(name)


def test_an_interrupt_aborts_the_request_of_another_replica_and_counts_its_tokens(pair, model, name):
    model.plays(hang("x" * 400))
    handle = pair[0].handle(name, name)
    deltas = pair[0].Watch(session_id=name, include_deltas=True)
    pair[0].Wake(**handle, prompt="go")
    next(event for message in deltas for event in message.events if event.HasField("text_delta"))
    pair[1].Interrupt(**handle)
    eventually(lambda: model.request().aborted)
    eventually(lambda: pair[1].Inspect(**handle).handle.usage.completion_tokens == 100)
    assert len(model.requests) == 1


def test_a_call_prefers_a_host_of_the_replica_that_runs_the_task(pair, model, name):
    model.behaviour = lambda seen: calls(name) if seen.turn == 1 else seen.results[0]
    for replica in pair:
        replica.host({name: replica.address})
    handle = pair[0].handle(name, name, tools=[name])
    assert [replica.ask(handle).text for replica in pair * 2] == [replica.address for replica in pair * 2]


def call_across(pair, model, name):
    """The first replica runs the task, and the second has the host."""
    model.plays(calls(name), "over")
    host = pair[1].host({name: None})
    handle = pair[0].handle(name, name, tools=[name])
    pair[0].Wake(**handle, prompt="go")
    return handle, host, host.invocation()


def outlast_grace(replica, handle):
    assert replica.Wait(**handle, timeout_ms=GRACE_MS * 2).result.status == pb.TASK_STATUS_TIMEOUT


def test_a_call_reaches_a_host_elsewhere_and_its_result_comes_back_anywhere(pair, model, name):
    handle, host, invocation = call_across(pair, model, name)
    outlast_grace(pair[0], handle)
    assert pair[0].CompleteToolCall(session_id=name, invocation_id=invocation.id, result={"output": "ok"}).accepted
    assert host.finish(invocation, "a repeat").accepted
    assert pair[1].result(handle).tool_calls[0].result.output == "ok"
    assert len(host.invocations) == 1


@pytest.mark.parametrize("ending", ["Interrupt", "DeleteSession"])
def test_a_cancel_reaches_a_host_elsewhere(pair, model, name, ending):
    handle, host, invocation = call_across(pair, model, name)
    getattr(pair[0], ending)(**(handle if ending == "Interrupt" else {"session_id": name}))
    assert eventually(lambda: host.cancellations)[0].invocation_id == invocation.id


def test_a_host_keeps_its_call_when_it_moves_to_the_replica_that_runs_the_task(pair, model, name):
    handle, host, invocation = call_across(pair, model, name)
    moved = pair[0].host({}, claims=[invocation.id])
    host.disconnect()
    outlast_grace(pair[0], handle)
    assert moved.finish(invocation, "ok").accepted
    assert pair[1].result(handle).tool_calls[0].result.output == "ok"


def test_the_call_of_a_host_that_died_elsewhere_is_unknown_and_not_repeated(pair, model, name):
    handle, host, _ = call_across(pair, model, name)
    host.disconnect()
    spare = pair[0].host({name: "again"})
    assert pair[0].result(handle).tool_calls[0].error_code == pb.ERROR_CODE_TOOL_OUTCOME_UNKNOWN
    assert not spare.invocations


def test_registrations_are_seen_by_the_next_call_anywhere(pair, model, name):
    pair[0].host({name: "ok"})
    assert name in [tool.name for tool in pair[1].ListTools(page_size=1000).tools]
    for number, (writer, runner) in enumerate([pair, pair[::-1]] * 2):
        writer.PutAgent(agent={"name": name, "soul": f"version {number}"})
        runner.Run(agent=name, prompt="go")
        assert model.requests[-1].system == f"version {number}"


def test_a_session_that_is_made_anew_elsewhere_is_not_mistaken_for_the_old(pair, name):
    handle = pair[0].handle(name, name)
    pair[0].ask(handle)
    stream = pair[0].Watch(session_id=name)
    next(stream)
    pair[1].DeleteSession(session_id=name)
    pair[1].handle(name, name)
    assert pair[0].Wake(**handle, prompt="anew").task == 1
    with fails("NOT_FOUND"):
        list(stream)


def test_handles_are_watched_from_another_replica_until_they_are_deleted(pair, model, name):
    model.plays(hang())
    stream = pair[1].WatchHandles(filter={"agent": name})
    assert next(stream).synced
    handle = pair[0].handle(name, name)
    pair[0].Wake(**handle, prompt="go")
    views_until(stream, "handles", lambda view: view.state == pb.HANDLE_STATE_RUNNING)
    model.request()
    pair[0].DeleteSession(session_id=name)
    views_until(stream, "removed", lambda view: view.id == handle["handle_id"])


def test_a_handle_is_not_missed_where_its_commit_is_overtaken(pair, name, url):
    early, late = (pair[0].handle(name, f"{name}-{which}") for which in ("early", "late"))
    stream = pair[1].WatchHandles(filter={"agent": name})
    assert next(stream).synced
    with psycopg.connect(url) as blocker:
        uid = pair[0].Inspect(**early).handle.session_uid
        blocker.execute("SELECT FROM sidecar_handles WHERE uid = %s FOR UPDATE", [uid])
        overtaken = pair[0].Post.later(**early, item={"text": "x"})
        blocked = "SELECT 1 FROM pg_stat_activity WHERE %s = ANY (pg_blocking_pids(pid))"
        eventually(lambda: query(url, blocked, blocker.info.backend_pid))
        pair[0].Post(**late, item={"text": "x"})
        views_until(stream, "handles", lambda view: view.session_id == late["session_id"] and view.inbox_size)
    overtaken.result()
    views_until(stream, "handles", lambda view: view.session_id == early["session_id"] and view.inbox_size)


def test_deleting_sessions_never_takes_a_definition_from_one_that_starts_to_use_it(pair, name, url):
    for number in range(15):
        (deleting, starting), definition = pair[:: 1 if number % 2 else -1], {"soul": f"{name} {number}"}
        old, new = f"{name}-old{number}", f"{name}-new{number}"
        deleting.Run(session_id=old, definition=definition, prompt="go")
        racing = [
            starting.Run.later(session_id=new, definition=definition, prompt="go"),
            deleting.DeleteSession.later(session_id=old),
            starting.Inspect.later(session_id=old),
        ]
        assert outcomes(racing) in (["OK", "OK", "OK"], ["OK", "OK", "NOT_FOUND"])
    assert sum(session_id.startswith(name) for session_id in check_store(url)) == 15


def test_a_follower_of_handles_never_gets_a_view_older_than_its_listing(pair, name):
    here, there = pair
    handle, wanted = here.handle(name, name), {"session_id": name}
    # With another follower, the replica has changes from before each listing still to hand out.
    other = there.WatchHandles(filter=wanted)
    for _ in range(8):
        runs = [here.Wake.later(**handle, prompt="go") for _ in range(8)]
        here.result(handle, runs[3].result().task)
        stream = there.WatchHandles(filter=wanted)
        seen = [view.sequence for view in next(stream).handles]
        here.result(handle, max(run.result().task for run in runs))
        last = here.result(handle, here.Wake(**handle, prompt="go").task) and here.Inspect(**handle).handle.sequence
        while seen[-1] < last:
            seen += [view.sequence for view in next(stream).handles]
        stream.cancel()
        assert seen == sorted(seen)
    other.cancel()

"""Schedules across restarts, replicas and retention."""

import time

import pytest

from tests.support.contract import eventually, fails
from tests.support.daemon import EAGER_SNAPSHOTS, Client
from tests.support.invariants import check_store


def soon(seconds):
    whole, part = divmod(time.time() + seconds, 1)
    return {"seconds": int(whole), "nanos": int(part * 1e9)}


def test_a_reminder_fires_once_after_a_crash_and_keeps_its_session_from_expiring(daemons, model, store):
    daemon = daemons({"command": EAGER_SNAPSHOTS}).start()
    result = daemon.Run(definition={"soul": "inline"}, prompt="hello").result
    chat = {"session_id": result.session_id, "handle_id": result.handle_id}
    daemon.PutSchedule(**chat, schedule={"name": "far", "prompt": "much later", "time": soon(86_400)})
    reminder = {"schedule": {"name": "remind", "prompt": "remember", "time": soon(0.5)}, "idempotency_key": "k"}
    daemon.PutSchedule(**chat, **reminder)
    unscheduled = daemon.Run(prompt="hello").result.session_id
    daemon.config["limits"]["retention_days"] = 1e-9
    daemon.restart()
    eventually(lambda: any(seen.said[-1] == "remember" and seen.system == "inline" for seen in model.requests))
    daemon.result(chat, 2)
    eventually(lambda: unscheduled not in [each.id for each in daemon.ListSessions().sessions])
    daemon.PutSchedule(**chat, **reminder)
    handle = daemon.Inspect(**chat).handle
    assert (handle.task, [each.name for each in handle.schedules]) == (2, ["far"])
    check_store(store)
    daemon.DeleteSchedule(**chat, name="far")
    eventually(lambda: not daemon.ListSessions().sessions)


@pytest.mark.postgres
def test_replicas_fire_each_time_once_after_the_one_that_took_it_has_gone(daemons, model, store):
    first, *others = (daemons().start() for _ in range(3))
    handles = [first.handle(session_id=f"s{number}") for number in range(10)]
    for handle in handles:
        first.PutSchedule(**handle, schedule={"name": "beat", "prompt": "beat", "time": soon(1), "every_ms": 1000})
    first.kill()
    eventually(lambda: all(others[0].Inspect(**handle).handle.task >= 2 for handle in handles))
    for handle in handles:
        others[1].CloseHandle(**handle)
    # The checker holds each firing against the schedule's times.
    assert all(not session.schedule_count for session in check_store(store).values())


@pytest.mark.sqlite
def test_bad_ones_are_refused_and_a_watcher_sees_no_content(daemons):
    tokens = [{"token": scope, "scopes": [scope]} for scope in ("control", "watch")]
    daemon = daemons({"token": "control"}, auth={"tokens": tokens}).start()
    handle = daemon.handle()
    good = {"name": "n", "prompt": "secret", "time": soon(1000), "context": {"user": "secret"}}
    for field, value in [
        ("name", "a b"),
        ("prompt", ""),
        ("prompt", "x" * 16_385),
        ("every_ms", 999),
        ("every_ms", -1),
        ("time", {"nanos": -1}),
    ]:
        with fails("INVALID_REQUEST", field=f"schedule.{field}"):
            daemon.PutSchedule(**handle, schedule=good | {field: value})
    for number in (*range(32), 0):
        daemon.PutSchedule(**handle, schedule=good | {"name": f"n{number}"})
    with fails("INVALID_REQUEST", field="schedule.name"):
        daemon.PutSchedule(**handle, schedule=good)
    daemon.DeleteSchedule(**handle, name="unknown")
    [seen] = Client(daemon.address, "watch").ListHandles().handles
    assert len(seen.schedules) == 32 and "secret" not in str(seen)
    assert daemon.Inspect(**handle).handle.schedules[0].context == {"user": "secret"}
    daemon.CloseHandle(**handle)
    with fails("CLOSED"):
        daemon.PutSchedule(**handle, schedule=good)

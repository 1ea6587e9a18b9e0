"""ListSessions and UpdateSession, and the times in a transcript."""

import time

import pytest

from tests.conversations.support import CHAT, entries, joined
from tests.support.contract import eventually, fails, pb
from tests.support.invariants import check_store
from tests.support.model import TOKENS, calls

USER = {"user": "u\x00'"}


def listed(daemon, **fields):
    found, token = [], ""
    while True:
        page = daemon.ListSessions(**fields, page_token=token)
        found += page.sessions
        if not (token := page.next_page_token):
            return found


def test_every_session_of_a_customer_is_listed_newest_first(daemon, store):
    daemon.CreateSession(session_id="empty", labels=USER, budget={"max_tokens": 5})
    daemon.Run(session_id="closed", labels=USER | {"plan": "pro"}, prompt="go")
    daemon.CloseHandle(session_id="closed")
    daemon.Run(session_id="another's", prompt="go")
    daemon.Run(session_id="open", labels=USER, prompt="go")
    opened, closed, empty = listed(daemon, labels=USER, page_size=1)
    assert [(each.id, each.closed) for each in (opened, closed, empty)] == [
        ("open", False),
        ("closed", True),
        ("empty", False),
    ]
    assert (opened.usage.total_tokens, empty.budget.max_tokens, empty.create_time) == (TOKENS, 5, empty.update_time)
    assert listed(daemon, labels=USER | {"plan": "pro"}) == [closed]
    eventually(lambda: time.time() * 1000 > opened.update_time.ToMilliseconds() + 200)
    updated = daemon.UpdateSession(session_id="empty", budget={"max_turns": 1}).session
    assert (updated.budget.max_tokens, updated.budget.max_turns, listed(daemon)[0]) == (5, 1, updated)
    with fails("INVALID_REQUEST", field="page_token"):
        daemon.ListSessions(page_token="nonsense")
    check_store(store)


def test_new_labels_reach_listings_watchers_and_tools(daemon, model, store):
    model.plays("ok", calls("read"), "ok")
    host = daemon.host({"read": "ok"})
    daemon.Run(session_id="s", labels={"state": "new", "gone": "soon"}, definition={"tools": ["read"]}, prompt="go")
    daemon.CloseHandle(**daemon.handle())
    watchers = {state: daemon.WatchHandles(filter={"labels": {"state": state}}) for state in ("new", "done")}
    assert [len(next(each).handles) for each in watchers.values()] == [1, 0]
    daemon.UpdateSession(session_id="s", set_labels={"state": "done"}, remove_labels=["gone", "never there"])
    assert (
        [each.id for each in next(watchers["new"]).removed]
        == [each.id for each in next(watchers["done"]).handles]
        == [CHAT["handle_id"]]
    )
    states = [pb.HANDLE_STATE_IDLE, pb.HANDLE_STATE_CLOSED]
    handles = daemon.ListHandles(filter={"labels": {"state": "done"}, "states": states}).handles
    assert [dict(each.labels) for each in handles] == [{"state": "done"}] * 2 and not listed(
        daemon, labels={"gone": "soon"}
    )
    daemon.Run(**CHAT, prompt="go")
    assert host.invocation().labels == {"state": "done"}
    for field, request in [
        ("set_labels", {"set_labels": {"k": "x" * 4090}}),
        ("remove_labels", {"set_labels": {"k": ""}, "remove_labels": ["k"]}),
    ]:
        with fails("INVALID_REQUEST", field=field):
            daemon.UpdateSession(session_id="s", **request)
    with fails("NOT_FOUND"):
        daemon.UpdateSession(session_id="nobody's")
    check_store(store)


@pytest.mark.sqlite
def test_entries_have_the_times_of_their_events_and_a_call_its_own_duration(daemon, model):
    model.plays(calls("pay"), "ok")
    host = daemon.host({"pay": None})
    pending = daemon.Run(session_id="s", definition={"tools": ["pay"], "require_approval": ["pay"]}, prompt="go").result
    asked_at = time.time()
    eventually(lambda: time.time() > asked_at + 0.1)
    run = daemon.Run.later(session_id="s", answer={"id": pending.pending.id, "ok": True})
    host.finish(host.invocation(), "paid")
    [record] = run.result().result.tool_calls
    events = {kind: event for event in daemon.events() if (kind := event.WhichOneof("kind"))}
    times = {kind: event.time.ToMilliseconds() for kind, event in events.items()}
    assert 0 < record.duration_ms == times["tool_finished"] - times["request_answered"]
    assert events["tool_finished"].tool_finished == record == entries(daemon)[2].tool
    shown = ("task_started", "tool_called", "tool_finished", "model_replied")
    assert [entry.time.ToMilliseconds() for entry in entries(daemon)] == [times[kind] for kind in shown]
    for reason, request in [("NOT_FOUND", {"task": 2}), ("NOT_FOUND", {"task": 1, "turn": 3}), ("INVALID_REQUEST", {})]:
        with fails(reason):
            joined(daemon.GetModelRequest(**CHAT, **request))

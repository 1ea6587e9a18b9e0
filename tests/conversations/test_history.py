"""Import, fork, and runs on a named handle."""

import pytest

from tests.conversations.support import CHAT, IMAGE, entries, named
from tests.support.contract import fails
from tests.support.invariants import check_store
from tests.support.model import STYLES, calls, hang

CALL = {"id": "call 1", "name": "read", "arguments_json": '{"n": 1}'}
ASKED = {"input": {"prompt": "old"}}
CALLED = {"reply": {"tool_calls": [CALL]}}
FOUND = {"tool": {"call": {"id": "call 1"}, "result": {"output": "found", "attachments": [IMAGE]}}}


def content(entry):
    """Without what a copy does not keep."""
    entry.ClearField("task")
    if entry.HasField("reply"):
        entry.reply.ClearField("usage")
    return entry


def test_an_import_is_valid_in_every_style_and_costs_nothing_until_it_is_sent(daemon, model, store):
    host = daemon.host({"read": "ran"})
    greeting = {"reply": {"text": "Welcome"}, "time": {"seconds": 1000}}
    history = {"entries": [greeting, ASKED, CALLED, FOUND, CALLED, FOUND]}
    for style in STYLES:
        daemon.PutAgent(agent={"name": style, "model": style, "tools": ["read"]})
        handle = daemon.Spawn(session_id="s", agent=style, history=history).handle
        assert (handle.task, handle.usage.total_tokens) == (0, 0)
        daemon.Run(session_id="s", handle_id=handle.id, prompt="new")
        assert (model.requests[-1].style, model.requests[-1].files) == (style, [IMAGE["data"]] * 2)
    shown = entries(daemon, {"session_id": "s", "handle_id": handle.id}, page_size=3)
    assert [entry.task for entry in shown] == [0] * 6 + [1, 1]
    assert (shown[0].time.seconds, shown[3].tool.call.name, host.invocations) == (1000, "read", [])
    check_store(store)


def test_a_fork_has_the_settled_tasks_and_outlives_its_source(daemon, model, store):
    model.plays(calls("read"), "first", "second", hang(), "ok")
    host = daemon.host({"read": "ran"})
    for prompt in ("one", "two"):
        daemon.Run(session_id="s", definition={"tools": ["read"]}, prompt=prompt)
    daemon.Wake(**CHAT, prompt="still running")
    model.request(3)
    source = entries(daemon)

    edited = daemon.Run(
        session_id="s", prompt="2", history={"fork": {"handle_id": CHAT["handle_id"], "before_task": 2}}
    )
    assert edited.result.handle_id == "root/assistant.2" and "second" not in model.requests[-1].text
    daemon.PutAgent(agent={"name": "billing", "soul": "You bill."})
    handing_over = {"session_id": "b", "agent": "billing", "history": {"fork": CHAT}, "idempotency_key": "k"}
    billing = named(daemon.Run(**handing_over, prompt="three").result)
    assert entries(daemon) == source

    daemon.DeleteSession(session_id="s")
    daemon.restart()
    assert named(daemon.Run(**handing_over, prompt="three").result) == billing
    daemon.Run(**billing, prompt="four")
    seen = model.requests[-1]
    assert (seen.system, seen.said[-3:], len(host.invocations)) == ("You bill.", ["two", "three", "four"], 1)
    copied = [content(entry) for entry in entries(daemon, billing) if entry.task == 0]
    assert copied == [content(entry) for entry in source if entry.task < 3]
    check_store(store)


@pytest.mark.sqlite
def test_a_bad_history_is_refused_by_field_and_changes_nothing(daemon):
    daemon.Run(session_id="s", prompt="one")
    pending = {"tool": {"call": CALL, "result": {"pending": {"kind": "input"}}}}
    for reason, field, history in [
        ("INVALID_REQUEST", "entries[1].reply.tool_calls[0]", {"entries": [ASKED, CALLED]}),
        ("INVALID_REQUEST", "entries[0].reply.tool_calls[0]", {"entries": [CALLED, ASKED, FOUND]}),
        ("INVALID_REQUEST", "entries[2].tool.call.id", {"entries": [CALLED, FOUND, FOUND]}),
        ("INVALID_REQUEST", "entries[0].reply.tool_calls[1].id", {"entries": [{"reply": {"tool_calls": [CALL] * 2}}]}),
        ("INVALID_REQUEST", "entries[1].tool.result", {"entries": [CALLED, pending]}),
        ("INVALID_REQUEST", "entries[0]", {"entries": [{}]}),
        ("INVALID_REQUEST", "entries[0]", {"entries": [{"input": {"prompt": "x" * ((1 << 20) + 1)}}]}),
        ("INVALID_REQUEST", "entries", {"entries": [ASKED] * 10_001}),
        (
            "NOT_FOUND",
            "entries[0].input.attachments[0].digest",
            {"entries": [{"input": {"attachments": [{"digest": "0" * 64}]}}]},
        ),
        ("INVALID_REQUEST", "fork", {"entries": [ASKED], "fork": CHAT}),
        ("INVALID_REQUEST", "fork.handle_id", {"fork": {}}),
        ("NOT_FOUND", "fork.session_id", {"fork": {"handle_id": CHAT["handle_id"]}}),
        ("NOT_FOUND", "fork.handle_id", {"fork": CHAT | {"handle_id": "root/nobody.1"}}),
        ("NOT_FOUND", "fork.before_task", {"fork": CHAT | {"before_task": 3}}),
    ]:
        with fails(reason, field=f"history.{field}"):
            daemon.Run(session_id="new", prompt="go", history=history)
    with fails("INVALID_REQUEST", field="history"):
        daemon.Run(**CHAT, prompt="go", history={})
    with fails("CONFLICT", field="agent"):
        daemon.Run(**CHAT, prompt="go", agent="another")
    with fails("NOT_FOUND"):
        daemon.Run(**CHAT | {"session_id": "new"}, prompt="go")
    assert [session.id for session in daemon.ListSessions().sessions] == ["s"]

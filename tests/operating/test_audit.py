"""Each decision of a caller is one line of the log, with its token's name and no content."""

import pytest

from tests.operating.support import token
from tests.support.contract import eventually, fails, pb
from tests.support.daemon import Client
from tests.support.model import calls, hang

WORKER = {"session_id": "s", "handle_id": "root/worker.1"}


@pytest.fixture
def daemon(daemons):
    tokens = [token("app"), token("desk"), token("pager", "operate")]
    return daemons({"token": "secret-of-app"}, auth={"tokens": tokens}, log_level="error").start()


def trail(daemon):
    """The lines since the last look. A last one of its own shows that all before it have been written."""
    seen = getattr(daemon, "audited", 0)
    daemon.PutAccount(account={"id": f"end{seen}"})
    eventually(lambda: any(line.get("account") == f"end{seen}" for line in daemon.lines("audit")))
    *lines, _ = daemon.lines("audit")
    daemon.audited = len(lines) + 1
    assert "private" not in daemon.log() and "secret" not in daemon.log()
    common = ("timestamp", "level", "event", "token_name", "action")
    rest = ({key: value for key, value in line.items() if key not in common} for line in lines[seen:])
    return [(line["token_name"], line["action"], fields) for line, fields in zip(lines[seen:], rest, strict=True)]


def test_an_answer_keeps_the_name_of_the_token_that_it_first_came_with(daemon, model):
    model.plays(calls(("pay", {"to": "private"})), "fine")
    daemon.host({"pay": "paid"})
    desk = Client(daemon.address, "secret-of-desk")
    request = daemon.Run(session_id="s", definition={"tools": ["pay"], "require_approval": ["pay"]}, prompt="go").result
    answer = {"id": request.pending.id, "ok": True, "actor": "private", "message": "private"}
    answer["arguments_json"] = '{"to": "private too"}'
    first = desk.Run(session_id="s", answer=answer | {"token_name": "forged"}, idempotency_key="k").result
    [stored] = first.tool_calls[0].answers
    assert stored == pb.Answer(**answer, token_name="desk")

    daemon.Resume(session_id="s", answer=answer)
    assert daemon.Run(session_id="s", answer=stored, idempotency_key="k").result == first
    with fails("CONFLICT"):
        daemon.Resume(session_id="s", answer=answer | {"message": "other"})
    ids = {"session_id": "s", "handle_id": request.handle_id, "task": 1, "request_id": stored.id}
    assert trail(daemon) == [("desk", "answer", ids | {"ok": True, "edited": True})]
    daemon.restart()
    assert [event.request_answered for event in daemon.events() if event.HasField("request_answered")] == [stored]

    # The Answers of an imported history came with no token, whatever they say.
    entries = daemon.GetTranscript(session_id="s", handle_id=request.handle_id).entries
    copy = daemon.Run(session_id="t", history={"entries": entries}, prompt="go").result
    imported = daemon.GetTranscript(session_id="t", handle_id=copy.handle_id).entries
    assert [each.token_name for entry in imported for each in entry.tool.answers] == [""]


def test_interrupts_closes_and_deletions_are_logged_and_refused_ones_are_not(daemon, model):
    model.plays(hang())
    pager = Client(daemon.address, "secret-of-pager")
    daemon.handle()
    daemon.Wake(**WORKER, prompt="private", if_busy=pb.IF_BUSY_INTERRUPT)
    for _ in range(2):
        daemon.Wake(**WORKER, prompt="private", if_busy=pb.IF_BUSY_INTERRUPT, idempotency_key="k")
    pager.Interrupt(session_id="s", idempotency_key="k")
    daemon.PutSchedule(**WORKER, schedule={"name": "later", "prompt": "private", "time": {"seconds": 1 << 33}})
    daemon.DeleteSchedule(**WORKER, name="later")
    pager.CloseHandle(**WORKER, force=True)
    with fails("FORBIDDEN"):
        pager.DeleteSession(session_id="s")
    with fails("NOT_FOUND"):
        pager.Interrupt(session_id="s", handle_id="root/nobody.1")
    daemon.DeleteSession(session_id="s")
    assert trail(daemon)[1:] == [
        ("app", "interrupt", WORKER | {"all": True}),
        ("pager", "interrupt", WORKER | {"task": 2, "all": False}),
        ("app", "delete schedule", WORKER | {"schedule": "later"}),
        ("pager", "close", WORKER | {"force": True}),
        ("app", "delete session", {"session_id": "s"}),
    ]

    model.requests.clear()
    run = daemon.Run.later(session_id="t", prompt="private")
    eventually(lambda: daemon.ListHandles(filter={"session_id": "t"}).handles)
    run.cancel()
    handle = {"session_id": "t", "handle_id": "root/assistant.1"}
    assert daemon.result(handle).status == pb.TASK_STATUS_INTERRUPTED
    assert trail(daemon) == [("app", "cancel run", handle | {"task": 1})]


def test_changes_of_agents_tools_accounts_and_budgets_are_logged(daemon):
    for soul in ("private", "private", "private too"):
        daemon.PutAgent(agent={"name": "clerk", "soul": soul})
    daemon.DeleteAgent(name="clerk")
    daemon.host({"pay": "paid"}).disconnect()
    eventually(lambda: not daemon.ListTools().tools[0].connected_hosts)
    daemon.DeleteTool(name="pay")
    daemon.PutAccount(account={"id": "acme", "max_cost_micros": 0, "period": pb.PERIOD_DAY})
    daemon.CreateSession(session_id="s")
    daemon.UpdateSession(session_id="s", set_labels={"note": "private"})
    daemon.UpdateSession(session_id="s", budget={"max_tokens": 5}, account="acme")
    with fails("BUSY"):
        daemon.DeleteAccount(id="acme")
    daemon.DeleteSession(session_id="s")
    daemon.DeleteAccount(id="acme")
    assert [line[1:] for line in trail(daemon)] == [
        *[("put agent", {"agent": "clerk"})] * 2,
        ("delete agent", {"agent": "clerk"}),
        ("delete tool", {"tool": "pay"}),
        ("put account", {"account": "acme", "max_cost_micros": 0, "period": "day"}),
        ("update session", {"session_id": "s", "budget": {"max_tokens": 5}, "account": "acme"}),
        ("delete session", {"session_id": "s"}),
        ("delete account", {"account": "acme"}),
    ]

"""`require_outcome`, for the tools of hosts and of sources."""

import json

import pytest

from tests.money.support import CHAT, paying
from tests.support.contract import eventually, fails, pb
from tests.support.model import calls
from tests.tools.bench import raw_server, web_server

PAY = {"tools": ["pay"], "require_outcome": ["pay"]}


def test_a_lost_call_is_asked_about_across_a_crash_and_a_late_result_settles_it(daemon, model):
    model.behaviour = paying
    host = daemon.host({"pay": None})
    run = daemon.Run.later(session_id="s", definition=PAY | {"approval_timeout_ms": 1}, prompt="go")
    lost = host.invocation()
    host.disconnect()
    request = run.result().result.pending
    assert (request.kind, request.call_id, request.HasField("expires_at")) == ("outcome", lost.call.id, False)
    assert json.loads(request.data_json) == {"name": "pay", "args": {"amount": 500}, "invocationId": lost.id}
    daemon.restart()
    assert not host.finish(lost, {"error": "who knows", "error_kind": "outcome_unknown"}).accepted
    assert len(model.requests) == 1
    assert host.finish(lost, "receipt").accepted and host.finish(lost, "receipt").accepted
    result = daemon.result(CHAT)
    assert (result.text, [(each.id, each.ok) for each in result.tool_calls[0].answers]) == (
        "receipt",
        [(request.id, True)],
    )


@pytest.mark.parametrize("ok", [True, False])
def test_an_answer_settles_a_call_that_timed_out_and_a_later_result_is_discarded(daemon, model, ok):
    model.behaviour = paying
    host = daemon.host({"pay": None}, timeout_ms=1000)
    request = daemon.Run(session_id="s", definition=PAY, prompt="go").result.pending
    assert eventually(lambda: host.cancellations)[0].reason == pb.ERROR_CODE_TOOL_TIMEOUT
    result = daemon.Run(session_id="s", answer={"id": request.id, "ok": ok, "message": "see the books"}).result
    assert result.tool_calls[0].error_code == (0 if ok else pb.ERROR_CODE_TOOL_UNAVAILABLE)
    assert (result.text == "see the books") if ok else ("no effect" in result.text and "see the books" in result.text)
    assert not host.finish(host.invocation(), "paid").accepted


def test_the_next_task_asks_about_a_call_that_was_interrupted_before_it_asks_the_model(daemons, model, style):
    daemon = daemons(http_listen="127.0.0.1:0").start()
    model.plays(calls("pay"), "over")
    host = daemon.host({"pay": None})
    handle = daemon.handle(model=style, **PAY)
    daemon.Wake(**handle, prompt="go")
    invocation = host.invocation()
    daemon.Interrupt(**handle)
    daemon.restart()
    request = daemon.ask(handle, "again").pending
    assert (request.kind, json.loads(request.data_json)["invocationId"], len(model.requests)) == (
        "outcome",
        invocation.id,
        1,
    )
    daemon.Resume(session_id="s", answer={"id": request.id, "ok": True, "message": "receipt 7"})
    assert daemon.result(handle).text == "over"
    assert 'took effect, and returned "receipt 7"' in model.requests[-1].said[-1]
    assert daemon.ask(handle, "thanks").text == "over" and model.requests[-1].text.count("receipt 7") == 1


@pytest.mark.sqlite
def test_sources_that_fail_after_they_may_have_acted_are_asked_about(daemons, model):
    statuses = {"/broken": (502, "bad gateway"), "/refused": (402, "no funds"), "/dropped": None}
    with web_server(lambda request: statuses[request.path]) as web:
        tools = {path[1:]: {"url": web.url + path, "method": "post"} for path in statuses}
        daemon = daemons(http_tools=tools, mcp={"mcpServers": {"slow": raw_server(timeout=3000)}}).start()
        eventually(lambda: "slow_hang" in [tool.name for tool in daemon.ListTools().tools])
        model.plays(calls(*tools, "slow_hang"), "over")
        result = daemon.Run(session_id="s", definition={"tools": ["*"], "require_outcome": ["*"]}, prompt="go").result
        asked = [json.loads(each.data_json)["name"] for each in daemon.Inspect(**CHAT).handle.open_requests]
        assert (asked, [each.call.name for each in result.tool_calls]) == (
            ["broken", "dropped", "slow_hang"],
            ["refused"],
        )

        model.plays(calls("broken"), "over")
        [record] = daemon.Run(definition={"tools": ["broken"]}, prompt="go").result.tool_calls
        assert (record.error_code, record.result.error) == (pb.ERROR_CODE_TOOL_FAILED, "HTTP 502: bad gateway")


def test_it_must_name_a_tool_of_the_agent(daemon):
    daemon.host({"pay": "paid"})
    with fails("INVALID_REQUEST", field="agent.require_outcome"):
        daemon.PutAgent(agent={"name": "a", "tools": ["pay"], "require_outcome": ["pya"]})
    with fails("INVALID_REQUEST", field="require_outcome"):
        daemon.Run(definition={"tools": ["*"], "require_outcome": ["pya"]}, prompt="go")
    daemon.PutAgent(agent={"name": "a", **PAY})
    assert daemon.ListAgents().agents[0].require_outcome == ["pay"]


def test_the_error_of_a_repeat_does_not_hide_the_attempt_that_was_lost(daemon, model):
    model.behaviour = paying
    first = daemon.host({"pay": None}, idempotent=True)
    definition = PAY | {"bounds": {"max_tool_result_bytes": 100}}
    run = daemon.Run.later(session_id="s", definition=definition, prompt="go")
    lost = first.invocation()
    first.disconnect()
    second = daemon.host({"pay": {"error": "the database is down"}}, idempotent=True)
    request = run.result().result.pending
    assert second.finish(lost, {"error": "the database is down"}).accepted
    [record] = daemon.Run(session_id="s", answer={"id": request.id, "message": "no " * 1000}).result.tool_calls
    assert record.error_code == pb.ERROR_CODE_TOOL_UNAVAILABLE and "took no effect" in record.result.error


def test_a_tool_that_had_suspended_when_its_task_ended_is_asked_about_too(daemon, model):
    model.behaviour = paying
    host = daemon.host({"pay": {"pending": {"kind": "input"}}})
    daemon.Run(session_id="s", definition=PAY, prompt="go")
    daemon.Interrupt(**CHAT)
    request = daemon.Run(session_id="s", retry=True).result.pending
    assert (request.kind, json.loads(request.data_json)["invocationId"]) == ("outcome", host.invocation().id)

"""Answers that edit a call, or say why it was declined."""

import json

from tests.conversations.support import entries
from tests.money.support import CHAT, paying, schema
from tests.support.contract import fails, pb
from tests.support.host import arguments
from tests.support.model import calls

PAY = {"tools": ["pay"], "require_approval": ["pay"]}


def test_what_ran_what_was_asked_for_and_who_changed_it_are_all_on_record(daemon, model):
    model.behaviour = paying
    host = daemon.host({"pay": "paid"}, input_schema_json=schema("cents"))
    request = daemon.Run(session_id="s", definition=PAY, prompt="go").result.pending
    edit = '{"amount": 12000000000000000001}'
    answer = pb.Answer(id=request.id, ok=True, actor="ann", message="half was shipped", arguments_json=edit)
    [record] = daemon.Run(session_id="s", answer=answer).result.tool_calls
    assert host.invocation().call.arguments_json == record.call.arguments_json == edit
    assert (record.result.output, list(record.answers)) == ("paid", [answer])
    [shown] = model.requests[-1].results
    assert shown.startswith("paid\n") and "half was shipped" in shown and shown.endswith(edit)
    assert "500" in model.requests[-1].text

    daemon.restart()
    _, reply, tool, _ = transcript = entries(daemon)
    assert (json.loads(reply.reply.tool_calls[0].arguments_json), tool.tool) == ({"amount": 500}, record)
    assert [event.tool_finished for event in daemon.events() if event.HasField("tool_finished")] == [record]
    daemon.Resume(session_id="s", answer=answer)
    with fails("CONFLICT"):
        daemon.Resume(session_id="s", answer={"id": request.id, "ok": True, "actor": "ann"})

    model.plays("imported")
    daemon.Run(definition=PAY, history={"entries": transcript}, prompt="and then?")
    assert json.dumps(shown) in model.requests[-1].text


def test_an_edit_that_is_refused_leaves_its_request_open(daemon, model):
    model.plays(calls("pay", "ask"), "over")
    host = daemon.host({"pay": "paid", "ask": {"pending": {"kind": "approval"}}}, input_schema_json=schema("cents"))
    daemon.Run(session_id="s", definition=PAY | {"tools": ["*"]}, prompt="go")
    approval, tools_own = daemon.Inspect(**CHAT).handle.open_requests
    for request, ok, edit in [
        (approval, True, '{"amount": "some"}'),
        (approval, True, '{"amount": 1, "amount": 2}'),
        (approval, True, '{"note": "\\ud800"}'),
        (approval, True, "[1]"),
        (approval, True, json.dumps({"note": "x" * (1 << 20)})),
        (approval, False, '{"amount": 1}'),
        (tools_own, True, '{"amount": 1}'),
    ]:
        with fails("INVALID_REQUEST", field="answer.arguments_json"):
            daemon.Resume(session_id="s", answer={"id": request.id, "ok": ok, "arguments_json": edit})
    with fails("NOT_FOUND"):
        daemon.Resume(session_id="s", answer={"id": "other", "ok": True, "arguments_json": "{}"})
    assert (list(daemon.Inspect(**CHAT).handle.open_requests), host.called) == ([approval, tools_own], ["ask"])


def test_a_guard_judges_an_edit_and_a_delegation_takes_one(daemon, model):
    model.behaviour = lambda seen: (
        calls(("task", {"agent": "clerk", "prompt": "all"})) if seen.tools and not seen.results else seen.said[-1]
    )
    host = daemon.host({"policy": lambda call: {"error": "no"} if "more" in call.call.arguments_json else "yes"})
    daemon.PutAgent(agent={"name": "clerk"})
    definition = {"team": ["clerk"], "guard": "policy", "require_approval": ["task"]}
    results = []
    for prompt in ("more", "half"):
        request = daemon.Run(session_id="s", definition=definition, prompt="go").result.pending
        answer = {"id": request.id, "ok": True, "arguments_json": json.dumps({"agent": "clerk", "prompt": prompt})}
        results += [each.result for each in daemon.Run(session_id="s", answer=answer).result.tool_calls]
    assert [arguments(each)["args"]["prompt"] for each in host.invocations] == ["all", "more", "all", "half"]
    assert [each.error or each.output for each in results] == ["denied: no", "half"]


def test_answers_that_would_make_a_result_too_large_come_without_their_texts(daemon, model):
    model.plays(calls(*["pay"] * 70), "over")
    daemon.host({"pay": "paid"})
    handle = daemon.handle(**PAY)
    result = daemon.ask(handle)
    while result.status == pb.TASK_STATUS_PENDING:
        answer = {"id": result.pending.id, "actor": "ann", "data_json": json.dumps({"why": "x" * 65_000})}
        daemon.Resume(session_id="s", answer=answer)
        result = daemon.Wait(**handle).result
    assert [(each.actor, each.data_json) for record in result.tool_calls for each in record.answers] == [
        ("ann", "")
    ] * 70
    assert all(event.tool_finished.answers[0].data_json for event in daemon.events() if event.HasField("tool_finished"))

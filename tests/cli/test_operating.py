"""The commands that look at agents and steer them."""

import re
import shlex
import sys

import pytest

from tests.cli.driving import invoke, objects, timeless
from tests.support.contract import eventually, pb
from toolnexus_sidecar import vocabulary

pytestmark = pytest.mark.sqlite


def cells(line):
    return re.split(r"  +", line)


def suspended(sidecar, session, agent="payer", **fields):
    result = sidecar.Run(session_id=session, agent=agent, prompt="go", **fields).result
    return {"session_id": session, "handle_id": result.handle_id}, result.pending.id


def answers(sidecar, session):
    return [event.request_answered for event in sidecar.events(session) if event.HasField("request_answered")]


def test_ps_shows_state_waits_tokens_against_budget_and_cost(cli, sidecar, session):
    suspended(sidecar, session, "boss", labels={"tenant": "acme"})
    titles, *rows = map(cells, cli("ps", session).stdout.splitlines())
    boss, payer = (dict(zip(titles, row, strict=True)) for row in rows)
    used = sidecar.Inspect(session_id=session, handle_id=payer["HANDLE"]).handle.usage.total_tokens
    assert (boss["HANDLE"], boss["STATE"], boss["WAITING ON"]) == ("root/boss.1", "suspended", "child, answer")
    assert (payer["TOKENS"], payer["COST"], payer["LABELS"]) == (f"{used}/5k", f"{used / 1e4:.4f}", "tenant=acme")


def test_ps_filters_by_label_agent_and_state(cli, sidecar, session):
    suspended(sidecar, session, "boss", labels={"case": session})
    sidecar.Run(session_id=session, prompt="x")
    sidecar.CloseHandle(session_id=session, handle_id="root/assistant.2")

    def agents(*flags):
        return [handle["agent"] for handle in objects(cli("ps", "--json", f"--label=case={session}", *flags).stdout)]

    assert agents() == ["boss", "payer"]
    assert agents("--all") == ["boss", "payer", "assistant"]
    assert agents("--agent=payer") == ["payer"]
    assert agents("--state=closed", "--state=running") == ["assistant"]
    assert agents("--label=other=1") == []


def test_ps_reads_every_page(cli, sidecar, session):
    sidecar.CreateSession(session_id=session)
    for spawn in [sidecar.Spawn.later(session_id=session, agent="assistant") for _ in range(1001)]:
        spawn.result()
    assert sidecar.ListHandles(filter={"session_id": session}).next_page_token
    listed = [cells(line)[1] for line in cli("ps", session).stdout.splitlines()[1:]]
    assert listed == [f"root/assistant.{number}" for number in range(1, 1002)]


def test_inspect_shows_a_sessions_request_once_with_a_command_that_answers_it(cli, sidecar, session):
    handle, _ = suspended(sidecar, session, "asker")
    shown = cli("inspect", session).stdout
    assert shown.count("Which code?") == 1
    [command] = [shlex.split(line)[1:] for line in shown.splitlines() if "toolnexus-sidecar approve" in line]
    data = '{"code": 9007199254740993}'
    assert cli(command[0], "--data", data, "--actor=ana", *command[1:]).exit_code == 0
    assert sidecar.result(handle).text == f"Got: {data}"
    assert answers(sidecar, session)[0].actor == "ana"


def test_inspect_json_has_the_protos_names_and_the_canonical_strings(cli, sidecar, session):
    sidecar.Run(session_id=session, agent="looper", prompt="x")
    [handle] = objects(cli("inspect", session, "looper.1", "--json").stdout)
    assert list(handle) == [field.name for field in pb.Handle.DESCRIPTOR.fields if field.name != "failure"]
    assert (handle["state"], handle["last_status"], handle["last_limit"]) == ("idle", "incomplete", "maxToolCalls")
    assert handle["budget"]["max_tool_calls"] == 1
    assert "max_tokens" not in handle["budget"]


def test_decline_denies_the_call_and_cannot_be_turned_into_an_approval(cli, sidecar, session):
    handle, request_id = suspended(sidecar, session)
    [sent] = objects(cli("decline", session, request_id, "--json").stdout)
    assert (sent["answer"]["ok"], sent["answer"]["reason"]) == (False, "declined")
    assert sidecar.result(handle).tool_calls[0].error_code == pb.ERROR_CODE_TOOL_DENIED
    assert cli("decline", session, request_id).exit_code == 0
    late = cli("approve", session, request_id)
    assert (late.exit_code, late.stdout) == (1, "")
    assert "CONFLICT" in late.stderr


def test_a_refused_answer_leaves_the_request_open(cli, sidecar, session):
    _, request_id = suspended(sidecar, session)
    for arguments, reason in (([request_id, "--data=[1]"], "INVALID_REQUEST"), (["another"], "NOT_FOUND")):
        result = cli("approve", session, *arguments)
        assert result.exit_code == 1
        assert reason in result.stderr
    assert answers(sidecar, session) == []


def test_transcript_has_each_entry_and_labels_the_scripted_model(cli, sidecar, session):
    handle, request_id = suspended(sidecar, session)
    cli("approve", session, request_id, "--actor=ana")
    sidecar.result(handle)
    assert timeless(cli("transcript", session, "root/payer.1").stdout) == [
        "task 1",
        "prompt   go",
        "reply    Paying. (scripted model)",
        'calls    pay {"cents":500}',
        "answer   pay ok by ana",
        "result   pay paid",
        "reply    Got: paid (scripted model)",
        "ended    done",
    ]
    entries = objects(cli("transcript", session, "payer.1", "--json").stdout)
    assert [list(entry)[1] for entry in entries] == ["input", "reply", "tool", "reply"]


def test_interrupt_stops_the_named_task_or_all_and_close_the_handle_or_session(cli, sidecar, session):
    handle = {"session_id": session, "handle_id": sidecar.Spawn(session_id=session, agent="sleeper").handle.id}
    for _ in range(4):
        sidecar.Wake(**handle, prompt="x")

    def after(*command):
        assert cli(command[0], session, *command[1:]).exit_code == 0
        view = sidecar.Inspect(**handle).handle
        return vocabulary.handle_state_from_proto(view.state), view.task, view.queued_tasks

    assert after("interrupt", "sleeper.1", "--task=2") == ("running", 1, 2)
    assert after("interrupt", "sleeper.1") == ("running", 3, 1)
    assert after("interrupt", "sleeper.1", "--all") == ("idle", 3, 0)
    assert cli("close", session, "").exit_code == 2
    assert after("close", "sleeper.1", "--force")[0] == "closed"
    assert sidecar.Inspect(session_id=session).handle.state == pb.HANDLE_STATE_IDLE
    after("close")
    assert sidecar.Inspect(session_id=session).handle.state == pb.HANDLE_STATE_CLOSED


def test_tools_shows_each_tool_with_its_hosts(cli):
    assert ["pay", "host", "1", "no", "Moves money."] in map(cells, cli("tools").stdout.splitlines())
    assert {"pay", "ask"} <= {tool["name"] for tool in objects(cli("tools", "--json").stdout)}


def test_tools_shows_a_source_that_is_down(daemons):
    daemon = daemons(mcp={"mcpServers": {"broken": {"command": sys.executable, "args": ["-c", "exit(1)"]}}}).start()

    def shown(*flags):
        return invoke("tools", "--address", daemon.address, *flags).stdout

    eventually(lambda: ["broken", "mcp", "down"] in (cells(line)[:3] for line in shown().splitlines()))
    eventually(lambda: [(each["state"], bool(each["detail"])) for each in objects(shown("--json"))] == [("down", True)])


def test_vocabulary_prints_the_daemons_table(cli):
    assert ["limits", "maxTokens", "2", "LIMIT_MAX_TOKENS"] in map(cells, cli("vocabulary").stdout.splitlines())
    [table] = objects(cli("vocabulary", "--json").stdout)
    assert tuple(term["canonical"] for term in table["task_statuses"]) == vocabulary.TASK_STATUSES

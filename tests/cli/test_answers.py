"""Answers that edit, explain or settle an outcome, and tools that change or go."""

import re

import pytest

from tests.cli.driving import objects, suggested, timeless
from tests.support.contract import eventually, pb
from tests.support.host import arguments

pytestmark = pytest.mark.sqlite

CENTS = '{"type": "object", "properties": {"cents": {"type": "integer"}}, "required": ["cents"]}'
HINT = "approve --message if it took effect, decline if it did not"


def is_served(sidecar):
    return any(tool.connected_hosts for tool in sidecar.ListTools().tools if tool.name == "wire")


@pytest.fixture
def serve(sidecar):
    """Serves the tool `wire`, which the agents `approved` and `careful` call, until the test ends."""
    hosts = []

    def make(result="wired", **spec):
        hosts.append(sidecar.host({"wire": result}, input_schema_json=CENTS, **spec))
        return hosts[-1]

    yield make
    for host in hosts:
        host.disconnect()
    eventually(lambda: not is_served(sidecar))
    sidecar.DeleteTool(name="wire")


@pytest.fixture
def ask(sidecar, session):
    def pending_id(agent):
        return sidecar.Run(session_id=session, agent=agent, prompt="go", labels={"case": session}).result.pending.id

    return pending_id


@pytest.fixture
def result(sidecar, session):
    return lambda agent: sidecar.result({"session_id": session, "handle_id": f"root/{agent}.1"})


@pytest.fixture
def events(cli, sidecar, session):
    """Closes the session, so that `watch` ends."""

    def printed():
        sidecar.CloseHandle(session_id=session)
        return cli("watch", session).stdout

    return printed


def test_an_edit_is_what_runs_and_the_record_says_who_changed_what(cli, session, serve, ask, result, events):
    host, request_id = serve(), ask("approved")
    edit = '{"cents":9007199254740993}'
    approved = cli("approve", session, request_id, "--args", edit, "--message=Per the contract.", "--actor=ana")
    assert approved.stdout == f"Approved {request_id} in {session}, with the arguments {edit}.\n"
    result("approved")
    assert [arguments(each) for each in host.invocations] == [{"cents": 9007199254740993}]
    assert timeless(cli("transcript", session, "approved.1").stdout)[3:6] == [
        'calls    wire {"cents":500}',
        "answer   wire edited by ana: Per the contract.",
        f'edit     wire {edit} (the model asked for {{"cents":500}})',
    ]
    assert f"answer   edited {request_id} by ana to {edit}: Per the contract.\n" in events()


def test_bad_arguments_are_refused_and_leave_the_request_open(cli, session, serve, ask, result):
    host, request_id = serve(), ask("approved")
    for text, code, complaint in (
        ("", 2, "empty"),
        ("{cents: 1}", 2, "not JSON"),
        ("[" * 100_000, 2, "not JSON"),
        ("120", 2, "JSON object"),
        ('{"cents": NaN}', 1, "INVALID_REQUEST"),
        ('{"cents": "some"}', 1, "integer"),
        ("{}", 1, "cents"),
    ):
        refused = cli("approve", session, request_id, "--args", text)
        assert (refused.exit_code, refused.stdout, complaint in refused.stderr) == (code, "", True), refused.stderr
    assert host.invocations == []
    assert cli("approve", session, request_id).stdout == f"Approved {request_id} in {session}.\n"
    assert result("approved").text == "Got: wired"
    assert cli("approve", session, request_id).stdout == f"Approved {request_id} in {session}.\n"


def test_a_decline_tells_the_model_why(cli, session, serve, ask, result):
    serve()
    assert cli("decline", session, ask("approved"), "--message=Offer a voucher.", "--actor=ana").exit_code == 0
    assert "Offer a voucher." in result("approved").text
    assert " answer   wire declined by ana: Offer a voucher.\n" in cli("transcript", session, "approved.1").stdout


def test_every_view_of_an_unknown_outcome_says_what_the_two_answers_mean(cli, sidecar, session, serve, start):
    serve({"error": "the bank hung up", "error_kind": "outcome_unknown"})
    run = cli("run", "go", "--agent=careful", "--session", session, f"--label=case={session}")
    assert run.exit_code == 3
    choices = r"If it took effect.*\n.* approve --message OUTPUT .*\nIf it did not.*\n.* decline "
    for text in (run.stderr, cli("inspect", session).stdout):
        assert re.search(choices, text), text
        assert "approval" not in text.lower()
    listed = cli("ps", session)
    assert ("  outcome  " in listed.stdout, HINT in listed.stderr) == (True, True)
    assert HINT in cli("transcript", session, "careful.1").stdout

    where = {"TOOLNEXUS_ADDRESS": sidecar.address}
    start("watch", f"--label=case={session}", **where).shows(HINT)
    frame = start("watch", f"--label=case={session}", size=(20, 80), **where).draws(HINT)
    assert re.fullmatch(r'  \? outcome \S+ wire \{"cents":500\}', frame[5])


def test_a_tools_own_request_of_that_kind_is_not_taken_for_an_unknown_outcome(cli, session, serve):
    serve({"pending": {"kind": "outcome", "prompt": "Which outcome do you want?"}})
    run = cli("run", "go", "--agent=careful", "--session", session)
    assert run.exit_code == 3
    assert "Which outcome" in run.stdout + run.stderr and "Neither answer" not in run.stderr


@pytest.mark.parametrize(
    ("verb", "verdict", "code"),
    [("approve", "took effect", 0), ("decline", "did not take effect", pb.ERROR_CODE_TOOL_UNAVAILABLE)],
)
def test_the_suggested_commands_settle_an_outcome(cli, session, serve, ask, result, events, verb, verdict, code):
    host = serve({"error": "the bank hung up", "error_kind": "outcome_unknown"})
    request_id = ask("careful")
    assert "INVALID_REQUEST" in cli("approve", session, request_id, '--args={"cents": 1}').stderr
    command = suggested(cli("inspect", session).stdout, verb)
    assert cli(*command).stdout == f"Answered {request_id} in {session}: the call {verdict}.\n"
    [record] = result("careful").tool_calls
    assert (record.error_code, record.result.output, len(host.invocations)) == (code, "" if code else "OUTPUT", 1)
    assert f" answer   wire {verdict} by " in cli("transcript", session, "careful.1").stdout
    assert cli(*command).exit_code == 0
    assert re.search(rf"asks +outcome .*\({HINT}\)\n.* answer +{verdict} {request_id} by ", events(), re.DOTALL)


def test_a_hosts_late_error_is_not_shown_as_a_decline(cli, sidecar, session, serve, result):
    host = serve(None)
    run = sidecar.Run.later(session_id=session, agent="careful", prompt="go")
    lost = host.invocation()
    host.disconnect()
    assert run.result().result.pending.kind == "outcome"
    host.finish(lost, {"error": "no such card"})
    result("careful")
    assert timeless(cli("transcript", session, "careful.1").stdout)[4:6] == [
        "answer   wire did not take effect by host",
        "result   wire TOOL_FAILED no such card",
    ]


def test_an_interrupt_settles_no_outcome_and_the_next_run_asks_for_it(cli, session, serve, ask, result, events):
    serve({"error": "the bank hung up", "error_kind": "outcome_unknown"})
    first_id = ask("careful")
    cli("interrupt", session, "careful.1")
    run = cli("run", "Any news?", "--agent=careful", "--session", session)
    assert run.exit_code == 3
    assert cli(*suggested(run.stderr, "approve")).stdout.endswith("the call took effect.\n")
    result("careful")
    assert re.search(r" feedback .*wire.*OUTPUT", cli("transcript", session, "careful.1").stdout, re.DOTALL)
    assert re.search(rf"answer +cancelled {first_id}.*answer +took effect ", events(), re.DOTALL)


def test_tools_shows_versions_and_a_changed_tool_is_explained(cli, sidecar, session, serve, ask, result, events):
    old, request_id = serve(version="cents"), ask("approved")
    old.disconnect()
    eventually(lambda: not is_served(sidecar))
    serve(version="dollars")
    titles, *rows = (re.split("  +", line) for line in cli("tools").stdout.splitlines())
    assert {row[0]: row[titles.index("VERSION")] for row in rows} == {"ask": "-", "pay": "-", "wire": "dollars"}
    cli("approve", session, request_id)
    result("approved")
    for text in (cli("transcript", session, "approved.1").stdout, events()):
        assert re.search(r" result   wire TOOL_CHANGED .*did not run.*approval is then asked anew", text), text


def test_tools_has_no_column_for_versions_where_no_tool_has_one(cli):
    assert cli("tools").stdout.splitlines()[0].split() == ["TOOL", "SOURCE", "HOSTS", "IDEMPOTENT", "DESCRIPTION"]


def test_delete_forgets_a_tool_that_is_not_served_and_an_agent(cli, sidecar, start):
    host = sidecar.host({"retired": "x"})
    sidecar.PutAgent(agent={"name": "retired"})
    assert "BUSY" in cli("delete", "-y", "--tool=retired").stderr
    host.disconnect()
    for flags in ("--tool=retired", "-y --tool=", "-y --tool=retired --agent=retired", "-y s --agent=retired"):
        assert cli("delete", *flags.split()).exit_code == 2
    assert eventually(lambda: cli("delete", "-y", "--tool=retired").stdout) == "Deleted the tool retired.\n"
    assert "retired" not in [tool["name"] for tool in objects(cli("tools", "--json").stdout)]

    asking = start("delete", "--agent=retired", size=(20, 80), TOOLNEXUS_ADDRESS=sidecar.address)
    asking.shows("Delete the agent retired? [y/N]")
    asking.press("\n")
    assert asking.finish() == 1
    assert cli("delete", "-y", "--agent=retired", "--json").stdout == '{"name":"retired"}\n'
    assert "retired" not in [agent.name for agent in sidecar.ListAgents().agents]

"""`run --retry`, `--steer` and `--handle`, and how compaction and schedules show."""

import re
import signal

import pytest

from tests.cli.driving import invoke, objects, suggested
from tests.support.contract import pb
from tests.support.daemon import PYTHON
from tests.support.model import Bytes

pytestmark = pytest.mark.sqlite

_AS_REVISION_ZERO = """
import runpy
from toolnexus_sidecar.server import registry_services
registry_services.CONTRACT_REVISION = 0
runpy.run_module("toolnexus_sidecar", run_name="__main__")
"""


@pytest.mark.parametrize(("agent", "code", "answer"), [("brittle", 1, "Got: "), ("hasty", 4, "Got: paid\n")])
def test_a_run_that_stops_short_gives_a_command_that_goes_on(cli, sidecar, session, agent, code, answer):
    session = f"-it's {session}"
    stopped = cli("run", "x", f"--agent={agent}", f"--session={session}")
    assert stopped.exit_code == code
    retried = cli(*suggested(stopped.stderr, "run"))
    assert retried.exit_code == 0
    assert retried.stdout.startswith(answer)
    assert sum(event.HasField("tool_finished") for event in sidecar.events(session)) == 1
    again = cli(*suggested(stopped.stderr, "run"))
    assert (again.exit_code, "task 2 is done" in again.stderr) == (1, True)


def test_handle_picks_one_of_an_agents_conversations(cli, sidecar, session):
    for _ in range(2):
        sidecar.Spawn(session_id=session, agent="assistant")
    [result] = objects(cli("run", "x", "--session", session, "--handle=assistant.2", "--json", "--quiet").stdout)
    assert (result["handle_id"], result["text"]) == ("root/assistant.2", "Heard: x")


def test_steering_a_suspended_task_reaches_its_model_after_the_answer(cli, sidecar, session):
    pending = sidecar.Run(session_id=session, agent="payer", prompt="go").result.pending
    steered = cli("run", "and hurry", "--steer", "--agent=payer", "--session", session)
    assert (steered.exit_code, steered.stderr.splitlines()[0]) == (3, "  steered and hurry")
    cli("approve", session, pending.id)
    sidecar.result({"session_id": session, "handle_id": "root/payer.1"})
    assert " steered  and hurry\n" in cli("transcript", session, "payer.1").stdout
    assert "and hurry" in cli("transcript", session, "payer.1", "--request").stdout


def test_a_run_that_only_steered_leaves_the_task_running_on_ctrl_c_and_on_its_timeout(cli, sidecar, session, start):
    handle = {"session_id": session, "handle_id": sidecar.Spawn(session_id=session, agent="listener").handle.id}
    sidecar.Wake(**handle, prompt="x")
    watching = sidecar.Watch(session_id=session, include_deltas=True)
    next(event for batch in watching for event in batch.events if event.text_delta.text)
    watching.cancel()

    steering = ("run", "--steer", "--session", session, "--handle=listener.1")
    running = start(*steering, "one", TOOLNEXUS_ADDRESS=sidecar.address)
    running.shows("steered one")
    assert running.finish(signal.SIGINT) == 130
    # The sub-agent's reply was under way, and it is not the answer.
    assert running.text == "  steered one\n"

    late = cli(*steering, "two", "--timeout-ms=20")
    assert (late.exit_code, "RUN_TIMEOUT" in late.stderr, "--retry" in late.stderr) == (1, True, False)
    view = sidecar.Inspect(**handle).handle
    assert (view.state, view.task, view.last_status) == (pb.HANDLE_STATE_RUNNING, 1, pb.TASK_STATUS_UNSPECIFIED)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--session=s", "give a PROMPT"),
        ("x --retry --session=s", "takes no PROMPT"),
        ("--retry --steer --session=s", "takes no PROMPT"),
        (f"--retry --attach={__file__} --session=s", "takes no PROMPT"),
        ("--retry", "--retry needs --session"),
        ("x --steer", "--steer needs --session"),
        ("x --handle=a.1", "--handle needs --session"),
    ],
    ids=range(7),
)
def test_flags_that_do_not_go_together_are_usage_errors(cli, arguments, complaint):
    result = cli("run", *arguments.split())
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_a_summary_shows_in_run_watch_and_transcript(cli, sidecar, session):
    cli("run", "word " * 600, "--agent=forgetful", "--session", session)
    result = cli("run", "more", "--agent=forgetful", "--session", session)
    assert (result.stdout, result.stderr.startswith("  summary Noted. (")) == ("Noted.\n", True)
    sidecar.CloseHandle(session_id=session)
    for command in ("watch", "transcript"):
        assert re.search(r" summary  Noted\. \(\d+ tokens", cli(command, session, "forgetful.1").stdout)


def test_schedules_show_in_inspect_and_watch(cli, sidecar, session, start):
    handle = {"session_id": session, "handle_id": sidecar.Spawn(session_id=session, agent="assistant").handle.id}
    sidecar.UpdateSession(session_id=session, set_labels={"case": session})
    # This is noon in UTC, in the middle of June 2100.
    due = {"seconds": 4_116_744_000}
    sidecar.PutSchedule(**handle, schedule={"name": "remind", "prompt": "Call\nback", "time": due})
    sidecar.PutSchedule(**handle, schedule={"name": "beat", "prompt": "Check", "time": due, "every_ms": 300_000})
    when = r"2100-06-1\d \d\d:\d\d:00"
    assert re.search(rf"^remind +{when} +once +Call\\nback$", cli("inspect", session, "assistant.1").stdout, re.M)
    assert re.search(rf"^beat +root/assistant.1 +{when} +5m00s +Check$", cli("inspect", session).stdout, re.M)
    screen = start("watch", f"--label=case={session}", size=(20, 120), TOOLNEXUS_ADDRESS=sidecar.address)
    screen.draws("2 scheduled")


def test_nothing_new_is_sent_to_a_daemon_of_revision_zero(daemons, model):
    daemon = daemons({"command": [PYTHON, "-c", _AS_REVISION_ZERO]}).start()

    def cli(command):
        return invoke(*command.split(), TOOLNEXUS_ADDRESS=daemon.address)

    assert cli("run x --session=s").exit_code == 0
    new = [f"run --session=s {flags}" for flags in ("--retry", "x --steer", "x --handle=a.1", f"--attach={__file__}")]
    new += ["approve s r --args={}", "approve s r --message=m", "decline s r --message=m", "run x --account=a"]
    new += ["account show", "account set a", "account stop a", "account delete -y a", "spend", "sessions --account=a"]
    new += ["delete -y --tool=t", "delete -y --agent=a", "close -l a=b"]
    for command in (*new, "sessions", "delete -y -l a=b", "transcript s assistant.1 --request"):
        result = cli(command)
        assert (result.exit_code, "needs contract revision 1" in result.stderr) == (1, True), command
    assert len(model.requests) == 1
    assert "NOT_FOUND" in cli("approve s r").stderr

    model.plays(Bytes([b"{}"], 401))
    failed = cli("run x").stderr
    assert ("MODEL_REJECTED" in failed, "--retry" in failed) == (True, False)
    assert cli("delete -y s").stdout == "Deleted s.\n"

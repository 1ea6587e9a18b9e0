"""Why a handle waits or failed, and who answered it, in `ps`, `inspect` and `watch`."""

import functools
import re

import grpc
import pytest

from tests.cli.driving import invoke, objects
from tests.support.contract import eventually, pb
from tests.support.model import calls, hang, http_error
from toolnexus_sidecar.cli import phrases

pytestmark = pytest.mark.sqlite

TOKENS = [{"name": "desk", "token": "c", "scopes": ["control"]}, {"token": "w", "scopes": ["watch"]}]


def test_a_backoff_a_failure_and_a_call_say_why_in_every_view(daemons, model, start):
    daemon = daemons({"token": "c"}, auth={"tokens": TOKENS}).start()
    where = {"TOOLNEXUS_ADDRESS": daemon.address, "TOOLNEXUS_TOKEN": "c"}
    daemon.host({"reorder": "ordered"}).disconnect()
    eventually(lambda: not daemon.ListTools().tools[0].connected_hosts)
    model.plays(
        http_error(400, "no such model"), calls("reorder"), http_error(429, "slow down", **{"retry-after": "100"})
    )
    daemon.ask(daemon.handle("broken"))
    for name, wait in (("caller", pb.WAITING_ON_HOST), ("patient", pb.WAITING_ON_RETRY)):
        daemon.Wake(**(handle := daemon.handle(name, tools=["reorder"])), prompt="x")
        eventually(lambda handle=handle, wait=wait: wait in daemon.Inspect(**handle).handle.waiting_on)

    reasons = ["HTTP 400: no such model", "open calls: reorder", "retrying after HTTP 429: slow down"]
    screen, table = start("watch", size=(24, 80), **where), start("ps", size=(24, 120), **where)
    piped = start("watch", **where)
    assert [re.split("  +", row)[-1] for row in invoke("ps", **where).stdout.splitlines()] == ["WHY", *reasons]
    assert [reason for reason in reasons if reason not in invoke("inspect", "s", **where).stdout] == []
    assert re.search(f"^failure +{reasons[2]}$", invoke("inspect", "s", "patient.3", **where).stdout, re.M)
    assert re.search("^open calls +reorder$", invoke("inspect", "s", "caller.2", **where).stdout, re.M)
    assert re.search("retry .*429: slow down", invoke("watch", "s", "--no-follow", **where).stdout)
    assert [line.lstrip("│ ") for line in screen.draws(reasons[2])[5:10:2]] == reasons
    assert table.finish() == 0
    assert table.text.splitlines()[2::2] == [f"  └ {reason}" for reason in reasons]
    piped.shows(f"failure {reasons[2]}")
    assert "open calls reorder" in piped.text

    watching = invoke("inspect", "s", "patient.3", **where | {"TOOLNEXUS_TOKEN": "w"})
    assert (watching.exit_code, "retrying after HTTP 429\n" in watching.stdout) == (0, True)


def test_failed_lists_errors_of_delegated_work_and_timeouts_but_no_other_stop(daemon, model):
    cli = functools.partial(invoke, TOOLNEXUS_ADDRESS=daemon.address)
    assert cli("ps", "--failed").stderr == "No handle matches.\n"
    daemon.PutAgent(agent={"name": "helper", "does": "helps"})
    model.plays(
        calls(("task", {"agent": "helper", "prompt": "go"})), http_error(400, "no"), "Never mind.", hang(), hang()
    )
    daemon.ask(daemon.handle("boss", team=["helper"]))
    with pytest.raises(grpc.RpcError):
        daemon.Run(session_id="late", prompt="x", timeout_ms=50)
    daemon.Wake(**(stopped := daemon.handle()), prompt="x")
    daemon.Interrupt(**stopped)

    def failed(*flags):
        listed = objects(cli("ps", "--failed", "--json", *flags).stdout)
        return [(each["session_id"], each["state"], each["last_error_code"]) for each in listed]

    assert failed() == [("s", "closed", "MODEL_REJECTED"), ("late", "idle", "RUN_TIMEOUT")]
    assert failed("--state=idle") == [("late", "idle", "RUN_TIMEOUT")]


def test_no_follow_prints_what_is_stored_and_inspect_says_who_answered(cli, sidecar, session):
    request = sidecar.Run(session_id=session, agent="boss", prompt="x").result.pending
    cli("decline", session, request.id, "--actor=ana", "--message=Too much.")
    sidecar.result({"session_id": session, "handle_id": "root/boss.1"})
    sidecar.Spawn(session_id=session, agent="assistant")
    stored = sidecar.events(session)

    def sequences(*handle):
        return [each["sequence"] for each in objects(cli("watch", session, *handle, "--no-follow", "--json").stdout)]

    assert sequences() == [event.sequence for event in stored]
    assert sequences("boss.1/payer.1") == [each.sequence for each in stored if each.handle_id == request.handle_id]
    answer = f"declined {request.id} by ana: Too much.\n"
    for command in (["watch", session, "--no-follow"], ["inspect", session], ["inspect", session, "boss.1"]):
        assert answer in cli(*command).stdout, command
    assert "Answers" not in cli("inspect", session, "assistant.2").stdout
    assert "NOT_FOUND" in cli("watch", session, "boss.9", "--no-follow").stderr
    assert cli("watch", "--no-follow").exit_code == 2
    sidecar.CreateSession(session_id=f"{session}-empty")
    assert cli("watch", f"{session}-empty", "--no-follow").exit_code == 0


def test_an_actor_cannot_pass_for_a_token():
    assert phrases.answerer(pb.Answer(token_name="desk", actor="ana")) == "with token desk by ana"
    assert phrases.answerer(pb.Answer(actor="with token desk")) == "by with token desk"

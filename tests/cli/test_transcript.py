"""`transcript`: its tasks, their endings, and `--request`."""

import json
import re

import pytest

from tests.cli.driving import objects, timeless

pytestmark = pytest.mark.sqlite


def spawned(sidecar, session, agent, **fields):
    return {"session_id": session, "handle_id": sidecar.Spawn(session_id=session, agent=agent, **fields).handle.id}


def shown(cli, handle):
    return timeless(cli("transcript", *handle.values()).stdout)


def test_a_failure_shows_for_its_task_and_for_a_retry_that_has_no_entries(cli, sidecar, session):
    handle = spawned(sidecar, session, "ruleless")
    assert cli("transcript", *handle.values()).stderr == "The transcript is empty.\n"
    sidecar.ask(handle, "go")
    for _ in range(2):
        sidecar.ask(handle, "", retry=True)
    ended = 'ended    error MODEL_REJECTED: the scripted model has no rule for the agent "ruleless" at turn 1'
    assert shown(cli, handle) == ["task 1", "prompt   go", ended, "task 2 (retry)", ended, "task 3 (retry)", ended]
    assert [list(entry)[1] for entry in objects(cli("transcript", *handle.values(), "--json").stdout)] == ["input"]


def test_a_limit_shows_and_the_retry_after_it(cli, sidecar, session):
    handle = spawned(sidecar, session, "hasty")
    stopped = sidecar.ask(handle, "go")
    sidecar.ask(handle, "", retry=True)
    assert shown(cli, handle)[-4:] == [
        f"ended    incomplete maxTurns {stopped.text}",
        "task 2 (retry)",
        "reply    Got: paid (scripted model)",
        "ended    done",
    ]


def test_a_task_that_a_budget_stopped_before_it_began_keeps_its_place(cli, sidecar, session):
    sidecar.CreateSession(session_id=session, budget={"max_tokens": 1})
    handle = spawned(sidecar, session, "assistant")
    sidecar.ask(handle, "one")
    stopped = sidecar.ask(handle, "two")
    unstarted = ["task 2 (not started)", f"ended    incomplete maxTokens {stopped.text}"]
    assert shown(cli, handle)[-2:] == unstarted
    assert objects(cli("transcript", *handle.values(), "--request", "--json").stdout)[0]["messages"] == [
        {"role": "user", "content": "one"}
    ]
    sidecar.UpdateSession(session_id=session, budget={"max_tokens": 10_000})
    assert cli("run", "--retry", "--session", session).stdout == "Heard: two\n"
    assert shown(cli, handle)[-6:-2] == [*unstarted, "task 3", "prompt   two"]


def test_tasks_that_have_not_ended_say_how_they_stand(cli, sidecar, session):
    handle = spawned(sidecar, session, "sleeper")
    for _ in range(3):
        sidecar.Wake(**handle, prompt="x")
    sidecar.Interrupt(**handle, task=2)
    assert shown(cli, handle)[2:] == [
        "waits    on model",
        "now      running",
        "task 2 (not started)",
        "ended    interrupted",
        "task 3 (not started)",
        "now      queued",
    ]
    payer = spawned(sidecar, session, "payer")
    pending = sidecar.ask(payer).pending
    assert shown(cli, payer)[-2:] == [
        "waits    on answer for pay",
        f"now      suspended on Request {pending.id}: Approve pay?",
    ]


def test_an_imported_history_is_task_zero_with_its_own_days_and_durations(cli, sidecar, session):
    call = {"id": "c", "name": "pay", "arguments_json": "{}"}
    entries = [
        {"input": {"prompt": "old"}, "time": {"seconds": 1_000_000_000}},
        {"reply": {"tool_calls": [call], "text": "Paying."}, "time": {"seconds": 1_000_000_000}},
        {"tool": {"call": call, "result": {"output": "paid"}, "duration_ms": 1250}, "time": {"seconds": 1_100_000_000}},
    ]
    handle = spawned(sidecar, session, "assistant", history={"entries": entries})
    clock = r"  \d\d:\d\d:40 "
    wanted = (
        r"2001-09-0\d",
        r"task 0 \(imported or forked history\)",
        f"{clock}prompt   old",
        f"{clock}reply    Paying.",
        f"{clock}calls    pay {{}}",
        r"2004-11-\d\d",
        r"  \d\d:\d\d:20 result   pay paid \(1\.2 s\)",
    )
    result = cli("transcript", *handle.values())
    assert re.fullmatch("\n".join(wanted) + "\n", result.output)
    assert "has made no request" in cli("transcript", *handle.values(), "--request").stderr


def test_request_is_the_last_one_or_that_of_a_task_and_turn(cli, sidecar, session):
    handle = spawned(sidecar, session, "hasty", budget={"max_turns": 9})
    for prompt in ("one", "twö \x9b\U000e0041"):
        sidecar.ask(handle, prompt)

    def messages(*flags):
        command = ("transcript", *handle.values(), "--request", *flags)
        text = cli(*command).stdout
        assert text.replace("\n", "").isprintable()
        assert [json.loads(text)] == objects(cli(*command, "--json").stdout)
        return [message["content"] for message in json.loads(text)["messages"] if message["role"] != "assistant"]

    assert messages()[-4:] == ["one", "paid", "twö \x9b\U000e0041", "paid"]
    assert messages("--turn=1")[-1] == "twö \x9b\U000e0041"
    assert messages("--task=1")[-2:] == ["one", "paid"]
    assert messages("--task=1", "--turn=1")[-1] == "one"
    assert "NOT_FOUND" in cli("transcript", *handle.values(), "--request", "--turn=3").stderr
    assert cli("transcript", *handle.values(), "--task=1").exit_code == 2

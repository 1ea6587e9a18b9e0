"""`trace`: which task it takes, its steps, and its chart."""

import io

import pytest
from rich.console import Console

from tests.cli.driving import OWN_SEQUENCES, invoke, objects
from tests.cli.test_hostile_text import HOSTILE, MARKUP, assert_harmless
from tests.support.contract import eventually
from tests.support.model import TOKENS, calls, hang, http_error
from toolnexus_sidecar.cli.timelines.chart import print_chart
from toolnexus_sidecar.cli.trace import chosen_task
from toolnexus_sidecar.v1 import handle_pb2, watch_pb2

pytestmark = pytest.mark.sqlite

HOUR_MS = 3_600_000


def outline(printed):
    """Each step's depth, kind and name, without the waits that only a busy machine causes."""
    return [(row["depth"], row["kind"], row["name"]) for row in objects(printed) if row["kind"] not in ("gap", "host")]


def test_it_takes_the_latest_task_that_was_not_delegated_unless_one_is_named(cli, sidecar, session):
    def traced(*arguments):
        first = objects(cli("trace", session, *arguments, "--json").stdout)[0]
        return first["handle_id"], first["task"], first["text"]

    def error(*arguments):
        result = cli("trace", session, *arguments)
        return result.exit_code, result.stderr.splitlines()[-1]

    assert "NOT_FOUND" in error()[1]
    sidecar.CreateSession(session_id=session)
    assert error() == (1, f"Error: {session} has no task yet")
    for prompt in ("one", "two"):
        sidecar.Run(session_id=session, agent="assistant", prompt=prompt)
    assert traced() == ("root/assistant.1", 2, "two")
    sidecar.Run(session_id=session, agent="boss", prompt="three")
    assert traced() == ("root/boss.2", 1, "three")
    assert traced("assistant.1") == ("root/assistant.1", 2, "two")
    assert traced("assistant.1", "--task=1") == ("root/assistant.1", 1, "one")
    assert traced("boss.2/payer.1") == ("root/boss.2/payer.1", 1, "go")
    child = sidecar.Spawn(session_id=session, parent_id="root/boss.2", agent="assistant").handle.id
    sidecar.ask({"session_id": session, "handle_id": child}, "four")
    assert traced() == (child, 1, "four")
    assert child not in cli("trace", session, "boss.2", "--json").stdout
    assert error("assistant.1", "--task=3") == (1, "Error: root/assistant.1 has no task 3")
    assert error("--task=1") == (2, "Error: --task goes with HANDLE")


def test_delegated_work_is_nested_before_and_after_its_approval(cli, sidecar, session):
    pending = sidecar.Run(session_id=session, agent="boss", prompt="go").result.pending
    begun = [
        (0, "task", "root/boss.1"),
        (0, "model", "scripted"),
        (1, "task", "root/boss.1/payer.1"),
        (1, "model", "scripted"),
        (1, "answer", "pay"),
    ]
    printed = cli("trace", session, "--json").stdout
    assert outline(printed) == begun
    assert [row["kind"] for row in objects(printed) if not row["finished"]] == ["task", "task", "answer"]
    assert objects(printed)[0]["usage"]["cost_micros"] == sidecar.Inspect(session_id=session).handle.usage.cost_micros
    chart = cli("trace", session).stdout
    assert f"Request {pending.id}: Approve pay?" in chart
    assert chart.endswith("now     boss.1/payer.1 waits on answer for pay\n")

    answer = {"id": pending.id, "ok": True, "actor": "ada", "arguments_json": '{"cents":1}'}
    result = sidecar.Run(session_id=session, answer=answer).result
    printed = cli("trace", session, "--json").stdout
    assert outline(printed) == [*begun, (1, "tool", "pay"), (1, "model", "scripted"), (0, "model", "scripted")]
    whole, *rows = objects(printed)
    assert (whole["status"], whole["finished"]) == ("done", True)
    assert sum(row["usage"]["total_tokens"] for row in rows if row["kind"] == "model") == result.usage.total_tokens
    assert [row["text"] for row in rows if row["kind"] == "tool"] == ['{"cents":1}']
    assert "edited by ada\n" in cli("trace", session).stdout


def test_a_queue_steering_and_a_request_that_was_cut_off(cli, sidecar, session):
    handle = {"session_id": session, "handle_id": sidecar.Spawn(session_id=session, agent="sleeper").handle.id}
    for _ in range(2):
        sidecar.Wake(**handle, prompt="x")
    eventually(lambda: sidecar.Inspect(**handle).handle.usage.model_requests)
    assert objects(cli("trace", session, "--json").stdout)[0]["task"] == 1
    assert outline(cli("trace", *handle.values(), "--task=2", "--json").stdout)[1:] == [(0, "queue", "")]
    assert cli("trace", *handle.values(), "--task=2").stdout.endswith("now     sleeper.1 waits behind task 1\n")
    sidecar.Wake(**handle, prompt="hurry", if_busy="IF_BUSY_STEER")
    sidecar.Interrupt(**handle, task=1)

    def steps(task):
        rows = objects(cli("trace", *handle.values(), f"--task={task}", "--json").stdout)
        return [(row["kind"], row["text"], row["finished"]) for row in rows[1:]]

    assert steps(1)[-1] == ("model", "cut off", True)
    assert steps(2) == [("queue", "", True), ("model", "no reply yet", False)]


def test_the_steps_of_a_task_that_was_cut_off_add_up_to_it(daemon, model):
    daemon.host({"pay": "paid"})
    model.plays(calls("pay"), hang("half a reply"))
    handle = daemon.handle(tools=["pay"])
    daemon.Wake(**handle, prompt="go")
    stream = daemon.Watch(session_id="s", include_deltas=True)
    next(event for message in stream for event in message.events if event.text_delta.text)
    stream.cancel()
    daemon.Interrupt(**handle)
    whole, *rows = objects(invoke("trace", "s", "--json", TOOLNEXUS_ADDRESS=daemon.address).stdout)
    tokens = [row["usage"]["total_tokens"] for row in rows if row["kind"] == "model"]
    assert tokens == [TOKENS, whole["usage"]["total_tokens"] - TOKENS] and tokens[1] > 0


def test_a_compaction_has_its_own_step_and_cost(cli, sidecar, session):
    def compacted():
        result = sidecar.Run(session_id=session, agent="forgetful", prompt="word " * 300).result
        return any(event.HasField("compacted") for event in sidecar.events(session)) and result

    result = eventually(compacted)
    rows = [row for row in objects(cli("trace", session, "--json").stdout) if row["kind"] in ("summary", "model")]
    assert [row["kind"] for row in rows] == ["summary", "model"]
    assert sum(row["usage"]["cost_micros"] for row in rows) == result.usage.cost_micros


def test_failures_guards_and_tokens_show_and_their_text_stays_text(daemons, model, start):
    token = "c" * 32
    tokens = [{"name": "finance-desk", "token": token, "scopes": ["control"]}]
    daemon = daemons({"token": token}, auth={"tokens": tokens}).start()
    environment = {"TOOLNEXUS_ADDRESS": daemon.address, "TOOLNEXUS_TOKEN": token}
    daemon.host({"policy": "allowed", "pay": {"error": f"error{HOSTILE}"}})
    handle = daemon.handle(tools=["pay"], guard="policy", require_approval=["pay"])
    model.plays(http_error(503, "busy"), calls("pay", f"name{HOSTILE}"), http_error(400, f"provider{MARKUP}"))
    pending = daemon.ask(handle, f"input{HOSTILE}").pending
    daemon.Resume(session_id="s", answer={"id": pending.id, "ok": True, "actor": f"actor{MARKUP}", "message": "go"})
    daemon.result(handle)

    rows = objects(invoke("trace", "s", "--json", **environment).stdout)
    assert [
        (row["kind"], row.get("failure", {}).get("code")) for row in rows if row["kind"] not in ("gap", "host")
    ] == [
        ("task", "MODEL_REJECTED"),
        ("model", "MODEL_UNAVAILABLE"),
        ("backoff", None),
        ("model", None),
        ("guard", None),
        ("answer", None),
        ("tool", "TOOL_FAILED"),
        ("tool", "TOOL_UNKNOWN"),
        ("model", "MODEL_REJECTED"),
    ]
    assert (rows[0]["usage"]["model_requests"], rows[0]["usage"]["total_tokens"]) == (3, TOKENS)
    process = start("trace", "s", size=(40, 1000), **environment)
    assert process.finish() == 0
    assert_harmless(process, "input", "error", "name", "provider", "actor")
    assert "ok with token finance-desk by actor" in process.text
    assert "pay ok with token finance-desk by actor" in invoke("transcript", "s", "worker.1", **environment).stdout

    model.plays(http_error(429, "slow down", **{"retry-after": "50"}))
    daemon.Wake(**handle, prompt="again")
    eventually(lambda: handle_pb2.WAITING_ON_RETRY in daemon.Inspect(**handle).handle.waiting_on)
    last = objects(invoke("trace", "s", "--json", **environment).stdout)[-1]
    assert (last["kind"], last["finished"]) == ("backoff", False)
    why = f"on model, retry after MODEL_UNAVAILABLE: {daemon.Inspect(**handle).handle.failure.message}\n"
    assert "slow down" in why
    assert invoke("trace", "s", **environment).stdout.endswith(f"worker.1 waits {why}")
    assert f"waits    {why}" in invoke("transcript", "s", "worker.1", **environment).stdout


def events(*timed):
    """Events of the first task of root/a.1, unless they name another handle, each after its time in milliseconds."""
    for time, fields in timed:
        event = watch_pb2.Event(**{"handle_id": "root/a.1", "task": 1} | fields)
        event.time.FromMilliseconds(time)
        yield event


def payment(approval_ms, *, is_timed=True):
    """A payment whose approval takes longer than a test can wait."""
    call = {"id": "c", "name": "pay"}
    durations = {"duration_ms": 1000, "guard_ms": 500} if is_timed else {}
    reply = {"model": "m", "duration_ms": 2000 * is_timed}
    return events(
        (0, {"task_started": {}}),
        (2000, {"model_replied": reply | {"tool_calls": [call]}}),
        (2000, {"tool_called": call}),
        (2500, {"request_opened": {"id": "r", "call_id": "c"}}),
        (approval_ms + 2500, {"request_answered": {"id": "r", "ok": True}}),
        (approval_ms + 4200, {"tool_finished": {"call": call} | durations}),
        (approval_ms + 6500, {"model_replied": reply}),
        (approval_ms + 6500, {"task_settled": {"status": "TASK_STATUS_DONE"}}),
    )


def spans(stored):
    return [(step.kind, step.start, step.end) for step in chosen_task(stored, None, None, 0).steps]


def test_the_steps_account_for_all_of_the_time():
    assert spans(payment(10_000)) == [
        ("model", 0, 2000),
        ("guard", 2000, 2500),
        ("answer", 2500, 12_500),
        ("host", 12_500, 13_200),
        ("tool", 13_200, 14_200),
        ("gap", 14_200, 14_500),
        ("model", 14_500, 16_500),
    ]


def test_a_record_without_durations_is_not_drawn_as_a_wait():
    assert [kind for kind, _, _ in spans(payment(10_000, is_timed=False))] == [
        "model",
        "tool",
        "answer",
        "tool",
        "model",
    ]


def test_twin_delegations_each_keep_their_own_child():
    twins = [{"id": name, "name": "task", "arguments_json": '{"agent": "b", "prompt": "go"}'} for name in "xy"]

    def child(number, time):
        of_child = {"handle_id": f"root/a.1/b.{number}"}
        yield time, of_child | {"task": 0, "spawned": {"agent": "b", "parent_id": "root/a.1"}}
        yield time, of_child | {"task_started": {"input": {"prompt": "go"}}}

    # The guard lets the second call through first.
    stored = events(
        (0, {"task_started": {}}),
        *((0, {"tool_called": call}) for call in twins),
        *child(1, 10),
        *child(2, 20),
        (30, {"handle_id": "root/a.1/b.1", "task_settled": {}}),
        (30, {"tool_finished": {"call": twins[1], "guard_ms": 10}}),
        (40, {"handle_id": "root/a.1/b.2", "task_settled": {}}),
        (40, {"tool_finished": {"call": twins[0], "guard_ms": 20}}),
        (40, {"task_settled": {}}),
    )
    assert spans(stored) == [("guard", 0, 20), ("task", 20, 40), ("guard", 0, 10), ("task", 10, 30)]


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("approval_ms", [1000, 3 * HOUR_MS])
def test_the_chart_fits_and_a_long_approval_leaves_room_for_the_work(width, approval_ms):
    console = Console(file=io.StringIO(), width=width, height=40, force_terminal=True, soft_wrap=True)
    print_chart(console, chosen_task(payment(approval_ms), None, None, 0))
    lines = OWN_SEQUENCES.sub("", console.file.getvalue()).splitlines()
    assert max(map(len, lines)) == width
    work = [line for line in lines if "━" in line]
    request, guard, tool, _ = (line.count("━") for line in work)
    assert request > tool > guard > 1
    assert [line.index("━") for line in work] == sorted({line.index("━") for line in work})
    [approval] = (line for line in lines if line.startswith("answer"))
    assert ("/" in approval) == ("3h00m" in approval) == (approval_ms > HOUR_MS)

"""/metrics and /healthz of a real daemon."""

import signal
import socket
import sqlite3
import time

import pytest
from toolnexus.client import MetricsRegistry

from tests.support.contract import eventually, fails, pb
from tests.support.daemon import free_port
from tests.support.model import COMPLETION_TOKENS, PROMPT_TOKENS, Bytes, calls, hang
from tests.telemetry.support import counted, get, samples, scrape
from toolnexus_sidecar.telemetry.labels import MOST_NAMES


@pytest.fixture
def daemon(daemons):
    return daemons(http_listen="127.0.0.1:0").start()


@pytest.mark.sqlite
def test_the_series_are_those_that_toolnexus_makes_of_the_same_work(daemon, model):
    model.plays(Bytes([], 503), calls("find", "pay", "fail"), Bytes([], 400))
    daemon.host({"find": "found", "pay": "paid", "fail": {"error": "no"}})
    handle = daemon.handle(tools=["find", "pay", "fail"], require_approval=["pay"])
    request = daemon.ask(handle).pending
    assert not counted(scrape(daemon)["run_errors_total"])
    daemon.Resume(session_id="s", answer={"id": request.id, "ok": True})
    assert daemon.result(handle).status == pb.TASK_STATUS_ERROR

    theirs = MetricsRegistry()
    tokens = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": COMPLETION_TOKENS}
    for status in ("error", "ok", "error"):
        theirs.record({"event": "llm", "model": "mock", "status": status, "ms": 0, **tokens})
    for tool, pending in (("find", False), ("fail", False), ("pay", True), ("pay", False)):
        event = {"tool": tool, "source": "host", "is_error": tool == "fail", "pending": pending}
        theirs.record({"event": "tool", "ms": 0, **event})
    theirs.record({"event": "run", "model": "mock", "error": "rejected"})
    text = get(daemon, "/metrics").text
    ours = samples(text)
    for name, series in samples(theirs.render()).items():
        assert ours[name] == series if name.endswith("_total") else ours[name].keys() == series.keys(), name
    assert 'toolnexus_tool_calls_total{is_error="false",pending="true",source="host",tool="pay"} 1' in text
    outcomes = {("mock", "unavailable"): 1, ("mock", "ok"): 1, ("mock", "rejected"): 1}
    assert counted(ours["llm_request_outcomes_total"]) == outcomes
    assert ours["llm_request_duration_seconds_count"] == {("mock",): 3}
    assert counted(ours["tasks_total"]) == {("", "error"): 1}
    assert ours["commit_duration_seconds_count"][()] >= 6 and ours["commit_duration_seconds_sum"][()] > 0


@pytest.mark.sqlite
def test_a_stop_is_counted_by_its_status_and_limit_and_only_a_timeout_is_an_error(daemon, model):
    model.plays(hang("so far"), calls("missing"), hang())
    handle = daemon.handle(budget={"max_turns": 1})
    daemon.Wake(**handle, prompt="interrupted in flight")
    model.request()
    daemon.Interrupt(**handle)
    daemon.ask(handle, "out of turns")
    found = scrape(daemon)
    assert counted(found["tasks_total"]) == {("", "interrupted"): 1, ("maxTurns", "incomplete"): 1}
    assert found["llm_requests_total"] == {("mock", "ok"): 1, ("mock", "error"): 1}
    assert not counted(found["run_errors_total"])
    usage = daemon.Inspect(**handle).handle.usage
    assert found["llm_tokens_total"] == {("prompt",): usage.prompt_tokens, ("completion",): usage.completion_tokens}
    with fails("RUN_TIMEOUT"):
        daemon.Run(prompt="too slow", timeout_ms=50)
    assert scrape(daemon)["run_errors_total"] == {("mock",): 1}


def test_a_request_that_the_sidecar_ends_is_aborted_and_no_error_of_the_provider(daemons, model):
    daemon = daemons(http_listen=f"127.0.0.1:{free_port()}").start()
    model.plays(hang("so far"))
    lost = daemon.handle("lost")
    daemon.Wake(**lost, prompt="lost in a crash, and then interrupted")
    model.request()
    daemon.restart()
    model.request(1)
    daemon.Interrupt(**lost)
    closed = daemon.handle("closed")
    daemon.Wake(**closed, prompt="closed")
    model.request(2)
    daemon.CloseHandle(**closed)
    assert daemon.result(closed).status == pb.TASK_STATUS_CLOSED
    assert daemon.ask(daemon.handle("late", budget={"max_wall_ms": 300})).limit == pb.LIMIT_MAX_WALL_MS
    assert daemon.ask(daemon.handle("wordy", bounds={"max_response_bytes": 2})).status == pb.TASK_STATUS_ERROR
    with fails("RUN_TIMEOUT"):
        daemon.Run(prompt="too slow", timeout_ms=300)

    found = scrape(daemon)
    assert counted(found["llm_requests_total"]) == {("mock", "error"): 6}
    at_zero = {("mock", outcome): 0 for outcome in ("ok", "unavailable", "rejected", "too_long")}
    assert found["llm_request_outcomes_total"] == at_zero | {("mock", "aborted"): 6}
    [line] = eventually(lambda: daemon.lines("model request retried"))
    assert (lost | {"lost": True, "model": "default", "attempt": 1}).items() <= line.items()


@pytest.mark.sqlite
def test_each_request_is_counted_under_the_model_that_it_went_to(daemons, model):
    models = {"default": model.settings(fallback=["backup"]), "backup": model.settings(model="spare")}
    daemon = daemons(http_listen="127.0.0.1:0", models=models).start()
    model.plays(Bytes([], 401), "fine")
    daemon.Run(prompt="go")
    assert counted(scrape(daemon)["llm_requests_total"]) == {("mock", "error"): 1, ("spare", "ok"): 1}


@pytest.mark.sqlite
def test_labels_stay_bounded_whatever_models_invent_and_hosts_register(daemon, model):
    real = [f"tool{number}" for number in range(MOST_NAMES + 5)]
    model.plays(calls(*(f'made "up"\n{number}' for number in range(20)), *real), "over")
    daemon.host(dict.fromkeys(real), input_schema_json='{"type": "object", "required": ["missing"]}')
    assert daemon.ask(daemon.handle(tools=["tool*"])).text == "over"
    series = scrape(daemon)["tool_calls_total"]
    assert series.pop(("true", "false", "custom", "(unknown)")) == 20
    assert series.pop(("true", "false", "host", "(other)")) == 5
    assert [tool for *_, tool in series] == real[:MOST_NAMES]


def test_gauges_count_what_is_stored_after_a_kill_and_each_request_once(daemons, model):
    daemon = daemons(http_listen=f"127.0.0.1:{free_port()}").start()
    model.plays(calls(("task", {"agent": "payer", "prompt": "pay"})), calls(*["pay"] * 40))
    daemon.host({"pay": "paid"})
    daemon.handle("payer", "other", tools=["pay"], require_approval=["pay"])
    boss = daemon.handle("boss", team=["payer"])
    request = daemon.ask(boss).pending

    def gauges():
        found = scrape(daemon)
        return {state: count for (state,), count in counted(found["handles"]).items()}, found["open_requests"][()]

    def age():
        return scrape(daemon)["oldest_open_request_age_seconds"][()]

    age_before = eventually(age)
    daemon.restart()
    assert gauges() == ({"idle": 1, "suspended": 2}, 40)
    [opened, *_] = (event.time.ToMilliseconds() / 1000 for event in daemon.events() if event.HasField("request_opened"))
    earliest, age_now, latest = time.time(), age(), time.time()
    # On PostgreSQL the daemon goes by the database's clock, which it knows only roughly.
    assert age_before < age_now and earliest - 0.5 < opened + age_now < latest + 0.5
    daemon.Resume(session_id="s", answer={"id": request.id, "ok": False})
    assert gauges() == ({"idle": 1, "suspended": 2}, 39)
    daemon.Interrupt(**boss)
    assert gauges() == ({"idle": 2, "closed": 1}, 0)
    assert age() == 0


@pytest.mark.sqlite
def test_healthz_follows_grpc_health_through_a_store_failure_and_a_drain(daemon, model, store):
    def health():
        response = get(daemon, "/healthz")
        return response.status_code, response.text.strip(), daemon.health()

    up, down = (200, "SERVING", "SERVING"), (503, "NOT_SERVING", "NOT_SERVING")
    assert (health(), get(daemon, "/").status_code) == (up, 404)
    address = get(daemon, "/healthz").url
    with socket.create_connection((address.host, address.port)) as wrong_port:
        wrong_port.sendall(b"not HTTP\r\n\r\n")
        assert b" 400 " in wrong_port.recv(100)

    other_writer = sqlite3.connect(store.removeprefix("sqlite:///"), timeout=30)
    other_writer.execute("BEGIN IMMEDIATE")
    with fails("UNAVAILABLE"):
        daemon.Run(prompt="begin")
    eventually(lambda: health() == down)
    assert "commit_duration_seconds_count" in scrape(daemon)
    other_writer.close()
    eventually(lambda: health() == up)

    model.plays(turn := hang())
    daemon.Wake(**daemon.handle(), prompt="begin")
    model.request()
    daemon.process.send_signal(signal.SIGTERM)
    eventually(lambda: health() == down)
    turn.hold.set()
    assert daemon.process.wait(60) == 0


@pytest.mark.sqlite
def test_a_taken_http_port_stops_the_start_with_one_line(daemons):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        daemon = daemons(http_listen=f"127.0.0.1:{taken.getsockname()[1]}").launch()
        assert daemon.process.wait(60) == 1
    [line] = daemon.log().splitlines()
    assert "http_listen" in line and "in use" in line

"""Spans of a real daemon, as an OTLP receiver gets them."""

import socket
from urllib.parse import urlsplit

import pytest

from tests.support.contract import eventually
from tests.support.model import COMPLETION_TOKENS, KEY, PROMPT_TOKENS, Bytes, calls, hang
from tests.telemetry.support import HOST_SPAN, TRACE, TRACED, detailed_reply
from toolnexus_sidecar.config.models import ModelConfig, Rule
from toolnexus_sidecar.config.telemetry import otlp_protocol
from toolnexus_sidecar.models import make_model
from toolnexus_sidecar.telemetry.model_history import ModelFacts

CHAT = ("chat mock",)


@pytest.mark.sqlite
def test_a_request_that_overflowed_and_one_for_a_summary_are_spans_too(daemons, model, receiver):
    daemon = daemons(receiver.options("http/protobuf")).start()
    model.plays(Bytes([b"prompt is too long"], 400), "GIST", "ok")
    daemon.Run(prompt="go on", history={"entries": [{"input": {"prompt": "word " * 400}}]}, metadata=TRACED)
    receiver.named("invoke_agent assistant")
    chats = [span.attributes for span in receiver.spans if span.name == "chat mock"]
    seen = [(each.get("error.type"), each.get("gen_ai.usage.input_tokens")) for each in chats]
    assert seen == [("CONTEXT_OVERFLOW", None), (None, PROMPT_TOKENS), (None, PROMPT_TOKENS)]


@pytest.mark.sqlite
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_the_hosts_trace_goes_through_tasks_requests_and_calls_and_back_to_its_tool(daemons, model, receiver, protocol):
    daemon = daemons(receiver.options(protocol)).start()
    delegate, pay = ("task", {"agent": "payer", "prompt": "SECRET"}), ("pay", {"card": "SECRET"})
    model.plays(calls(delegate), Bytes([b"SECRET"], 503), calls(pay), calls("SECRET"), "SECRET")
    host = daemon.host({"pay": "SECRET", "check": "allowed", "verify": "right"})
    daemon.PutAgent(agent={"name": "payer", "tools": ["pay"], "guard": "check"})
    daemon.ask(daemon.handle("boss", team=["payer"], completion={"verifier": "verify"}), "SECRET", metadata=TRACED)

    boss = receiver.named("invoke_agent boss")
    paying = ("execute_tool pay", ("execute_tool check",))
    payer = ("invoke_agent payer", CHAT, CHAT, paying, CHAT, ("execute_tool (unknown)",), CHAT)
    assert receiver.tree(HOST_SPAN) == [
        ("invoke_agent boss", CHAT, ("execute_tool task", payer), CHAT, ("execute_tool verify",))
    ]
    assert {span.trace for span in receiver.spans} == {TRACE}
    assert [each.traceparent for each in host.invocations] == [
        f"00-{TRACE}-{receiver.named(f'execute_tool {name}').id}-01" for name in ("check", "pay", "verify")
    ]
    by_id = {span.id: span for span in receiver.spans}
    assert len(by_id) == len(receiver.spans)
    for span in receiver.spans:
        parent = by_id.get(span.parent, span)
        assert parent.start <= span.start <= span.end <= parent.end
    failures = [(span.name, span.attributes["error.type"]) for span in receiver.spans if span.failed]
    assert failures == [("chat mock", "MODEL_UNAVAILABLE"), ("execute_tool (unknown)", "TOOL_UNKNOWN")]
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "mock",
        "gen_ai.response.model": "mock-1",
        "gen_ai.usage.input_tokens": PROMPT_TOKENS,
        "gen_ai.usage.output_tokens": COMPLETION_TOKENS,
        "gen_ai.conversation.id": "s",
    }.items() <= receiver.named("chat mock").attributes.items()
    assert receiver.named("execute_tool pay").attributes["gen_ai.tool.call.id"] == host.invocation(1).call.id
    assert (boss.attributes["toolnexus.status"], boss.resource["service.name"]) == ("done", "toolnexus-sidecar")
    assert b"SECRET" not in receiver.raw and KEY.encode() not in receiver.raw


@pytest.mark.sqlite
def test_a_request_has_its_server_and_each_kind_of_token_and_no_more_of_the_url(daemons, model, receiver):
    models = {"default": model.settings(base_url=f"{model.url}/SECRET?key=SECRET")}
    daemon = daemons(receiver.options(), models=models).start()
    model.plays(detailed_reply())
    daemon.Run(prompt="go")
    usage = {
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.cache_read.input_tokens": 600,
        "gen_ai.usage.cache_write.input_tokens": 300,
        "gen_ai.usage.output_tokens": 50,
        "gen_ai.usage.reasoning.output_tokens": 20,
    }
    server = {"server.address": "127.0.0.1", "server.port": urlsplit(model.url).port}
    assert usage.items() <= receiver.named("invoke_agent assistant").attributes.items()
    assert (usage | server).items() <= receiver.named("chat mock").attributes.items()
    assert "SECRET" in model.request().path and b"SECRET" not in receiver.raw


@pytest.mark.parametrize(
    ("config", "server"),
    [
        (ModelConfig("anthropic", model="m"), ("api.anthropic.com", 443)),
        (ModelConfig("openai", "http://[::1]/v1", "m"), ("::1", 80)),
        (ModelConfig("scripted", rules=(Rule(),)), (None, None)),
    ],
)
def test_a_server_has_the_port_of_its_scheme_and_a_scripted_model_has_no_server(config, server):
    facts = ModelFacts.of(make_model(config))
    assert (facts.address, facts.port) == server


def test_a_trace_with_no_host_context_is_whole_across_an_approval_and_a_kill(daemons, model, receiver):
    daemon = daemons(receiver.options(OTEL_SERVICE_NAME="refunds")).start()
    model.plays(calls("pay"), hang(), "paid")
    daemon.host({"pay": "ok"})
    handle = daemon.handle(tools=["pay"], require_approval=["pay"])
    daemon.Resume(session_id="s", answer={"id": daemon.ask(handle).pending.id, "ok": True})
    call = receiver.named("execute_tool pay")
    model.request(1)
    daemon.restart().result(handle)

    task = receiver.named("invoke_agent worker")
    assert receiver.tree("") == [("invoke_agent worker", CHAT, ("execute_tool pay",), CHAT, CHAT)]
    first, lost, last = (span for span in receiver.spans if span.name == "chat mock")
    assert [span.failed for span in (first, call, lost, last, task)] == [False, False, True, False, False]
    assert task.start <= first.start <= call.end <= lost.start < lost.end <= last.start
    assert call.attributes["toolnexus.suspended"] and task.resource["service.name"] == "refunds"
    [line] = eventually(lambda: daemon.lines("task settled"))
    assert {span.trace for span in receiver.spans} == {line["trace_id"]}


@pytest.mark.sqlite
def test_an_unsampled_trace_is_passed_on_but_not_sent_and_a_stop_sends_the_rest(daemons, model, receiver):
    daemon = daemons(receiver.options(OTEL_BSP_SCHEDULE_DELAY="600000", OTEL_EXPORTER_OTLP_HEADERS="team=a")).start()
    model.plays(calls("pay"), "paid", hang())
    host = daemon.host({"pay": "ok"})
    daemon.ask(daemon.handle("quiet", tools=["pay"]), metadata=[("traceparent", f"00-{TRACE}-{HOST_SPAN}-00")])
    assert host.invocation().traceparent.split("-")[1::2] == [TRACE, "00"]
    handle = daemon.handle()
    daemon.Wake(**handle, prompt="begin", metadata=[("traceparent", "not one")])
    model.request(2)
    daemon.Interrupt(**handle)
    assert daemon.terminate() == 0
    assert [(span.name, span.attributes.get("error.type")) for span in receiver.spans] == [
        ("chat mock", "interrupted"),
        ("invoke_agent worker", None),
    ]
    assert receiver.headers["team"] == "a"


@pytest.mark.sqlite
def test_a_receiver_that_never_answers_holds_up_neither_work_nor_the_stop(daemons, receiver):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        options = receiver.options(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_TIMEOUT="600000")
        daemon = daemons(options).start()
        handle = daemon.handle()
        daemon.ask(handle)
        with silent.accept()[0]:
            assert daemon.ask(handle).text == "fine"
            assert daemon.terminate() == 0


@pytest.mark.sqlite
def test_without_the_extra_the_log_says_so_and_tools_get_the_hosts_context(daemons, model, receiver, tmp_path):
    (tmp_path / "opentelemetry.py").write_text("raise ModuleNotFoundError")
    daemon = daemons(receiver.options(PYTHONPATH=str(tmp_path))).start()
    model.plays(calls("pay"), "paid")
    host = daemon.host({"pay": "ok"})
    daemon.ask(daemon.handle(tools=["pay"]), metadata=TRACED)
    assert host.invocation().traceparent == TRACED[0][1]
    assert 'pip install ".[otel]"' in daemon.lines("tracing is off")[0]["error"]


@pytest.mark.parametrize(
    ("variables", "protocol"),
    [
        ({}, None),
        ({"EXPORTER_OTLP_ENDPOINT": "", "SERVICE_NAME": "app"}, None),
        ({"EXPORTER_OTLP_ENDPOINT": "http://collector:4318"}, "http/protobuf"),
        ({"EXPORTER_OTLP_TRACES_ENDPOINT": "http://collector:4317/"}, "grpc"),
        ({"TRACES_EXPORTER": "console, otlp", "EXPORTER_OTLP_PROTOCOL": "grpc"}, "grpc"),
        ({"EXPORTER_OTLP_ENDPOINT": "http://collector", "TRACES_EXPORTER": "none"}, None),
        ({"EXPORTER_OTLP_ENDPOINT": "http://collector", "SDK_DISABLED": "True"}, None),
    ],
)
def test_the_standard_variables_turn_tracing_on_and_choose_the_protocol(variables, protocol):
    assert otlp_protocol({f"OTEL_{name}": value for name, value in variables.items()}) == protocol

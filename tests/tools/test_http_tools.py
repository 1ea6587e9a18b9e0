"""The HTTP tools that the config declares."""

import gzip
import itertools
import json
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.contract import eventually
from tests.support.daemon import free_port
from tests.tools.bench import SECRET, bench, code, web_server
from toolnexus_sidecar.config.http_tools import HttpToolSettings
from toolnexus_sidecar.core.views import Job
from toolnexus_sidecar.tools.http import BadArgument, request_for

pytestmark = pytest.mark.sqlite
hung_up = threading.Event()


def respond(request):
    match urlsplit(request.path).path.split("/")[-1]:
        case "drop":
            return None
        case "slow":
            request.rfile.read(1)
            return hung_up.set()
        case "denied":
            return 403, f"bad key {request.headers['x-api-key']}"
        case "moved":
            return 302, "", {"location": "/elsewhere"}
        case "endless":
            return 200, itertools.repeat(b"x" * 65536)
        case "bomb":
            return 200, gzip.compress(b"x" * (20 << 20), 1), {"content-encoding": "gzip"}
        case "latin":
            return 200, "café".encode("latin-1"), {"content-type": "text/plain; charset=iso-8859-1"}
        case "marked":
            return 200, "café".encode("utf-8-sig"), {"content-type": "text/plain; charset=utf-8"}
        case "wide":
            return 200, "café".encode("utf-16-le"), {"content-type": "text/plain; charset=utf-16"}
        case "unknown-charset":
            return 200, "café".encode(), {"content-type": "text/plain; charset=utf8mb4"}
        case "not-a-charset":
            return 200, b"Y2Fm", {"content-type": "text/plain; charset=base64"}
        case "broken":
            return 200, b"caf\xe9"
        case "image":
            return 200, b"\x89PNG", {"content-type": "image/png"}
        case "empty":
            return 204, ""
    return 200, "fine"


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    with web_server(respond) as web:
        order = {"properties": {"id": {"type": "string"}, "cents": {"type": "integer"}}, "required": ["id"]}
        headers = {"X-Api-Key": "${SERVICE_TOKEN}"}
        tools = {
            "get": {"url": web.url + "/v1/{what}", "headers": headers},
            "again": {"url": web.url + "/again/{what}", "idempotent": True},
            "put": {"url": web.url + "/put/{what}", "method": "PUT"},
            "refund": {"url": web.url + "/orders/{id}/refund", "method": "POST", "input_schema": order},
            "closed": {"url": f"http://127.0.0.1:{free_port()}/?key=${{SERVICE_TOKEN}}"},
        }
        with bench(tmp_path_factory.mktemp("tools"), http_tools=tools) as daemon:
            daemon.requests = web.requests
            yield daemon


def sent(sidecar, path):
    return [request for request in sidecar.requests if request.path == path]


def test_arguments_go_to_the_path_and_the_body(sidecar):
    assert sidecar.output("refund", id="A 1/é?#", cents=2**64) == "fine"
    [request] = sent(sidecar, "/orders/A%201%2F%C3%A9%3F%23/refund")
    assert (request.command, json.loads(request.body)) == ("POST", {"cents": 2**64})


def test_arguments_that_break_the_schema_or_climb_the_path_send_nothing(sidecar):
    before = len(sidecar.requests)
    assert code(sidecar.call("refund", id="A", cents="five")) == "TOOL_ARGUMENTS_INVALID"
    assert code(sidecar.call("refund", id="..")) == "TOOL_ARGUMENTS_INVALID"
    assert len(sidecar.requests) == before


@pytest.mark.parametrize(
    ("what", "text"),
    [
        ("latin", "café"),
        ("marked", "café"),
        ("wide", "café"),
        ("unknown-charset", "café"),
        ("not-a-charset", "[binary: text/plain, 4 bytes]"),
        ("broken", "caf\ufffd"),
        ("image", "[binary: image/png, 4 bytes]"),
        ("empty", "HTTP 204"),
    ],
)
def test_a_body_becomes_valid_text(sidecar, what, text):
    assert sidecar.output("get", what=what) == text


@pytest.mark.parametrize("what", ["endless", "bomb"])
def test_a_body_is_bounded_while_it_is_read(sidecar, what):
    assert "over 16777216 bytes" in sidecar.call("get", what=what).result.error


def test_a_failure_has_the_status_and_not_the_key(sidecar):
    record = sidecar.call("get", what="denied")
    assert (code(record), record.result.error) == ("TOOL_FAILED", "HTTP 403: bad key [redacted]")
    assert sent(sidecar, "/v1/denied")[0].headers["x-api-key"] == SECRET
    assert "(connection refused), and nothing was sent" in sidecar.call("closed").result.error


def test_a_redirect_is_not_followed(sidecar):
    assert (sidecar.call("get", what="moved").result.error, sent(sidecar, "/elsewhere")) == ("HTTP 302", [])


@pytest.mark.parametrize(("tool", "path", "times"), [("get", "v1", 1), ("put", "put", 1), ("again", "again", 3)])
def test_only_an_idempotent_tool_is_sent_again_after_a_dropped_connection(sidecar, tool, path, times):
    assert code(sidecar.call(tool, what="drop")) == "TOOL_OUTCOME_UNKNOWN"
    keys = [request.headers["idempotency-key"] for request in sent(sidecar, f"/{path}/drop")]
    assert keys == keys[:1] * times != []


def test_an_interrupt_closes_the_connection(sidecar):
    handle = sidecar.begin("get", {"what": "slow"})
    eventually(lambda: sent(sidecar, "/v1/slow"))
    sidecar.Interrupt(**handle)
    assert hung_up.wait(30)


def build(url, arguments_json, **settings):
    schema = {"properties": {"a": {}, "b": {}}}
    tool = HttpToolSettings("http://service.test" + url, input_schema=schema, **settings)
    return request_for(tool, Job("i", "c", "t", arguments_json, "s", "h", {}, 1, 0, None, "", {}))


@pytest.mark.parametrize("value", ["", ".", "..", "../x", "x/..", "x\\..\\y", "%2e%2e", "..;", "/", None])
def test_an_argument_cannot_climb_or_shorten_the_path(value):
    with pytest.raises(BadArgument, match='"a"'):
        build("/v1/{a}/info", json.dumps({"a": value}))


def test_two_arguments_cannot_climb_the_path_together():
    with pytest.raises(BadArgument):
        build("/v1/{a}{b}/info", '{"a": ".", "b": "."}')


@pytest.mark.parametrize("value", ["//other.test", "@other.test", "a?b=c#d", "a\r\nHost: other.test", "{b}", "v1..2"])
def test_an_argument_stays_in_its_place(value):
    url = build("/{a}?q={a}", json.dumps({"a": value})).url
    assert (url.host, url.path, url.raw_path.count(b"/")) == ("service.test", "/" + value, 1)
    assert parse_qsl(url.query.decode()) == [("q", value)]


def test_the_rest_go_to_the_query_and_cannot_replace_what_is_fixed():
    url = build("/?tenant=7&x={a}", '{"tags": ["a&b", true], "n": 1.10, "none": null}').url
    assert url.query == b"tenant=7&tags=a%26b&tags=true&n=1.10"
    with pytest.raises(BadArgument, match="tenant"):
        build("/?tenant=7", '{"tenant": 8}')


def test_a_body_keeps_every_digit():
    arguments = '{"amount": 0.12345678901234567890, "to": "a b"}'
    assert build("/", arguments, method="post").content == b'{"amount":0.12345678901234567890,"to":"a b"}'
    assert build("/", arguments, method="post", body="form").content == b"amount=0.12345678901234567890&to=a%20b"

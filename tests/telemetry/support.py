"""Readers of the daemon's log and metrics, and an OTLP receiver."""

import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
import httpx
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server
from prometheus_client.parser import text_string_to_metric_families

from tests.support.contract import eventually
from tests.support.model import Bytes, frames

TRACE, HOST_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACED = [("traceparent", f"00-{TRACE}-{HOST_SPAN}-01")]


def get(daemon, path):
    """From the daemon's first start, unless `http_listen` names a port."""
    address = daemon.config["http_listen"]
    if address.endswith(":0"):
        address = eventually(lambda: daemon.lines("serving"))[0]["http_address"]
    return httpx.get(f"http://{address}{path}", trust_env=False, timeout=30)


def samples(text):
    """By name, then by the values of the labels, in the order of their names."""
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            key = tuple(value for _, value in sorted(sample.labels.items()))
            found.setdefault(sample.name.removeprefix("toolnexus_"), {})[key] = sample.value
    return found


def scrape(daemon):
    return samples(get(daemon, "/metrics").raise_for_status().text)


def counted(series):
    return {labels: value for labels, value in series.items() if value}


def detailed_reply(text="fine"):
    """Of its 1000 tokens of prompt, 600 were read from the cache and 300 written. Of its 50 more, 20 are reasoning."""
    usage = {
        "prompt_tokens": 1000,
        "completion_tokens": 50,
        "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
        "completion_tokens_details": {"reasoning_tokens": 20},
    }
    return Bytes(frames({"choices": [{"delta": {"content": text}, "finish_reason": "stop"}], "usage": usage}, "[DONE]"))


class Receiver:
    """OTLP over HTTP and over gRPC, on loopback."""

    def __init__(self):
        self.spans, self.raw, self.headers = [], b"", {}
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.path == "/v1/traces"
                receiver.headers = dict(self.headers)
                body = self.rfile.read(int(self.headers["Content-Length"]))
                receiver.Export(otlp.ExportTraceServiceRequest.FromString(body))
                self.send_response(200)
                self.end_headers()

        self._http, self._grpc = ThreadingHTTPServer(("127.0.0.1", 0), Handler), grpc.server(ThreadPoolExecutor(1))
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        add_TraceServiceServicer_to_server(self, self._grpc)
        self._ports = {"http/protobuf": self._http.server_port, "grpc": self._grpc.add_insecure_port("127.0.0.1:0")}
        self._grpc.start()

    def options(self, protocol="http/protobuf", **variables):
        """For a daemon that sends here."""
        environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self._ports[protocol]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }
        return {"environment": environment | variables}

    def Export(self, request, context=None):
        self.raw += request.SerializeToString()
        self.spans += [
            SimpleNamespace(
                name=span.name,
                trace=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                start=span.start_time_unix_nano,
                end=span.end_time_unix_nano,
                failed=span.status.code == span.status.STATUS_CODE_ERROR,
                attributes=_plain(span.attributes),
                resource=_plain(source.resource.attributes),
            )
            for source in request.resource_spans
            for scope in source.scope_spans
            for span in scope.spans
        ]
        return otlp.ExportTraceServiceResponse()

    def named(self, name):
        """Waits for the first."""
        return eventually(lambda: [span for span in self.spans if span.name == name])[0]

    def tree(self, parent):
        """The names of the spans under one, each with its own tree, in the order in which they ended."""
        return [(span.name, *self.tree(span.id)) for span in self.spans if span.parent == parent]

    def close(self):
        self._http.shutdown()
        self._http.server_close()
        self._grpc.stop(None)


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}

"""The HTTP tools that the config declares."""

import asyncio
import re
from collections.abc import Mapping
from urllib.parse import quote, unquote, unquote_plus, urlencode, urlsplit

import httpx
import msgspec
from msgspec.structs import replace

from toolnexus_sidecar.config.http_tools import PLACEHOLDER, HttpToolSettings
from toolnexus_sidecar.config.secrets import KeyRing
from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.errors import Code, quoted
from toolnexus_sidecar.core.values import OUTCOME_UNKNOWN, Outcome
from toolnexus_sidecar.core.views import Job
from toolnexus_sidecar.schemas.json_text import valid_unicode_json
from toolnexus_sidecar.tools.outcomes import MOST_BYTES, TOO_LARGE, Oversized, placeholder
from toolnexus_sidecar.tools.outgoing import (
    FAILURES,
    HEADERS,
    TIMEOUT,
    read_body,
    transport_without_retries,
    why_unreached,
)
from toolnexus_sidecar.tools.redaction import Redactor
from toolnexus_sidecar.tools.source import OutcomeUnknown, Source, SourceReport

_BINARY = re.compile(r"(image|audio|video|font)/(?!svg)|application/(pdf|zip|gzip)")
_Arguments = dict[str, msgspec.Raw]


class BadArgument(Exception):
    """An argument cannot go in the request. The message is for the model."""


class HttpTools(Source):
    name, kind, prefix = "http_tools", "http", ""

    def __init__(self, tools: Mapping[str, HttpToolSettings], keys: KeyRing) -> None:
        self.made_from = self._tools = tools
        self._redactors = {
            name: Redactor(tool.headers, [tool.url], keys, keys.of_source(f"http_tools.{name}"))
            for name, tool in tools.items()
        }
        self._transports: dict[str, httpx.AsyncBaseTransport] = {}

    async def run(self, report: SourceReport) -> None:
        report.up(
            [
                ToolSpec(name, tool.description, tool.schema_json, tool.idempotent, tool.timeout_ms, self.kind)
                for name, tool in self._tools.items()
            ]
        )
        try:
            await asyncio.Event().wait()
        finally:
            for transport in self._transports.values():
                await transport.aclose()

    async def call(self, job: Job) -> Outcome:
        try:
            request = request_for(self._tools[job.name], job)
        except BadArgument as error:
            return Outcome(f"invalid arguments: {error}", Code.TOOL_ARGUMENTS_INVALID)
        if job.name not in self._transports:
            self._transports[job.name] = transport_without_retries(request.url)
        try:
            response = await self._transports[job.name].handle_async_request(request)
            text = _body_text(response, await read_body(response, MOST_BYTES))
        except Oversized:
            return replace(TOO_LARGE, error_kind=OUTCOME_UNKNOWN) if response.is_server_error else TOO_LARGE
        except FAILURES as error:
            # An earlier attempt may have reached it.
            if (reason := why_unreached(error)) and job.attempt <= 1:
                return Outcome(f"the service could not be reached ({reason}), and nothing was sent", Code.TOOL_FAILED)
            raise OutcomeUnknown from None
        status = f"HTTP {response.status_code}"
        if response.is_success:
            return self._redactors[job.name].outcome(text or status, failed=False)
        failure = self._redactors[job.name].outcome(f"{status}: {text}" if text else status, failed=True)
        # A service may fail, or its gateway give up, after the work is done.
        return replace(failure, error_kind=OUTCOME_UNKNOWN) if response.is_server_error else failure


def _body_text(response: httpx.Response, body: bytes) -> str:
    """The body as the model sees it: its text or, where it is not text, a placeholder."""
    media_type = response.headers.get("content-type", "").partition(";")[0].lower()
    not_text = placeholder("binary", media_type, f"{len(body)} bytes")
    if _BINARY.match(media_type) or (not response.charset_encoding and b"\0" in body[:1024]):
        return not_text
    try:
        # httpx chooses the encoding. Its `Response.text` would raise for UTF-16 that has no byte-order mark.
        return body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
    except (LookupError, ValueError):
        # The declared charset names a Python codec that is not for text, such as base64.
        return not_text


def request_for(tool: HttpToolSettings, job: Job) -> httpx.Request:
    """Each argument is encoded for its place in the request, and numbers keep the digits that the model wrote."""
    arguments = msgspec.json.decode(valid_unicode_json(job.arguments_json), type=_Arguments)
    placed = PLACEHOLDER.findall(tool.url)
    template = urlsplit(tool.url)
    rest = {name: value for name, value in arguments.items() if name not in placed}
    pairs = [pair for pair in template.query.split("&") if pair]
    # A parameter whose argument was left out is left out.
    query = [_fill_placeholders(pair, arguments) for pair in pairs if not _missing_arguments(pair, arguments)]
    headers = {**HEADERS, "idempotency-key": job.id}
    body = b""
    for name in rest.keys() & {unquote_plus(pair.partition("=")[0]) for pair in pairs}:
        raise BadArgument(f"{quoted(name)} is set by the tool, and may not be given")
    if tool.method in ("get", "head", "delete"):
        query.append(_form_encode(rest))
    elif tool.body == "form":
        headers["content-type"], body = "application/x-www-form-urlencoded", _form_encode(rest).encode()
    else:
        headers["content-type"], body = "application/json", msgspec.json.encode(rest)
    if job.traceparent:
        headers["traceparent"] = job.traceparent
    path = "/".join(_path_segment(segment, arguments) for segment in template.path.split("/"))
    url = template._replace(path=path, query="&".join(filter(None, query)), fragment="").geturl()
    try:
        return httpx.Request(
            tool.method, url, headers=headers | tool.headers, content=body, extensions={"timeout": TIMEOUT.as_dict()}
        )
    except httpx.InvalidURL:
        raise BadArgument("they make the URL too long") from None


def _argument_text(value: msgspec.Raw) -> str:
    text = bytes(value).decode()
    return msgspec.json.decode(text, type=str) if text.startswith('"') else text


def _missing_arguments(template: str, arguments: _Arguments) -> list[str]:
    return [name for name in PLACEHOLDER.findall(template) if bytes(arguments.get(name, b"null")) == b"null"]


def _fill_placeholders(template: str, arguments: _Arguments) -> str:
    return PLACEHOLDER.sub(lambda match: quote(_argument_text(arguments[match[1]]), safe=""), template)


def _path_segment(template: str, arguments: _Arguments) -> str:
    for name in _missing_arguments(template, arguments):
        raise BadArgument(f"{quoted(name)} is required")
    segment = _fill_placeholders(template, arguments)
    # Servers and proxies may decode a slash, even twice, before they resolve the dots.
    steps = {step.partition(";")[0].strip() for step in re.split(r"[/\\]", unquote(unquote(segment)))}
    if (names := PLACEHOLDER.findall(template)) and (steps <= {"", "."} or ".." in steps):
        raise BadArgument(f'{quoted(names[0])} goes in a path, and may not be empty or "." or have ".." as a step')
    return segment


def _form_encode(arguments: _Arguments) -> str:
    """A list repeats its name, and null is left out."""
    pairs = []
    for name, value in arguments.items():
        items = msgspec.json.decode(value, type=list[msgspec.Raw]) if bytes(value).startswith(b"[") else [value]
        pairs += [(name, _argument_text(item)) for item in items if bytes(item) != b"null"]
    return urlencode(pairs, quote_via=quote)

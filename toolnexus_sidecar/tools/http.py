"""The HTTP tools that the config declares."""

import asyncio
import re
from collections.abc import Mapping, Sequence

import httpx

from toolnexus_sidecar.config.http_tools import HttpToolSettings
from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.values import Outcome
from toolnexus_sidecar.core.views import Job
from toolnexus_sidecar.tools.http_request import BadArgument, request_for
from toolnexus_sidecar.tools.outcomes import MOST_BYTES, TOO_LARGE, Oversized, placeholder
from toolnexus_sidecar.tools.outgoing import FAILURES, read_body, transport_without_retries, why_unreached
from toolnexus_sidecar.tools.redaction import Redactor
from toolnexus_sidecar.tools.source import OutcomeUnknown, Source, SourceReport

_BINARY = re.compile(r"(image|audio|video|font)/(?!svg)|application/(pdf|zip|gzip)")


class HttpTools(Source):
    name, kind, prefix = "http_tools", "http", ""

    def __init__(self, tools: Mapping[str, HttpToolSettings], keys: Sequence[str]) -> None:
        self._tools = tools
        self._redactors = {name: Redactor(tool.headers, [tool.url], keys) for name, tool in tools.items()}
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
            return TOO_LARGE
        except FAILURES as error:
            if reason := why_unreached(error):
                return Outcome(f"the service could not be reached ({reason}), and nothing was sent", Code.TOOL_FAILED)
            raise OutcomeUnknown from None
        status = f"HTTP {response.status_code}"
        if response.is_success:
            return self._redactors[job.name].outcome(text or status, failed=False)
        return self._redactors[job.name].outcome(f"{status}: {text}" if text else status, failed=True)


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

"""The HTTP client of one model endpoint. It POSTs to one URL with one set of headers.

httpx-aiohttp converts the URL, headers and timeouts of every request, which is a twentieth of the CPU of a run. This
client converts them once and calls aiohttp directly. Only a request through a proxy goes through httpx-aiohttp.
"""

import asyncio
from typing import Self

import aiohttp
import httpx
import yarl

from toolnexus_sidecar.transport import transport_for

_CONNECT_SECONDS = 30.0
_TIMEOUT = aiohttp.ClientTimeout(connect=_CONNECT_SECONDS, sock_connect=_CONNECT_SECONDS)
# The most that is read at a time. This also bounds what one chunk of a compressed body can grow to.
_CHUNK_BYTES = 16 << 10


class _ResponseStream(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        # aiohttp reports a malformed chunk to the connection only, which would leave the body's reader waiting. So the
        # error is passed on to the reader when the connection closes.
        self._protocol = protocol = response.connection.protocol if response.connection else None
        self._closed = None if protocol is None else protocol.closed
        if self._closed:
            self._closed.remove_done_callback(_ignore_error)
            self._closed.add_done_callback(_ignore_error)
            self._closed.add_done_callback(self._pass_on_failure)
        else:
            self._pass_on_failure(None)

    def _pass_on_failure(self, _: object) -> None:
        error = None if self._protocol is None else self._protocol.exception()
        if isinstance(error, aiohttp.http.HttpProcessingError):
            self._response.content.set_exception(error)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        content = self._response.content
        if not content.at_eof() and (chunk := await content.read(_CHUNK_BYTES)):
            return chunk
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Closes the connection unless the whole body has come."""
        if self._closed:
            self._closed.remove_done_callback(self._pass_on_failure)
        self._response.release()


def _ignore_error(closed: asyncio.Future[None]) -> None:
    """Retrieves the error of a pooled connection that broke, so that asyncio does not log it as unhandled."""
    if not closed.cancelled():
        closed.exception()


class ModelHttpClient:
    def __init__(self, url: httpx.URL, headers: httpx.Headers) -> None:
        self._transport = transport_for(url)
        self._url = url
        self._headers = headers
        self._aiohttp_url = yarl.URL(str(url), encoded=True)

    async def post(self, body: bytes) -> httpx.Response:
        """This and the response's stream may raise errors of httpx or of aiohttp. The caller closes the stream.

        The extension "socket" has the one that the body is read from, where that is known.
        """
        transport = self._transport
        if transport.proxy:
            timeout = {"timeout": {"connect": _CONNECT_SECONDS}}
            request = httpx.Request("POST", self._url, headers=self._headers, content=body, extensions=timeout)
            return await transport.handle_async_request(request)
        if not isinstance(session := transport.client, aiohttp.ClientSession):
            transport.client = session = transport.get_client()
            session.headers.update(self._headers.items())
        response = await session.post(
            self._aiohttp_url,
            data=body,
            allow_redirects=False,
            auto_decompress=False,
            timeout=_TIMEOUT,
            ssl=transport.ssl_context,
        )
        # There is no connection any more where the whole body came with the headers.
        wire = response.connection and response.connection.transport
        extensions = {"socket": wire.get_extra_info("socket")} if wire else {}
        stream = _ResponseStream(response)
        return httpx.Response(response.status, headers=response.raw_headers, stream=stream, extensions=extensions)

    async def close(self) -> None:
        await self._transport.aclose()

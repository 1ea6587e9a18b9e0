"""One HTTP/1.1 request and its response, on a connection that is borrowed from aiohttp's pool.

aiohttp's own reader runs a dozen Python calls for each chunk of a body, which is more than the rest of a chunk's cost.
Here httptools parses the response, and appends each chunk to a list without running any.
"""

import asyncio
import socket
from typing import Self

import httptools
import httpx
from aiohttp.connector import Connection

# A request up to this size fits a socket's send buffer, so nothing of it can wait in this process.
_SMALL_REQUEST_BYTES = 16 << 10
_MOST_HEAD_BYTES = 128 << 10
# Reading pauses while this much waits to be taken.
_MOST_WAITING_BYTES = 256 << 10


class HttpExchange(asyncio.Protocol, httpx.AsyncByteStream):
    """It is the connection's protocol until it is closed, and the stream of the response's body."""

    def __init__(self, connection: Connection) -> None:
        assert connection.transport is not None and connection.protocol is not None
        self._connection = connection
        self._transport = connection.transport
        self._pools_protocol = connection.protocol
        self._status = 0
        self._headers: list[tuple[bytes, bytes]] = []
        self._chunks: list[bytes] = []
        # The bytes that have come since chunks were last taken, or that the head has so far.
        self._waiting_bytes = 0
        self._is_large = self._is_complete = self._is_reusable = False
        self._error: Exception | None = None
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self.on_body = self._chunks.append
        self._parser = httptools.HttpResponseParser(self)
        # As aiohttp reads responses.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
        )
        self._transport.set_protocol(self)

    async def send(self, head: bytes, body: bytes) -> httpx.Response:
        """Returns once the response's head has come. The caller closes its stream."""
        self._is_large = len(body) > _SMALL_REQUEST_BYTES
        try:
            self._transport.writelines((head, body))
            while not self._status:
                await self._wait()
        except BaseException:
            await self.aclose()
            raise
        connection: socket.socket | None = self._transport.get_extra_info("socket")
        return httpx.Response(self._status, headers=self._headers, stream=self, extensions={"socket": connection})

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        """All that has come since the last call."""
        while not self._chunks:
            if self._is_complete:
                raise StopAsyncIteration
            await self._wait()
        data = b"".join(self._chunks)
        self._chunks.clear()
        if self._waiting_bytes > _MOST_WAITING_BYTES and not self._transport.is_closing():
            self._transport.resume_reading()
        self._waiting_bytes = 0
        return data

    def _wait(self) -> asyncio.Future[None]:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        return self._waiter

    async def aclose(self) -> None:
        """Gives the connection back to the pool where the exchange went to its end, and otherwise closes it."""
        if self._connection.protocol is None:
            return
        if self._pools_protocol.transport:
            self._transport.set_protocol(self._pools_protocol)
        # A server may refuse a request before it has read all of it, and the rest would then precede the next one.
        may_be_unsent = self._is_large and self._status >= 300
        is_paused = self._waiting_bytes > _MOST_WAITING_BYTES
        if self._is_reusable and not (may_be_unsent or is_paused or self._transport.is_closing()):
            self._connection.release()
        else:
            # Closing would first send the rest of the request.
            self._transport.abort()
            self._connection.close()
        # The parser holds this object's methods, and an error its frames.
        del self._parser
        self._error = None

    # What the connection says

    def data_received(self, data: bytes) -> None:
        self._waiting_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._fail(f"the response is not valid HTTP: {error}")
        if not self._status and self._waiting_bytes > _MOST_HEAD_BYTES:
            self._fail("the response's headers are too long")
        elif self._waiting_bytes > _MOST_WAITING_BYTES:
            if self._chunks:
                self._transport.pause_reading()
            else:
                self._fail("the response has too much between its chunks")
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_lost(self, error: Exception | None) -> None:
        self._pools_protocol.connection_lost(error)
        headers = httpx.Headers(self._headers)
        has_length = "content-length" in headers or headers.get("transfer-encoding", "").lower().endswith("chunked")
        if self._status and not (has_length or error or self._error):
            # Such a body ends with its connection.
            self._is_complete = True
        self._fail(str(error or "") or "the server disconnected before its response had ended")
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, reason: str) -> None:
        """The chunks that came before are still taken first."""
        self._is_reusable = False
        self._error = self._error or httpx.RemoteProtocolError(reason)
        self._transport.abort()

    # What the parser says

    def on_message_begin(self) -> None:
        if self._status:
            raise ValueError("a second response follows the first")
        # Those of an interim response, such as 103 Early Hints, do not count.
        self._headers.clear()

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers.append((name, value.strip()))

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self._status = status

    def on_message_complete(self) -> None:
        if self._status:
            self._is_complete = True
            self._is_reusable = self._parser.should_keep_alive()

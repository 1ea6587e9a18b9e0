"""One RPC as its servicer sees it, and the streams that are open."""

import asyncio
import contextlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.server.access import ALL_SCOPES, may_read_content
from toolnexus_sidecar.telemetry.audit import audit

GrpcContext = grpc.aio.ServicerContext[Any, Any]

_T = TypeVar("_T")
_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
# A quiet stream gets an empty message about this often.
KEEP_ALIVE_SECONDS = 15.0


class Rpc(ABC):
    """It is the same to a servicer whether it has a gRPC stream to itself, or shares a carrier."""

    __slots__ = ("revocation", "scopes", "token_name", "where")

    def __init__(self) -> None:
        self.scopes = ALL_SCOPES
        self.token_name = ""
        # Set on a stream or a Wait whose token a reload has revoked, which then ends with this.
        self.revocation: Refusal | None = None
        # For the ErrorInfo, should the RPC fail from here on.
        self.where: dict[str, str] = {}

    @abstractmethod
    def header(self, name: str) -> str: ...

    @abstractmethod
    async def send(self, message: Message | bytes) -> None:
        """Waits while the caller is behind with its reading."""

    def send_now(self, message: bytes) -> bool:
        """Sends it where that needs no waiting, and says whether it did."""
        return False

    @abstractmethod
    async def keep_alive(self) -> None:
        """Sends an empty message, where the stream has been quiet for long."""

    def audit(self, action: str, **fields: object) -> None:
        audit(action, self.token_name, **fields)

    async def audited(self, change: Awaitable[_T], action: str, **fields: object) -> _T:
        """Makes a change and logs it, even where the caller leaves meanwhile. One that gives False changed nothing."""

        def log(done: asyncio.Future[_T]) -> None:
            if not done.cancelled() and not done.exception() and done.result() is not False:
                self.audit(action, **fields)

        changing = asyncio.ensure_future(change)
        changing.add_done_callback(log)
        return await asyncio.shield(changing)

    @property
    def traceparent(self) -> str:
        given = self.header("traceparent")
        return given if given and _TRACEPARENT.fullmatch(given) else ""

    @property
    def sees_content(self) -> bool:
        return may_read_content(self.scopes)


class GrpcRpc(Rpc):
    __slots__ = ("_context", "_last_write")

    def __init__(self, context: GrpcContext) -> None:
        super().__init__()
        self._context = context
        self._last_write = 0.0

    def header(self, name: str) -> str:
        for key, value in self._context.invocation_metadata() or ():
            if key == name and isinstance(value, str):
                return value
        return ""

    async def receive(self) -> bytes | None:
        """The next request of a stream of them, or None where there are no more."""
        data = await self._context.read()
        return data if isinstance(data, bytes) else None

    async def send(self, message: Message | bytes) -> None:
        self._last_write = time.monotonic()
        try:
            await self._context.write(message if isinstance(message, bytes) else message.SerializeToString())
        except Exception as error:
            # A write fails only where the caller has gone, which gRPC otherwise reports by cancelling.
            raise asyncio.CancelledError from error

    async def keep_alive(self) -> None:
        if time.monotonic() - self._last_write > KEEP_ALIVE_SECONDS / 2:
            await self.send(b"")


class Streams:
    """The open streams, each by the function that wakes it."""

    def __init__(self) -> None:
        self._wakers: set[Callable[[], None]] = set()

    @contextlib.contextmanager
    def waking(self, wake: Callable[[], None]) -> Iterator[None]:
        self._wakers.add(wake)
        try:
            yield
        finally:
            self._wakers.discard(wake)

    def wake_all(self) -> None:
        for wake in self._wakers:
            wake()

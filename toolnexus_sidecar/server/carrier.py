"""CarrierService: one stream that carries many calls, each through the pipeline and the servicer of its own RPC."""

import asyncio
import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import grpc
from google.protobuf.message import Message

from toolnexus_sidecar.core.errors import invalid, quoted
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.engine.refusals import shutting_down
from toolnexus_sidecar.server.pipeline import Route, RpcPipeline, decode
from toolnexus_sidecar.server.registry_services import CONTRACT_REVISION
from toolnexus_sidecar.server.rpc import GrpcRpc, Rpc, Streams
from toolnexus_sidecar.server.statuses import GrpcStatus
from toolnexus_sidecar.v1 import carrier_pb2 as pb

_WINDOW_BYTES = 256 << 10
_MESSAGE_BYTES = 1 << 20
# No less than a frame takes beside its content.
_FRAME_BYTES = 64
# With this much waiting to be written, no call starts and no streaming call sends. The unary calls that are open
# still add their responses, and `limits.calls` bounds how many those are.
_OUTBOX_BYTES = 4 << 20
# After this many frames of one message, the calls that they started get to run. A burst of runs that all took each step
# together would leave the process idle while they all wait for the model.
_FRAMES_AT_ONCE = 8
_OK = pb.CallEnd()


class _Outbox:
    """The frames that wait for the next write, already in the messages that they will go in."""

    def __init__(self) -> None:
        self._closed: deque[bytes] = deque()
        self._open = pb.CarryResponse()
        self._open_size = self._closed_size = 0
        # Wakes the writer.
        self.changed = asyncio.Event()
        self.has_room = asyncio.Event()
        self.has_room.set()

    def add(self, call: int, message: bytes | None, end: pb.CallEnd | None = None) -> None:
        size = _FRAME_BYTES + len(message or b"") + (end.ByteSize() if end else 0)
        if self._open_size and self._open_size + size > _MESSAGE_BYTES:
            self._close()
        self._open.frames.add(call=call, message=message, end=end)
        self._open_size += size
        self.changed.set()
        if self._open_size + self._closed_size > _OUTBOX_BYTES:
            self.has_room.clear()

    def _close(self) -> None:
        self._closed.append(self._open.SerializeToString())
        self._closed_size += len(self._closed[-1])
        self._open = pb.CarryResponse()
        self._open_size = 0

    def take(self) -> bytes | None:
        """The next message to write, if any frame waits."""
        if not self._closed:
            if not self._open_size:
                return None
            self._close()
        message = self._closed.popleft()
        self._closed_size -= len(message)
        if self._open_size + self._closed_size <= _OUTBOX_BYTES:
            self.has_room.set()
        return message


class _CarriedRpc(Rpc):
    __slots__ = ("_credited", "_headers", "_outbox", "_window", "number")

    def __init__(self, number: int, headers: Mapping[str, str], outbox: _Outbox) -> None:
        super().__init__()
        self.number = number
        self._headers = headers
        self._outbox = outbox
        # What it may still send before it waits for credit. One message may take this below zero.
        self._window: float = _WINDOW_BYTES
        self._credited: asyncio.Future[None] | None = None

    def header(self, name: str) -> str:
        return self._headers.get(name, "")

    def credit(self, size: float) -> None:
        self._window += size
        if self._credited and not self._credited.done():
            self._credited.set_result(None)

    def send_now(self, message: bytes) -> bool:
        if self._window <= 0 or not self._outbox.has_room.is_set():
            return False
        self._window -= len(message)
        self._outbox.add(self.number, message)
        return True

    async def send(self, message: Message | bytes) -> None:
        data = message if isinstance(message, bytes) else message.SerializeToString()
        while not self.send_now(data):
            if self._window <= 0:
                self._credited = asyncio.get_running_loop().create_future()
                await self._credited
            await self._outbox.has_room.wait()

    async def keep_alive(self) -> None:
        """The stream that carries it has keep-alives of its own."""


class _Call(NamedTuple):
    rpc: _CarriedRpc
    task: asyncio.Task[None]


class _Carrier:
    """One open stream."""

    def __init__(self, pipeline: RpcPipeline, routes: Mapping[str, Route], rpc: GrpcRpc) -> None:
        self._pipeline = pipeline
        self._routes = routes
        self._rpc = rpc
        self._authorization = rpc.header("authorization")
        self._last_number = 0
        self.outbox = _Outbox()
        self.calls: dict[int, _Call] = {}

    async def read(self) -> None:
        """Acts on the host's frames until it closes its side."""
        while (data := await self._rpc.receive()) is not None:
            await self._act_on(decode(pb.CarryRequest, data, any_size=True))
            # Otherwise a large message would be kept until the next one comes.
            del data
        for call in self.calls.values():
            call.rpc.credit(math.inf)

    async def _act_on(self, request: pb.CarryRequest) -> None:
        for count, frame in enumerate(request.frames, 1):
            kind = frame.WhichOneof("kind")
            if kind == "start":
                await self.outbox.has_room.wait()
                self._start(frame.call, frame.start)
            elif kind == "credit" and (call := self.calls.get(frame.call)):
                call.rpc.credit(frame.credit)
            elif kind == "cancel" and (call := self.calls.pop(frame.call, None)):
                call.task.cancel()
                self.outbox.changed.set()
            if count % _FRAMES_AT_ONCE == 0:
                await asyncio.sleep(0)

    def _start(self, number: int, start: pb.CallStart) -> None:
        if number <= self._last_number:
            raise invalid("frames.call", f"is {number}, and a start needs a number above {self._last_number}")
        self._last_number = number
        if (route := self._routes.get(start.method)) is None:
            problem = f"this sidecar cannot carry the method {quoted(start.method)}"
            self.outbox.add(number, None, pb.CallEnd(code=grpc.StatusCode.UNIMPLEMENTED.value[0], message=problem))
            return
        headers = {"authorization": self._authorization, "traceparent": start.traceparent}
        rpc = _CarriedRpc(number, headers, self.outbox)
        self.calls[number] = _Call(rpc, asyncio.create_task(self._serve(route, start.request, rpc)))

    async def _serve(self, route: Route, request: bytes, rpc: _CarriedRpc) -> None:
        response, end = None, pb.CallEnd(code=grpc.StatusCode.CANCELLED.value[0])
        try:
            outcome = await self._pipeline.call(route, request, rpc)
            if isinstance(outcome, GrpcStatus):
                end = pb.CallEnd(code=outcome.code.value[0], message=outcome.message, details=outcome.details)
            else:
                response, end = outcome, _OK
        finally:
            # A call that the host has cancelled is gone from here already.
            if self.calls.pop(rpc.number, None):
                self.outbox.add(rpc.number, response, end)

    def cancel_calls(self) -> None:
        while self.calls:
            self.calls.popitem()[1].task.cancel()


class CarrierService:
    def __init__(self, engine: Engine, streams: Streams, pipeline: RpcPipeline, routes: Mapping[str, Route]) -> None:
        """`routes` has the RPCs that may be carried, by the names that gRPC has for them."""
        self._engine = engine
        self._streams = streams
        self._pipeline = pipeline
        self._routes = routes

    async def Carry(self, _: Message, rpc: GrpcRpc) -> None:
        carrier = _Carrier(self._pipeline, self._routes, rpc)
        ready = pb.CarrierReady(contract_revision=CONTRACT_REVISION, window_bytes=_WINDOW_BYTES)
        await rpc.send(pb.CarryResponse(ready=ready))
        reading = asyncio.create_task(carrier.read())
        reading.add_done_callback(lambda _: carrier.outbox.changed.set())
        try:
            with self._streams.waking(carrier.outbox.changed.set):
                await self._write(carrier, reading, rpc)
        finally:
            reading.cancel()
            carrier.cancel_calls()

    async def _write(self, carrier: _Carrier, reading: asyncio.Task[None], rpc: Rpc) -> None:
        outbox = carrier.outbox
        while True:
            await outbox.changed.wait()
            if message := outbox.take():
                await rpc.send(message)
                continue
            outbox.changed.clear()
            if reading.done():
                # This raises where the host has sent something that ends the stream.
                reading.result()
                if not carrier.calls:
                    return
            elif self._engine.stopped and not carrier.calls:
                raise shutting_down()
            elif rpc.revocation and not carrier.calls:
                raise rpc.revocation
            await rpc.keep_alive()

"""What every RPC passes through: access, caps, decoding, and the mapping of errors."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
import structlog
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message

from toolnexus_sidecar.core.errors import Code, Refusal
from toolnexus_sidecar.engine.refusals import internal, store_unavailable
from toolnexus_sidecar.server.access import Access
from toolnexus_sidecar.server.caps import RpcCaps
from toolnexus_sidecar.server.rpc import GrpcContext, Rpc
from toolnexus_sidecar.server.statuses import GrpcStatus, status_of
from toolnexus_sidecar.store.errors import Raced, StoreFailed

_log = structlog.get_logger()
# Beyond this size, only a request with attachments, a history or a tool's result can be valid.
_LARGEST_REQUEST = 16 << 20
_OF_ANY_SIZE = ("Run", "StreamRun", "Spawn", "Wake", "CompleteToolCall", "CompleteToolCalls")


class RpcPipeline:
    def __init__(self, access: Access, caps: RpcCaps, on_store_failure: Callable[[Exception], None]) -> None:
        self._access = access
        self._caps = caps
        self._on_store_failure = on_store_failure

    def handler(
        self, method: MethodDescriptor, serve: Callable[[Any, Rpc], Awaitable[Message | None]]
    ) -> "grpc.RpcMethodHandler[bytes, bytes]":
        name = method.name
        request_type = message_factory.GetMessageClass(method.input_type)
        streaming = method.server_streaming

        async def handle(data: bytes, context: GrpcContext) -> bytes | None:
            rpc = Rpc(context)
            request = None
            try:
                self._authorize(name, rpc)
                with self._caps.admit(name, streaming, rpc.scopes, len(data)):
                    request = _decode(request_type, data, any_size=name in _OF_ANY_SIZE)
                    response = await serve(request, rpc)
                    return None if response is None else response.SerializeToString()
            except Exception as error:
                status = _logged_status(name, rpc, request, self._refusal(name, error))
                # An error that came through a future is still held by it, and would keep the servicer's frames alive.
                error.__traceback__ = error.__context__ = error.__cause__ = None
            # gRPC keeps the error that aborting raises, and with it this frame, until the next garbage collection.
            del data, request
            await context.abort(*status)
            return None

        if streaming:
            return grpc.unary_stream_rpc_method_handler(handle)
        return grpc.unary_unary_rpc_method_handler(handle)

    async def check(self, name: str, context: GrpcContext) -> None:
        """For an RPC that a library serves."""
        rpc = Rpc(context)
        try:
            self._authorize(name, rpc)
        except Refusal as refusal:
            await context.abort(*_logged_status(name, rpc, None, refusal))

    def _authorize(self, name: str, rpc: Rpc) -> None:
        if not self._access.is_open:
            rpc.scopes = self._access.scopes(name, rpc.header("authorization"))

    def _refusal(self, name: str, error: Exception) -> Refusal:
        if isinstance(error, Refusal):
            return error
        if isinstance(error, StoreFailed | Raced):
            self._on_store_failure(error)
            return store_unavailable()
        _log.error("an RPC failed unexpectedly", method=name, exc_info=error)
        return internal()


def _decode(request_type: type[Message], data: bytes, *, any_size: bool) -> Message:
    name = request_type.DESCRIPTOR.name
    try:
        request = request_type.FromString(data)
    except DecodeError:
        raise Refusal(Code.INVALID_REQUEST, f"the message is not a {name}, or has text that is not UTF-8") from None
    if len(data) > _LARGEST_REQUEST and not any_size:
        field = max(request.ListFields(), key=lambda pair: _rough_size(pair[1]), default=None)
        where = field[0].name if field else ""
        message = f"{where or name} is too large: the message has {len(data)} bytes"
        raise Refusal(Code.INVALID_REQUEST, message, field=where)
    return request


def _rough_size(value: Any) -> int:
    if isinstance(value, Message):
        return value.ByteSize()
    # A repeated field or a map is taken for the largest, where no text is larger than a valid one could be.
    return len(value) if isinstance(value, str) else (2 << 20 if hasattr(value, "__len__") else 0)


def _logged_status(name: str, rpc: Rpc, request: Message | None, refusal: Refusal) -> GrpcStatus:
    named = {key: getattr(request, key, "") for key in ("session_id", "handle_id")}
    metadata = {key: value for key, value in (named | rpc.where | refusal.metadata).items() if value}
    code, message, trailers = status_of(Refusal(refusal.code, refusal.message, **metadata))
    # The message may quote a prompt or a tool's result, so it stays out of the log.
    ids = {key: value[:300] for key, value in metadata.items()}
    _log.warning("rpc failed", method=name, code=code.name, reason=refusal.code, trace_id=rpc.traceparent[3:35], **ids)
    return code, message, trailers

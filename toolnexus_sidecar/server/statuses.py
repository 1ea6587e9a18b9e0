"""A Refusal as a gRPC status with its ErrorInfo."""

from typing import NamedTuple

from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from toolnexus_sidecar.core.errors import Code, Refusal


class GrpcStatus(NamedTuple):
    code: StatusCode
    message: str
    # An encoded google.rpc.Status.
    details: bytes


_DOMAIN = "toolnexus-sidecar"
# Any other code is that of a run whose task was stopped or failed.
_GRPC_CODES = {
    Code.INTERNAL: StatusCode.INTERNAL,
    Code.INVALID_REQUEST: StatusCode.INVALID_ARGUMENT,
    Code.NOT_FOUND: StatusCode.NOT_FOUND,
    Code.CONFLICT: StatusCode.ALREADY_EXISTS,
    Code.CLOSED: StatusCode.FAILED_PRECONDITION,
    Code.BUSY: StatusCode.FAILED_PRECONDITION,
    Code.LIMIT_REACHED: StatusCode.RESOURCE_EXHAUSTED,
    Code.INBOX_FULL: StatusCode.RESOURCE_EXHAUSTED,
    Code.OVERLOADED: StatusCode.RESOURCE_EXHAUSTED,
    Code.UNAVAILABLE: StatusCode.UNAVAILABLE,
    Code.UNAUTHENTICATED: StatusCode.UNAUTHENTICATED,
    Code.FORBIDDEN: StatusCode.PERMISSION_DENIED,
    Code.RUN_TIMEOUT: StatusCode.DEADLINE_EXCEEDED,
    Code.MODEL_REJECTED: StatusCode.FAILED_PRECONDITION,
    Code.CONTEXT_OVERFLOW: StatusCode.FAILED_PRECONDITION,
    Code.RESPONSE_TOO_LARGE: StatusCode.RESOURCE_EXHAUSTED,
    Code.EVIDENCE_TOO_LARGE: StatusCode.RESOURCE_EXHAUSTED,
}


def _cut(text: str) -> str:
    """Clients start to drop trailers at 8 KB, and the message is in them twice, once percent-encoded."""
    return text.encode(errors="replace")[:900].decode(errors="ignore")


def status_of(refusal: Refusal) -> GrpcStatus:
    code = _GRPC_CODES.get(refusal.code, StatusCode.ABORTED)
    message = _cut(refusal.message)
    metadata = {key: _cut(value) for key, value in refusal.metadata.items() if value}
    status = status_pb2.Status(code=code.value[0], message=message)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=refusal.code, domain=_DOMAIN, metadata=metadata))
    return GrpcStatus(code, message, status.SerializeToString())

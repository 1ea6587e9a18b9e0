"""Requests of the kind "outcome". They ask whether a call took effect, not whether it may, and are worded so."""

import json

from toolnexus_sidecar.schemas.json_text import object_of
from toolnexus_sidecar.v1 import failure_pb2, suspension_pb2, tool_pb2


def is_asked_by(request: suspension_pb2.Request) -> bool:
    """A tool may ask a Request of this kind too. A token that only watches gets no content to tell them apart by."""
    if request.kind != "outcome":
        return False
    if not (request.prompt or request.data_json):
        return True
    return {"name", "args", "invocationId"} <= object_of(json.loads(request.data_json or "null")).keys()


def is_settled_by(answer: suspension_pb2.Answer, record: tool_pb2.ToolRecord) -> bool:
    """A record has no Requests, so this goes by what only an outcome's Answer makes of the result."""
    if answer != record.answers[-1]:
        return False
    if answer.ok:
        return bool(answer.message) and answer.message == record.result.output
    # The second comes of a host's late error. Any other Request that is declined ends its call as TOOL_DENIED.
    return record.error_code in (failure_pb2.ERROR_CODE_TOOL_UNAVAILABLE, failure_pb2.ERROR_CODE_TOOL_FAILED)


def verdict(ok: bool) -> str:
    return "took effect" if ok else "did not take effect"

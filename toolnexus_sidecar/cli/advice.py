"""What an error, a wait or a Request means and what to do next, in the same words in every command.

Each function gives an empty text where there is nothing to add. A text fits a row of `watch` in 80 columns.
"""

from toolnexus_sidecar.cli import outcomes
from toolnexus_sidecar.v1 import failure_pb2, handle_pb2, suspension_pb2, vocabulary_pb2

_OUTCOME = "approve --message if it took effect, decline if it did not"
_FUNDS = "other requests reserved the funds: wait, or `account set` a higher ceiling"
_EXHAUSTED = "the account cannot pay: `account set` a higher ceiling, then `run --retry`"
_TOOL_CHANGED = "the model may call the new version, and any approval is then asked anew"


def on_request(request: suspension_pb2.Request) -> str:
    return _OUTCOME if outcomes.is_asked_by(request) else ""


def on_error(code: failure_pb2.ErrorCode.ValueType) -> str:
    texts = {failure_pb2.ERROR_CODE_ACCOUNT_EXHAUSTED: _EXHAUSTED, failure_pb2.ERROR_CODE_TOOL_CHANGED: _TOOL_CHANGED}
    return texts.get(code, "")


def on_handle(handle: handle_pb2.Handle) -> str:
    """For a handle that its account holds up or has stopped."""
    if handle_pb2.WAITING_ON_FUNDS in handle.waiting_on:
        return _FUNDS
    is_idle = handle.state == vocabulary_pb2.HANDLE_STATE_IDLE
    return _EXHAUSTED if is_idle and handle.last_error_code == failure_pb2.ERROR_CODE_ACCOUNT_EXHAUSTED else ""

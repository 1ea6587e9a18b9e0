"""Why something failed: the contract's ErrorCode, and the refusal of a command."""

from enum import StrEnum


class Code(StrEnum):
    INTERNAL = "INTERNAL"
    INVALID_REQUEST = "INVALID_REQUEST"
    NOT_FOUND = "NOT_FOUND"
    CONFLICT = "CONFLICT"
    CLOSED = "CLOSED"
    BUSY = "BUSY"
    LIMIT_REACHED = "LIMIT_REACHED"
    INBOX_FULL = "INBOX_FULL"
    OVERLOADED = "OVERLOADED"
    UNAVAILABLE = "UNAVAILABLE"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    FORBIDDEN = "FORBIDDEN"
    RUN_TIMEOUT = "RUN_TIMEOUT"
    INTERRUPTED = "INTERRUPTED"
    MODEL_UNAVAILABLE = "MODEL_UNAVAILABLE"
    MODEL_REJECTED = "MODEL_REJECTED"
    CONTEXT_OVERFLOW = "CONTEXT_OVERFLOW"
    RESPONSE_TOO_LARGE = "RESPONSE_TOO_LARGE"
    OUTPUT_TRUNCATED = "OUTPUT_TRUNCATED"
    EVIDENCE_TOO_LARGE = "EVIDENCE_TOO_LARGE"
    ACCOUNT_EXHAUSTED = "ACCOUNT_EXHAUSTED"
    NO_ANSWER = "NO_ANSWER"
    TOOL_FAILED = "TOOL_FAILED"
    TOOL_UNKNOWN = "TOOL_UNKNOWN"
    TOOL_ARGUMENTS_INVALID = "TOOL_ARGUMENTS_INVALID"
    TOOL_DENIED = "TOOL_DENIED"
    TOOL_UNAVAILABLE = "TOOL_UNAVAILABLE"
    TOOL_TIMEOUT = "TOOL_TIMEOUT"
    TOOL_OUTCOME_UNKNOWN = "TOOL_OUTCOME_UNKNOWN"
    TOOL_RESULT_TOO_LARGE = "TOOL_RESULT_TOO_LARGE"
    TOOL_CANCELLED = "TOOL_CANCELLED"
    TOOL_CHANGED = "TOOL_CHANGED"


class Refusal(Exception):
    """A call that fails. Raised by a rule, it has changed nothing. `metadata` is that of the ErrorInfo."""

    def __init__(self, code: Code, message: str, **metadata: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.metadata = metadata


def invalid(field: str, problem: str) -> Refusal:
    return Refusal(Code.INVALID_REQUEST, f"{field} {problem}", field=field)


def quoted(text: str) -> str:
    """Someone else's text, cut short for a message."""
    return f'"{text}"' if len(text) <= 300 else f'"{text[:300]}..."'

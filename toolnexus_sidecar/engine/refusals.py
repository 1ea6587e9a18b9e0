"""Why the engine turns a call away."""

from toolnexus_sidecar.core.errors import Code, Refusal


def store_unavailable() -> Refusal:
    return Refusal(Code.UNAVAILABLE, "the store cannot be used now; retry with the same idempotency key")


def shutting_down() -> Refusal:
    return Refusal(Code.UNAVAILABLE, "the sidecar is shutting down; retry with the same idempotency key")


def set_aside() -> Refusal:
    return Refusal(Code.INTERNAL, "the session cannot be loaded, and is set aside; the log has the cause")


def internal() -> Refusal:
    return Refusal(Code.INTERNAL, "the sidecar failed to handle the call")


def fork_source_erased() -> Refusal:
    field = "history.fork.session_id"
    return Refusal(Code.NOT_FOUND, f"{field} names a session that has just been erased", field=field)

"""Trace and span ids. They follow from the journal, so every process, before or after a restart, finds the same."""

import hashlib

from toolnexus_sidecar.core.state import Session, Task, TaskId


def _digest(size: int, *parts: object) -> int:
    return int.from_bytes(hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=size).digest()) or 1


def trace_id(session: Session, task: Task) -> int:
    """The host's, or else one for the task and all that it delegates."""
    if task.traceparent:
        return int(task.traceparent[3:35], 16)
    return _digest(16, session.uid, *task.run)


def span_id(session: Session, task: TaskId, part: str | int = "") -> int:
    """That of the task, or of a part of it: a call's or an invocation's id, or a model request's number."""
    return _digest(8, session.uid, *task, part)

"""One line of the log for each task that settles, and for each model request that is tried again."""

from typing import Any

import structlog

from toolnexus_sidecar.core.records import ModelRetried, Page, TaskSettled
from toolnexus_sidecar.core.state import Session, Task
from toolnexus_sidecar.core.values import Failure
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.telemetry import ids
from toolnexus_sidecar.telemetry.pages import ended_requests, failed, task_of

_log = structlog.get_logger()


class TaskLog(Observer):
    def __init__(self, *, tracing: bool) -> None:
        self._tracing = tracing

    def committed(self, session: Session, page: Page, seconds: float) -> None:
        kinds = set(map(type, page.records))
        if ModelRetried in kinds:
            for request in ended_requests(session, page):
                if request.retry:
                    self._retried(session, request.task, request.sent.model, request.retry)
        if TaskSettled in kinds:
            for record in page.records:
                if type(record) is TaskSettled:
                    self._settled(session, record, page.time)

    def _retried(self, session: Session, task: Task, model: str, record: ModelRetried) -> None:
        fields = {
            "model": model,
            **_codes(record.failure),
            "attempt": record.attempt,
            "delay_ms": record.delay_ms,
            "lost": record.lost or None,
        }
        _log.warning("model request retried", **self._line(session, task, fields))

    def _settled(self, session: Session, record: TaskSettled, now: int) -> None:
        task = task_of(session, record)
        ending = record.result.ending
        usage = record.result.usage
        fields = {
            "account": session.account or None,
            "status": ending.status,
            "limit": ending.limit,
            **_codes(ending.failure),
            "turns": task.turns,
            "tool_calls": usage.tool_calls,
            "tokens": usage.total_tokens,
            "cost_micros": usage.cost_micros,
            "duration_ms": now - (task.start_time or now),
        }
        log = _log.warning if failed(ending) else _log.info
        log("task settled", **self._line(session, task, fields))

    def _line(self, session: Session, task: Task, fields: dict[str, Any]) -> dict[str, Any]:
        """The task's ids, with those of the fields that apply."""
        return {
            "session_id": session.id,
            "handle_id": task.id.handle,
            "task": task.id.number,
            "agent": session.handle_of(task).agent,
            **{key: value for key, value in fields.items() if value is not None},
            "trace_id": f"{ids.trace_id(session, task):032x}" if self._tracing else task.traceparent[3:35],
        }


def _codes(failure: Failure | None) -> dict[str, Any]:
    """The texts of a failure and of an ending may quote a prompt, so only codes are logged."""
    return {"reason": failure.code, "http_status": failure.http_status or None} if failure else {}

"""One line of the log for each task that settles."""

import structlog

from toolnexus_sidecar.core.records import Page, TaskSettled
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.telemetry import ids
from toolnexus_sidecar.telemetry.pages import failed, task_of

_log = structlog.get_logger()


class TaskLog(Observer):
    def __init__(self, *, tracing: bool) -> None:
        self._tracing = tracing

    def committed(self, session: Session, page: Page, seconds: float) -> None:
        for record in page.records:
            if type(record) is TaskSettled:
                self._settled(session, record, page.time)

    def _settled(self, session: Session, record: TaskSettled, now: int) -> None:
        task = task_of(session, record)
        ending = record.result.ending
        usage = record.result.usage
        # The texts of an ending and of its failure may quote a prompt, so only codes are logged.
        fields = {
            "session_id": session.id,
            "handle_id": record.handle,
            "task": record.task,
            "agent": session.handle_of(task).agent,
            "status": ending.status,
            "limit": ending.limit,
            "reason": ending.failure and ending.failure.code,
            "http_status": (ending.failure and ending.failure.http_status) or None,
            "turns": task.turns,
            "tool_calls": usage.tool_calls,
            "tokens": usage.total_tokens,
            "cost_micros": usage.cost_micros,
            "duration_ms": now - (task.start_time or now),
            "trace_id": f"{ids.trace_id(session, task):032x}" if self._tracing else task.traceparent[3:35],
        }
        log = _log.warning if failed(ending) else _log.info
        log("task settled", **{key: value for key, value in fields.items() if value is not None})

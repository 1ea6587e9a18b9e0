"""The audit trail: one line of the log for each thing that a caller decides, with its token's name and no content."""

import structlog

from toolnexus_sidecar.core.records import Page, RequestAnswered
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.telemetry.logs import AUDIT

_log = structlog.get_logger()


def audit(action: str, token_name: str, **fields: object) -> None:
    """To be called once the change is stored. Fields that are None are left out."""
    given = {key: value for key, value in fields.items() if value is not None}
    _log.info(AUDIT, action=action, token_name=token_name, **given)


class AnswerAudit(Observer):
    """Answers are logged from the journal, so a repeat of one has no line."""

    def committed(self, session: Session, page: Page, seconds: float) -> None:
        for record in page.records:
            if type(record) is RequestAnswered and not record.lapsed:
                answer = record.answer
                audit(
                    "answer",
                    answer.token_name,
                    session_id=session.id,
                    handle_id=record.handle,
                    task=record.task,
                    request_id=answer.id,
                    ok=answer.ok,
                    edited=bool(answer.arguments_json),
                )

"""An Answer from a host, checked."""

from toolnexus_sidecar.core.errors import invalid, quoted
from toolnexus_sidecar.core.reads import FindSchemaOfEdit
from toolnexus_sidecar.core.validation import LARGE, MEDIUM, check_size
from toolnexus_sidecar.core.values import Answer, utf8_size
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.schemas.json_text import valid_unicode_json
from toolnexus_sidecar.server.inbound import json_object
from toolnexus_sidecar.v1 import suspension_pb2

_REASONS = ("declined", "cancelled", "expired")


def answer(given: suspension_pb2.Answer, field: str = "answer", token_name: str = "") -> Answer:
    check_size(
        field, sum(map(utf8_size, (given.id, given.data_json, given.reason, given.actor, given.message))), MEDIUM
    )
    check_size(f"{field}.arguments_json", utf8_size(given.arguments_json), LARGE)
    if not given.id:
        raise invalid(f"{field}.id", "is required")
    if given.ok and given.reason in _REASONS:
        raise invalid(f"{field}.reason", f"is {quoted(given.reason)}, which contradicts ok=true")
    if not given.ok and given.reason not in ("", *_REASONS):
        raise invalid(f"{field}.reason", f"must be one of {', '.join(_REASONS)}, and is {quoted(given.reason)}")
    if not given.ok and given.arguments_json:
        raise invalid(f"{field}.arguments_json", "may only come with ok=true")
    if valid_unicode_json(given.arguments_json) != given.arguments_json:
        raise invalid(f"{field}.arguments_json", "has an escape that is half of a surrogate pair")
    return Answer(
        given.id,
        given.ok,
        json_object(f"{field}.data_json", given.data_json),
        given.reason or ("" if given.ok else "declined"),
        given.actor,
        given.message,
        json_object(f"{field}.arguments_json", given.arguments_json),
        token_name,
    )


async def answer_in_session(engine: Engine, session_id: str, given: suspension_pb2.Answer, token_name: str) -> Answer:
    """Also holds an edit against its tool's schema. A hostile schema can take any time, so no rule may do that."""
    checked = answer(given, token_name=token_name)
    if checked.arguments_json:
        with engine.visit(session_id) as visit:
            schema = await visit.read(FindSchemaOfEdit(checked.id))
        if schema and (problem := await engine.checker.value_problem(schema, checked.arguments_json)):
            raise invalid("answer.arguments_json", f"does not fit the tool's schema: {problem}")
    return checked

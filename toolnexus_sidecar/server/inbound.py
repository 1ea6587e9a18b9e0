"""Messages from hosts, checked and turned into the core's values. A bad one is refused, naming its field."""

import hashlib
import math
import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from toolnexus_sidecar import vocabulary
from toolnexus_sidecar.core import validation
from toolnexus_sidecar.core.accounts import Account
from toolnexus_sidecar.core.definitions import Agent, Bounds, Compaction, Completion, ToolSpec
from toolnexus_sidecar.core.errors import Code, invalid, quoted
from toolnexus_sidecar.core.rules.commands import NewSession
from toolnexus_sidecar.core.rules.idempotency import Key
from toolnexus_sidecar.core.rules.tasks import TaskInput
from toolnexus_sidecar.core.rules.wakes import IfBusy
from toolnexus_sidecar.core.validation import LARGE, MEDIUM, SMALL, check_size
from toolnexus_sidecar.core.values import (
    END_OF_TIME,
    NO_BUDGET,
    NO_SETTINGS,
    ROOT,
    Budget,
    InboxItem,
    ModelChoice,
    ModelSettings,
    Outcome,
    Request,
    Schedule,
    State,
    Status,
    utf8_size,
)
from toolnexus_sidecar.schemas.checker import Checker
from toolnexus_sidecar.schemas.json_text import BadJson, parse_object
from toolnexus_sidecar.schemas.validate import object_schema_problem
from toolnexus_sidecar.server.inbound_attachments import attachments
from toolnexus_sidecar.store.handle_list import HandleFilter
from toolnexus_sidecar.v1 import agent_pb2, handle_pb2, run_pb2, runtime_pb2, suspension_pb2, tool_pb2, watch_pb2

_YEAR_ONE = -62_135_596_800
_LONGEST_SCHEDULED_PROMPT = 16 << 10
_SHORTEST_PERIOD_MS = 1000
_MOST_WANTED_LABELS = 256
_IF_BUSY = {
    runtime_pb2.IF_BUSY_UNSPECIFIED: IfBusy.UNSPECIFIED,
    runtime_pb2.IF_BUSY_QUEUE: IfBusy.QUEUE,
    runtime_pb2.IF_BUSY_REJECT: IfBusy.REJECT,
    runtime_pb2.IF_BUSY_INTERRUPT: IfBusy.INTERRUPT,
    runtime_pb2.IF_BUSY_STEER: IfBusy.STEER,
}


def optional(message: Any, name: str) -> int | None:
    return getattr(message, name) if message.HasField(name) else None


def session_id(given: str) -> str:
    validation.check_session_id("session_id", given)
    return given


def session_id_of_key(key: str) -> str:
    """Where a call names no session, its idempotency key alone decides it."""
    return hashlib.blake2b(key.encode(), digest_size=16).hexdigest()


class SessionToOpen(NamedTuple):
    """The session of a call that may create it."""

    id: str
    # The id was just made, so no session can have it yet.
    is_new: bool
    if_created: NewSession


def _new_uid() -> str:
    """Uids sort by creation, which keeps the store's recent rows together."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(8)}"


def session_to_open(
    given_id: str, labels: Mapping[str, str], key: Key | None, account: Account | None, budget: Budget = NO_BUDGET
) -> SessionToOpen:
    if_created = NewSession(_new_uid(), pairs("labels", labels), anonymous=not given_id, budget=budget, account=account)
    if given_id:
        return SessionToOpen(session_id(given_id), False, if_created)
    if key:
        return SessionToOpen(session_id_of_key(key.key), False, if_created)
    return SessionToOpen(if_created.uid, True, if_created)


def agent_handle_id(given: str) -> str:
    if given in ("", ROOT):
        raise invalid("handle_id", "must name an agent's handle; the root has no tasks and no inbox")
    return given


def key(request: Any) -> Key | None:
    if not request.idempotency_key:
        return None
    check_size("idempotency_key", utf8_size(request.idempotency_key), SMALL)
    content: Message = type(request)()
    content.CopyFrom(request)
    if "timeout_ms" in request.DESCRIPTOR.fields_by_name:
        content.ClearField("timeout_ms")
    if isinstance(content, run_pb2.RunRequest) and content.answer.token_name:
        content.answer.ClearField("token_name")
    data = request.DESCRIPTOR.name.encode() + content.SerializeToString(deterministic=True)
    return Key(request.idempotency_key, hashlib.blake2b(data, digest_size=16).digest())


def pairs(field: str, given: Mapping[str, str]) -> dict[str, str]:
    if not given:
        return {}
    if len(given) > SMALL:
        raise invalid(field, f"has {len(given)} entries, and may have at most {SMALL} bytes")
    validation.check_pairs(field, copy := dict(given))
    return copy


def count(field: str, given: int) -> int:
    validation.check_at_least(field, given)
    return given


def seconds(timeout_ms: int) -> float:
    """A caller's timeout, cut to what the event loop's timers can hold."""
    return min(timeout_ms, 1 << 40) / 1000


def if_busy(given: runtime_pb2.IfBusy.ValueType) -> IfBusy:
    if given not in _IF_BUSY:
        raise invalid("if_busy", f"has the unknown value {given}")
    return _IF_BUSY[given]


def budget(field: str, given: agent_pb2.Budget) -> Budget:
    if not given.ByteSize():
        return NO_BUDGET
    validation.check_budget(field, value := Budget(*(optional(given, name) for name in Budget.__struct_fields__)))
    return value


def _settings(given: agent_pb2.ModelSettings) -> ModelSettings:
    if not given.ByteSize():
        return NO_SETTINGS
    return ModelSettings(optional(given, "temperature"), optional(given, "max_output_tokens"), given.reasoning_effort)


def model_choice(request: run_pb2.RunRequest) -> ModelChoice:
    choice = ModelChoice(request.model, _settings(request.settings))
    validation.check_settings("settings", choice.settings)
    return choice


async def agent(field: str, given: agent_pb2.Agent, checker: Checker, default_name: str = "") -> Agent:
    check_size(field, given.ByteSize(), LARGE)
    bounds = given.bounds
    completion = given.completion
    compaction = given.compaction
    value = Agent(
        name=given.name or default_name,
        does=given.does,
        soul=given.soul,
        model=given.model,
        tools=tuple(given.tools),
        team=tuple(given.team),
        budget=budget(f"{field}.budget", given.budget),
        bounds=Bounds(
            optional(bounds, "max_tool_result_bytes"),
            optional(bounds, "max_evidence_bytes"),
            optional(bounds, "max_response_bytes"),
            bounds.stop_on_tool_error,
        ),
        require_approval=tuple(given.require_approval),
        require_outcome=tuple(given.require_outcome),
        guard=given.guard,
        completion=Completion(completion.verifier, completion.output_schema_json, optional(completion, "max_attempts")),
        approval_timeout_ms=optional(given, "approval_timeout_ms"),
        settings=_settings(given.settings),
        compaction=Compaction(
            compaction.disabled,
            optional(compaction, "at_tokens"),
            optional(compaction, "keep_tokens"),
            compaction.model,
            compaction.instructions,
        ),
    )
    validation.check_agent(field, value)
    if (schema := completion.output_schema_json) and (problem := await checker.schema_problem(schema)):
        raise invalid(f"{field}.completion.output_schema_json", problem)
    return value


async def tool(field: str, given: tool_pb2.Tool, checker: Checker) -> ToolSpec:
    schema = given.input_schema_json
    timeout_ms = optional(given, "timeout_ms")
    value = ToolSpec(given.name, given.description, schema, given.idempotent, timeout_ms, version=given.version)
    validation.check_tool(field, value)
    if schema and (problem := await checker.schema_problem(schema) or object_schema_problem(schema)):
        raise invalid(f"{field}.input_schema_json", f"of {quoted(given.name)} {problem}")
    return value


def inbox_item(given: handle_pb2.InboxItem, field: str = "item") -> InboxItem:
    item = InboxItem(given.sender or "external", given.channel or "external", given.text)
    validation.check_address(f"{field}.sender", item.sender)
    validation.check_address(f"{field}.channel", item.channel)
    check_size(f"{field}.text", utf8_size(item.text), MEDIUM)
    return item


def json_object(field: str, text: str) -> str:
    try:
        if text:
            parse_object(text)
    except BadJson as error:
        raise invalid(field, str(error)) from None
    return text


def timestamp(field: str, given: Timestamp) -> tuple[int, int]:
    if not (_YEAR_ONE <= given.seconds <= END_OF_TIME // 1000 and 0 <= given.nanos < 1_000_000_000):
        raise invalid(field, "is not a valid timestamp")
    return given.seconds, given.nanos


def milliseconds(field: str, given: Timestamp) -> int:
    """Rounded up, so that nothing is due early."""
    whole_seconds, nanos = timestamp(field, given)
    return min(whole_seconds * 1000 + math.ceil(nanos / 1_000_000), END_OF_TIME)


def schedule(given: handle_pb2.Schedule) -> Schedule:
    validation.check_name("schedule.name", given.name)
    if not given.prompt:
        raise invalid("schedule.prompt", "is required")
    check_size("schedule.prompt", utf8_size(given.prompt), _LONGEST_SCHEDULED_PROMPT)
    if given.every_ms and given.every_ms < _SHORTEST_PERIOD_MS:
        raise invalid("schedule.every_ms", f"must be zero or at least {_SHORTEST_PERIOD_MS}, and is {given.every_ms}")
    due = milliseconds("schedule.time", given.time)
    return Schedule(given.name, given.prompt, due, given.every_ms, pairs("schedule.context", given.context))


def task_input(request: runtime_pb2.WakeRequest | run_pb2.RunRequest, traceparent: str) -> TaskInput:
    if request.retry and (request.prompt or request.attachments):
        raise invalid("retry", "stands in place of a prompt and attachments, not beside them")
    check_size("prompt", utf8_size(request.prompt), LARGE)
    attached = attachments("attachments", request.attachments)
    context = pairs("context", request.context)
    return TaskInput(request.prompt, context, traceparent, attachments=attached, retry=request.retry)


def _request(field: str, given: suspension_pb2.Request) -> Request:
    texts = (given.id, given.kind, given.prompt, given.url, given.data_json)
    check_size(field, sum(map(utf8_size, texts)), MEDIUM)
    json_object(f"{field}.data_json", given.data_json)
    expires_at = timestamp(f"{field}.expires_at", given.expires_at) if given.HasField("expires_at") else None
    return Request(*texts, expires_at)


def tool_result(given: tool_pb2.ToolResult, field: str = "result") -> Outcome | Request:
    metadata = given.metadata_json
    check_size(f"{field}.metadata_json", utf8_size(metadata), LARGE)
    check_size(f"{field}.error_kind", utf8_size(given.error_kind), SMALL)
    json_object(f"{field}.metadata_json", metadata)
    kind = given.WhichOneof("outcome")
    if kind == "output":
        return Outcome(given.output, None, metadata, "", attachments(f"{field}.attachments", given.attachments))
    if kind is None:
        raise invalid(field, "needs an output, an error or a pending Request")
    if given.attachments:
        raise invalid(f"{field}.attachments", "may only come with an output")
    if kind == "error":
        return Outcome(given.error, Code.TOOL_FAILED, metadata, given.error_kind)
    return _request(f"{field}.pending", given.pending)


def handle_filter(given: watch_pb2.HandleFilter) -> HandleFilter:
    if given.session_id:
        validation.check_session_id("filter.session_id", given.session_id)
    if given.agent:
        validation.check_name("filter.agent", given.agent)
    try:
        states = frozenset(State(vocabulary.handle_state_from_proto(state)) for state in set(given.states))
    except ValueError as error:
        raise invalid("filter.states", f"has a value that is no state: {error}") from None
    try:
        statuses = frozenset(Status(vocabulary.task_status_from_proto(each)) for each in set(given.last_statuses))
    except ValueError as error:
        raise invalid("filter.last_statuses", f"has a value that is no status: {error}") from None
    updated_after = None
    if given.HasField("updated_after"):
        whole_seconds, nanos = timestamp("filter.updated_after", given.updated_after)
        updated_after = whole_seconds * 1000 + nanos // 1_000_000
    labels = wanted_labels("filter.labels", given.labels)
    return HandleFilter(given.session_id, given.agent, states, labels, statuses, updated_after)


def wanted_labels(field: str, given: Mapping[str, str]) -> dict[str, str]:
    labels = pairs(field, given)
    if len(labels) > _MOST_WANTED_LABELS:
        raise invalid(field, f"has {len(labels)} entries, and may have at most {_MOST_WANTED_LABELS}")
    return labels

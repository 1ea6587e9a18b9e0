"""A History from a host: its own entries, checked, or a copy of the handle that it forks."""

import time
from collections.abc import Sequence
from contextlib import aclosing

from msgspec.structs import replace

from toolnexus_sidecar.core import pasts, texts, validation
from toolnexus_sidecar.core.entries import CallResult, Entry, InputEntry, Past, ReplyEntry, SummaryEntry
from toolnexus_sidecar.core.errors import Code, Refusal, invalid, quoted
from toolnexus_sidecar.core.reads import FindForkSource
from toolnexus_sidecar.core.rules.pasts import GivenPast
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.transcripts import EARLIEST_TASK
from toolnexus_sidecar.core.values import ROOT, Attachment, ModelCall, Outcome, Reply, utf8_size
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.engine.refusals import fork_source_erased
from toolnexus_sidecar.engine.visit import Visit
from toolnexus_sidecar.models.tool_calls import model_call
from toolnexus_sidecar.server import inbound, inbound_answers, inbound_attachments, outbound
from toolnexus_sidecar.v1 import handle_pb2, run_pb2, runtime_pb2, tool_pb2

_MOST_ENTRIES = 10_000
_CODES = {number: code for code, number in outbound.CODES.items()}


async def history(engine: Engine, request: run_pb2.RunRequest | runtime_pb2.SpawnRequest) -> GivenPast | None:
    if not request.HasField("history"):
        return None
    given = request.history
    if not given.HasField("fork"):
        return _Import(given.entries).history()
    if given.entries:
        raise invalid("history.fork", "stands in place of entries, not beside them")
    fork = given.fork
    if fork.handle_id in ("", ROOT):
        raise invalid("history.fork.handle_id", "must name an agent's handle")
    session_id = fork.session_id or request.session_id
    validation.check_session_id("history.fork.session_id", session_id)
    question = FindForkSource(fork.handle_id, inbound.count("history.fork.before_task", fork.before_task))
    try:
        return GivenPast(await _copy(engine, session_id, question), is_fork=True)
    except Refusal as refusal:
        return GivenPast(refusal.with_traceback(None))


async def _copy(engine: Engine, session_id: str, question: FindForkSource) -> Past:
    with engine.visit(session_id) as visit:
        source = await visit.read(question)
        try:
            copies = await _settled_tasks(visit, question.handle_id, source.last_task)
        except Refusal as refusal:
            raise fork_source_erased() if refusal.code is Code.NOT_FOUND else refusal from None
        # Otherwise some of the tasks may be of a later session with the same id.
        if (await visit.read(question)).session_uid != source.session_uid:
            raise fork_source_erased()
    return pasts.copied(copies)


async def _settled_tasks(visit: Visit, handle_id: str, last_task: int) -> list[Task]:
    found: list[Task] = []
    size = 0
    async with aclosing(visit.transcript(handle_id, EARLIEST_TASK, last_task)) as tasks:
        async for _, task in tasks:
            if task:
                found.append(task)
                size += sum(entry.size.text_bytes for entry in task.entries)
            if size > pasts.LARGEST_FORK:
                raise invalid("history.fork", f"would copy more than {pasts.LARGEST_FORK} bytes of text")
    return found


def _content_bytes(entry: handle_pb2.Entry) -> int:
    """Without attachments, ids and names. The kinds of entry that it is not are empty, so they add nothing."""
    said, reply, result = entry.input, entry.reply, entry.tool.result
    parts = [said.prompt, said.completion_feedback, *(item.text for item in said.inbox), entry.summary.text]
    parts += [reply.text, reply.reasoning, *(call.arguments_json for call in reply.tool_calls)]
    return sum(map(utf8_size, [*parts, result.output, result.error, result.metadata_json]))


class _Import:
    def __init__(self, given: Sequence[handle_pb2.Entry]) -> None:
        if len(given) > _MOST_ENTRIES:
            raise invalid("history.entries", f"has {len(given)} entries, and may have at most {_MOST_ENTRIES}")
        self._now = time.time_ns() // 1_000_000
        self._entries: list[Entry] = []
        self._attachment_fields: list[tuple[str, tuple[Attachment, ...]]] = []
        # The calls of the last reply that have no result yet: each with its field, by its id.
        self._unanswered: dict[str, tuple[str, ModelCall]] = {}
        for index, entry in enumerate(given):
            self._add(f"history.entries[{index}]", entry)
        self._check_all_answered()

    def history(self) -> GivenPast:
        return GivenPast(pasts.imported(self._entries), tuple(self._attachment_fields))

    def _check_all_answered(self) -> None:
        if self._unanswered:
            field, call = next(iter(self._unanswered.values()))
            raise invalid(field, f"is the call {quoted(call.id)}, whose result does not follow its reply")

    def _add(self, field: str, given: handle_pb2.Entry) -> None:
        kind = given.WhichOneof("kind")
        if kind is None:
            raise invalid(field, "needs an input, a reply, a tool's record or a summary")
        validation.check_size(field, _content_bytes(given), validation.LARGE)
        when = inbound.milliseconds(f"{field}.time", given.time) if given.HasField("time") else self._now
        if kind == "tool":
            self._add_result(f"{field}.tool", given.tool, when)
            return
        self._check_all_answered()
        if kind == "input":
            self._entries.append(self._input(f"{field}.input", given.input, when))
        elif kind == "reply":
            self._entries.append(ReplyEntry(self._reply(f"{field}.reply", given.reply), when, {}))
        elif given.summary.text.strip():
            self._entries.append(SummaryEntry(given.summary.text, None, when))
        else:
            raise invalid(f"{field}.summary.text", "is empty")

    def _remember_attachments(self, field: str, attachments: tuple[Attachment, ...]) -> None:
        if attachments:
            self._attachment_fields.append((field, attachments))

    def _input(self, field: str, given: handle_pb2.Input, when: int) -> InputEntry:
        inbox = tuple(inbound.inbox_item(item, f"{field}.inbox[{index}]") for index, item in enumerate(given.inbox))
        attachments = inbound_attachments.attachments(f"{field}.attachments", given.attachments)
        self._remember_attachments(f"{field}.attachments", attachments)
        entry = InputEntry(when, given.prompt.encode(), inbox, attachments)
        if given.completion_feedback and not entry.is_empty:
            raise invalid(f"{field}.completion_feedback", "stands in place of the other fields, not beside them")
        feedback = given.completion_feedback
        return replace(
            entry, feedback=feedback, is_verbatim=feedback.startswith((texts.NEWS_OF_OUTCOMES, *texts.ASKING_AGAIN))
        )

    def _reply(self, field: str, given: handle_pb2.Reply) -> Reply:
        calls = []
        for index, call in enumerate(given.tool_calls):
            call_field = f"{field}.tool_calls[{index}]"
            if not call.id or call.id in self._unanswered:
                raise invalid(f"{call_field}.id", "must be set, and differ from those of the reply's other calls")
            validation.check_size(f"{call_field}.id", utf8_size(call.id), validation.SMALL)
            calls.append(replace(model_call(call.name, call.arguments_json, ""), id=call.id))
            self._unanswered[call.id] = (call_field, calls[-1])
        validation.check_size(f"{field}.model", utf8_size(given.model), validation.SMALL)
        return Reply(given.text, tuple(calls), model=given.model, reasoning=given.reasoning)

    def _add_result(self, field: str, given: tool_pb2.ToolRecord, when: int) -> None:
        call_id = given.call.id
        if call_id not in self._unanswered:
            raise invalid(f"{field}.call.id", f"is {quoted(call_id)}, which names no open call of the reply before it")
        outcome = inbound.tool_result(given.result, f"{field}.result")
        if not isinstance(outcome, Outcome):
            raise invalid(f"{field}.result", "must be an output or an error")
        self._remember_attachments(f"{field}.result.attachments", outcome.attachments)
        entry = self._entries[-1]
        assert isinstance(entry, ReplyEntry)
        _, call = self._unanswered.pop(call_id)
        answers = tuple(
            inbound_answers.answer(each, f"{field}.answers[{index}]") for index, each in enumerate(given.answers)
        )
        arguments = next(
            (each.arguments_json for each in reversed(answers) if each.arguments_json), call.arguments_json
        )
        # The message of the Answer to an outcome is the result itself.
        remarks = (each for each in answers if each.message != outcome.text)
        entry.results[call_id] = CallResult(
            call_id,
            call.name,
            arguments,
            outcome.text.encode(),
            outcome.code and (_CODES.get(given.error_code) or outcome.code),
            outcome.metadata_json,
            outcome.error_kind,
            outcome.attachments,
            when,
            ran_ms=inbound.count(f"{field}.duration_ms", given.duration_ms),
            answers=answers,
            note=texts.answers_note(remarks, "" if arguments == call.arguments_json else arguments),
        )

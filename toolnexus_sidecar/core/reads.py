"""The questions that can be asked of a session. The engine asks them only of state that is stored."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from msgspec.structs import replace

from toolnexus_sidecar.core import model_requests, transcripts, views
from toolnexus_sidecar.core.entries import TurnRequest
from toolnexus_sidecar.core.errors import Code, Refusal, invalid, quoted
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.prompts import PromptSource
from toolnexus_sidecar.core.records import Stage
from toolnexus_sidecar.core.rules.attachments import no_attachment
from toolnexus_sidecar.core.state import Session, Task, TaskId, no_task
from toolnexus_sidecar.core.transcripts import Transcript
from toolnexus_sidecar.core.values import ROOT, Attachment, HandleView, SessionView, State
from toolnexus_sidecar.core.views import TaskReport
from toolnexus_sidecar.core.work import EndedInvocation, OpenInvocation, work_of

_Answer = TypeVar("_Answer", covariant=True)


class Read(Generic[_Answer]):
    __slots__ = ()

    def needs(self, session: Session) -> Iterable[HistoryKey]:
        """The history that `answer` may look at."""
        return ()

    def answer(self, session: Session) -> _Answer:
        """May raise Refusal. Where a caller waits for the answer, None stands for "not yet"."""
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class HandleRead(Read[_Answer]):
    """A question about one handle. An empty id names the root."""

    handle_id: str

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        yield HistoryKey(Kind.HANDLE, self.handle_id or ROOT)


@dataclass(frozen=True, slots=True)
class Inspect(HandleRead[HandleView]):
    def answer(self, session: Session) -> HandleView:
        return views.handle_view(session, session.handle(self.handle_id))


@dataclass(frozen=True, slots=True)
class IsClosed(HandleRead[bool | None]):
    def answer(self, session: Session) -> bool | None:
        return session.handle(self.handle_id).state is State.CLOSED or None


@dataclass(frozen=True, slots=True)
class FindTask(HandleRead[tuple[str, int]]):
    """The session's uid, and the number of the task that a Wait means. Zero is the newest, or the first to come."""

    number: int

    def answer(self, session: Session) -> tuple[str, int]:
        handle = session.handle(self.handle_id)
        if self.number > handle.last_accepted:
            raise no_task(handle.id, self.number)
        return session.uid, self.number or handle.last_accepted or 1


@dataclass(frozen=True, slots=True)
class ReportTask(HandleRead[TaskReport | None]):
    number: int
    # False: a task that is suspended is reported too.
    until_settled: bool = False
    # Set where the caller has waited this long in vain. There is then always a report, which may say so.
    timed_out_ms: int = 0

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        yield HistoryKey(Kind.HANDLE, self.handle_id)
        yield HistoryKey(Kind.TASK, self.handle_id, self.number)

    def answer(self, session: Session) -> TaskReport | None:
        handle = session.handle(self.handle_id)
        report = views.report(session, handle, self.number, until_settled=self.until_settled)
        if report is None and self.timed_out_ms:
            return views.timeout_report(session, handle, self.number, self.timed_out_ms)
        return report


@dataclass(frozen=True, slots=True)
class CheckWatch(HandleRead[str]):
    """Refuses a Watch that cannot begin where it asks to, and otherwise gives the session's uid."""

    session_uid: str
    after_sequence: int

    def answer(self, session: Session) -> str:
        if session.uid and self.session_uid not in ("", session.uid):
            message = f"the id {quoted(session.id)} now names a different session"
            raise Refusal(Code.NOT_FOUND, message, field="session_uid")
        session.handle(self.handle_id)
        if self.after_sequence > session.sequence:
            raise invalid("after_sequence", f"is {self.after_sequence}, and the session's newest is {session.sequence}")
        return session.uid


class TranscriptPart(NamedTuple):
    transcript: Transcript
    # Later tasks have started too.
    has_more: bool
    sequence: int


@dataclass(frozen=True, slots=True)
class ReadTranscript(HandleRead[TranscriptPart]):
    first_task: int
    last_task: int
    most_tasks: int

    def answer(self, session: Session) -> TranscriptPart:
        handle = session.handle(self.handle_id)
        first_task = max(self.first_task, handle.first_task)
        last_task = min(self.last_task, handle.last_started)
        numbers = range(first_task, min(first_task + self.most_tasks, last_task + 1))
        transcript = transcripts.transcript(session, handle, numbers)
        return TranscriptPart(transcript, numbers.stop <= last_task, session.sequence)


class ForkSource(NamedTuple):
    session_uid: str
    # The tasks up to this number are settled, and are the ones to copy.
    last_task: int


@dataclass(frozen=True, slots=True)
class FindForkSource(HandleRead[ForkSource]):
    # Zero stands for all.
    before_task: int

    def answer(self, session: Session) -> ForkSource:
        if not session.uid:
            message = f"history.fork.session_id names no session: {quoted(session.id)}"
            raise Refusal(Code.NOT_FOUND, message, field="history.fork.session_id")
        if (handle := session.find_handle(self.handle_id)) is None:
            message = f"history.fork.handle_id names no handle of that session: {quoted(self.handle_id)}"
            raise Refusal(Code.NOT_FOUND, message, field="history.fork.handle_id")
        if self.before_task > handle.last_accepted + 1:
            message = (
                f"history.fork.before_task is {self.before_task}, and {handle.id} has {handle.last_accepted} tasks"
            )
            raise Refusal(Code.NOT_FOUND, message, field="history.fork.before_task")
        last_task = handle.last_started - (handle.current is not None)
        return ForkSource(session.uid, min(last_task, self.before_task - 1) if self.before_task else last_task)


@dataclass(frozen=True, slots=True)
class FindModelRequest(HandleRead[PromptSource]):
    """What the request of one turn was made from. Turn zero is the task's last."""

    number: int
    turn: int

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        keys = [HistoryKey(Kind.HANDLE, self.handle_id), HistoryKey(Kind.TASK, self.handle_id, self.number)]
        if session.missing(keys):
            yield from keys
        elif (task := session.find_task(self.handle_id, self.number)) and task.turn_request:
            yield HistoryKey(Kind.DEFINITION, task.agent)
            yield HistoryKey(Kind.DEFINITION, task.toolset)
            yield from (HistoryKey(Kind.DEFINITION, request.toolset) for request in _turn_requests(task))

    def answer(self, session: Session) -> PromptSource:
        task = session.task(session.handle(self.handle_id).id, self.number)
        requests = _turn_requests(task)
        if not requests or self.turn > len(requests):
            message = f"task {self.number} of {self.handle_id} has made requests for {len(requests)} turns"
            raise Refusal(Code.NOT_FOUND, message, field="turn")
        request = requests[self.turn - 1] if self.turn else requests[-1]
        as_it_was = replace(task, entries=task.entries[: request.entries], toolset=request.toolset)
        source = model_requests.prompt_source(session, as_it_was, request.model, request.framing)
        in_memory = {**source.transcript.in_memory, self.number: as_it_was}
        return source._replace(transcript=source.transcript._replace(in_memory=in_memory), reply_cap=request.reply_cap)


def _turn_requests(task: Task) -> list[TurnRequest]:
    """For each turn the request that got its reply, and then the last request of a turn that has got none."""
    requests = [entry.request for entry in task.replies() if entry.request]
    if task.turn_request and task.turn_request not in requests[-1:]:
        requests.append(task.turn_request)
    return requests


@dataclass(frozen=True, slots=True)
class FindAttachment(Read[Attachment]):
    digest: str

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        yield HistoryKey(Kind.ATTACHMENT, self.digest)

    def answer(self, session: Session) -> Attachment:
        session.require()
        if (attachment := session.find_attachment(self.digest)) is None:
            raise no_attachment("digest", self.digest)
        return attachment


@dataclass(frozen=True, slots=True)
class InspectSession(Read[SessionView]):
    def answer(self, session: Session) -> SessionView:
        session.require()
        return views.session_view(session)


@dataclass(frozen=True, slots=True)
class FindNeededModels(Read[set[str]]):
    """Those that its unsettled tasks and schedules will ask, apart from those of agents yet to be looked up."""

    def answer(self, session: Session) -> set[str]:
        needed = set()
        for handle in session.handles.values():
            if handle.schedules and (agent := session.inline_agent(handle.inline)):
                needed |= agent.model_names
            for task in handle.tasks.values():
                if agent := session.agent_of(task) if task.agent else session.inline_agent(task.inline):
                    needed |= agent.on_model(task.choice.model).model_names
                elif task.choice.model:
                    needed.add(task.choice.model)
        return needed


@dataclass(frozen=True, slots=True)
class FindInvocations(Read[dict[str, OpenInvocation | EndedInvocation]]):
    """How the invocations with these ids stand. One that the session never had counts as cancelled."""

    ids: tuple[str, ...]

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        return (HistoryKey(Kind.INVOCATION, invocation_id) for invocation_id in self.ids)

    def answer(self, session: Session) -> dict[str, OpenInvocation | EndedInvocation]:
        return work_of(session, (), self.ids).invocations


@dataclass(frozen=True, slots=True)
class FindSchemaOfEdit(Read[str]):
    """The schema that an edit of the call with this Request must fit. Empty where there is none to check."""

    request_id: str

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        yield HistoryKey(Kind.REQUEST, self.request_id)

    def answer(self, session: Session) -> str:
        asked = session.request(self.request_id)
        if asked.answer or not asked.may_be_edited:
            return ""
        return session.tool_of(session.task(*asked.task), Stage.TOOL, asked.request.call_id).input_schema_json


@dataclass(frozen=True, slots=True)
class FindRuns(Read[dict[str, TaskId | None]]):
    """For each handle, the run that it was spawned for by delegation. None for a handle that a host spawned."""

    handle_ids: frozenset[str]

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        return (HistoryKey(Kind.HANDLE, handle_id) for handle_id in self.handle_ids)

    def answer(self, session: Session) -> dict[str, TaskId | None]:
        handles = {handle_id: session.find_handle(handle_id) for handle_id in self.handle_ids}
        return {
            handle_id: handle.delegation.run if handle and handle.delegation else None
            for handle_id, handle in handles.items()
        }

"""The questions that can be asked of a session. The engine asks them only of state that is stored."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from toolnexus_sidecar.core import transcripts, views
from toolnexus_sidecar.core.errors import Code, Refusal, invalid, quoted
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.state import Session, TaskId, no_task
from toolnexus_sidecar.core.transcripts import Transcript
from toolnexus_sidecar.core.values import ROOT, HandleView, State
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
    most_tasks: int

    def answer(self, session: Session) -> TranscriptPart:
        handle = session.handle(self.handle_id)
        numbers = range(self.first_task, min(self.first_task + self.most_tasks, handle.last_started + 1))
        transcript = transcripts.transcript(session, handle, numbers)
        return TranscriptPart(transcript, numbers.stop <= handle.last_started, session.sequence)


@dataclass(frozen=True, slots=True)
class FindInvocations(Read[dict[str, OpenInvocation | EndedInvocation]]):
    """How the invocations with these ids stand. One that the session never had counts as cancelled."""

    ids: tuple[str, ...]

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        return (HistoryKey(Kind.INVOCATION, invocation_id) for invocation_id in self.ids)

    def answer(self, session: Session) -> dict[str, OpenInvocation | EndedInvocation]:
        return work_of(session, (), self.ids).invocations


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

"""A caller's hold on one session: what an RPC can send it, ask of it, wait for and follow."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from typing import Any, Self, TypeVar

from toolnexus_sidecar.core import prompts
from toolnexus_sidecar.core.errors import Code, Refusal, quoted
from toolnexus_sidecar.core.reads import FindAttachment, FindModelRequest, FindRuns, Read, ReadTranscript
from toolnexus_sidecar.core.state import Task, TaskId, no_session
from toolnexus_sidecar.core.step import Input
from toolnexus_sidecar.core.transcripts import LATEST_TASK
from toolnexus_sidecar.engine import refusals
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.mailbox import Envelope, EnvelopeKind, Expire
from toolnexus_sidecar.engine.session_cache import SessionCache
from toolnexus_sidecar.engine.watch.events import Deltas, Reader
from toolnexus_sidecar.store import attachments
from toolnexus_sidecar.store.errors import AttachmentGone, BadSnapshot, Raced

_T = TypeVar("_T")
_TASKS_AT_ONCE = 200
_MOST_RELOADS = 3


class Visit:
    """It keeps the session in memory until it is closed, as it is at the end of a `with` block."""

    __slots__ = ("_context", "_live", "_sessions", "session_id")

    def __init__(self, context: Context, sessions: SessionCache, session_id: str, *, new: bool = False) -> None:
        self.session_id = session_id
        self._context = context
        self._sessions = sessions
        self._live = sessions.get(session_id, new=new)
        self._live.pins += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._live.pins -= 1
        self._sessions.consider_rest(self._live)

    def _send(
        self,
        kind: EnvelopeKind,
        content: Input[Any] | Read[Any] | Expire,
        on_answer: Callable[[Any], None] | None = None,
    ) -> asyncio.Future[Any]:
        future = asyncio.get_running_loop().create_future()
        self._live.mailbox.add(Envelope(kind, content, future, on_answer))
        return future

    def submit(self, given: Input[_T], on_answer: Callable[[_T], None] | None = None) -> asyncio.Future[_T]:
        """Answers once the step is stored. Cancelling the future does not take the input back.

        `on_answer` runs before the step's events are published, so a reader that it opens gets them from memory. It
        runs even where the future was cancelled.
        """
        return self._send(EnvelopeKind.COMMAND, given, on_answer)

    def submit_result(self, given: Input[_T]) -> asyncio.Future[_T]:
        """For a tool's result. While other tools of the session still run, it waits a moment to share their commit."""
        live = self._live
        if live.is_stepping or len(live.mailbox.waiting) + 1 >= live.effects.tools.open_count:
            return self.submit(given)
        future: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        live.mailbox.add_and_gather(Envelope(EnvelopeKind.COMMAND, given, future))
        return future

    def deliver(self, given: Input[Any], session_uid: str) -> None:
        """For an input whose sender will not be there to try again. It is kept until it is stored."""
        self._live.mailbox.deliver(given, session_uid)

    def erase(self, how: Input[str] | Expire, on_answer: Callable[[str], None] | None = None) -> asyncio.Future[str]:
        """Answers with the uid of the session that is now gone, or with nothing where it has not expired."""
        return self._send(EnvelopeKind.ERASE, how, on_answer)

    def read(self, question: Read[_T], on_answer: Callable[[_T], None] | None = None) -> asyncio.Future[_T]:
        """`on_answer` runs before the session changes any further, unless the future was cancelled."""
        return self._send(EnvelopeKind.READ, question, on_answer)

    def until(self, session_uid: str, handle_id: str, question: Read[_T | None]) -> asyncio.Future[_T]:
        """The question's first answer that is not None. It is asked now, and after each change of the handle."""
        live = self._live
        if live.audience.feed.uid != session_uid:
            raise no_session(self.session_id)
        if live.fault:
            raise refusals.set_aside()
        future = live.audience.waiters.add(handle_id, question)
        if live.stored.session and not live.is_stepping:
            live.check_waiters(live.stored.session)
        else:
            live.mailbox.request_read_step()
        return future

    def follow(self, after: int, wants: Deltas, *, session_uid: str = "") -> Reader:
        """A reader of the events past `after`, which the caller must close."""
        live = self._live
        feed = live.audience.feed
        if session_uid not in ("", feed.uid):
            raise no_session(self.session_id)
        so_far = live.effects.models.so_far() if any(wants) else ()
        reader = Reader(feed, self._context.store.queries, after, wants, so_far)
        if self._context.stopped:
            reader.refusal = refusals.shutting_down()
        elif live.fault:
            reader.refusal = refusals.set_aside()
        return reader

    async def runs_of(self, handle_ids: Collection[str]) -> dict[str, TaskId | None]:
        """As FindRuns, for handles whose events were published. That never changes, so it need not wait for a step."""
        question = FindRuns(frozenset(handle_ids))
        session = self._live.stored.session
        is_loaded = session is not None and session.position >= self._live.audience.feed.position
        if session and is_loaded and not session.missing(question.needs(session)):
            return question.answer(session)
        return await self.read(question)

    async def transcript(
        self, handle_id: str, first_task: int, last_task: int = LATEST_TASK
    ) -> AsyncGenerator[tuple[int, Task | None]]:
        """Yields the session's sequence with each started task in the range, and at the end with None."""
        reloads = 0
        while True:
            part = await self.read(ReadTranscript(handle_id, first_task, last_task, _TASKS_AT_ONCE))
            try:
                async with aclosing(self._context.transcripts.tasks(part.transcript)) as tasks:
                    async for task in tasks:
                        yield part.sequence, task
                        first_task = task.id.number + 1
            except (BadSnapshot, Raced) as error:
                reloads += 1
                self._reload(error, reloads)
                continue
            if not part.has_more:
                yield part.sequence, None
                return

    def _reload(self, error: Exception, reloads: int) -> None:
        """Has the session loaded anew after a read of its history has failed, unless that keeps happening."""
        if reloads > _MOST_RELOADS:
            raise error
        self._live.mailbox.note_history_error(error)

    async def attachment(self, digest: str) -> AsyncGenerator[bytes]:
        """Its data, in pieces."""
        attachment = await self.read(FindAttachment(digest))
        try:
            async for piece in attachments.pieces(self._context.store.queries, attachment):
                yield piece
        except AttachmentGone:
            raise no_session(self.session_id) from None

    async def model_request(self, question: FindModelRequest) -> bytes:
        """The body of a request, made again."""
        reloads = 0
        while True:
            source = await self.read(question)
            if (model := self._context.models.get(source.model)) is None:
                raise Refusal(Code.NOT_FOUND, f"the model {quoted(source.model)} is no longer in the config")
            try:
                tasks = [task async for task in self._context.transcripts.tasks(source.transcript)]
            except (BadSnapshot, Raced) as error:
                reloads += 1
                self._reload(error, reloads)
            else:
                return model.redactor.data(model.encode(prompts.prompt(source, tasks)))

"""One session's model requests. Each passes the gates, is recorded, and only then is sent."""

import asyncio
import math
import time
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import structlog
from msgspec.structs import replace

from toolnexus_sidecar.core import transcripts
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.ready import ModelRequest
from toolnexus_sidecar.core.rules.turns import (
    BeginRequest,
    ReplyArrived,
    RequestEnded,
    RequestFailed,
    RequestId,
    SealsRefused,
)
from toolnexus_sidecar.core.state import Task, TaskId
from toolnexus_sidecar.core.step import Progress
from toolnexus_sidecar.core.values import NO_USAGE, Failure, Reply
from toolnexus_sidecar.core.work import TurnStatus, WantedReply
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.effects.model_gates import ModelTicket
from toolnexus_sidecar.engine.effects.review import review
from toolnexus_sidecar.engine.mailbox import Envelope, Mailbox
from toolnexus_sidecar.engine.watch.audience import Audience
from toolnexus_sidecar.engine.watch.events import Delta
from toolnexus_sidecar.models.draft import Draft
from toolnexus_sidecar.models.errors import ModelError, Remedy
from toolnexus_sidecar.store.errors import BadSnapshot, Raced, StoreFailed

_log = structlog.get_logger()
_FAULT = Failure(Code.INTERNAL, "the sidecar failed to handle the model request")
_READ_AGAIN_SECONDS = 0.2


@dataclass(eq=False, slots=True)
class _Turn:
    """One model request of a task, from its ticket to its result."""

    task: TaskId
    model_name: str
    # None where the config no longer has that model.
    ticket: ModelTicket | None
    # These are set once the request is recorded and stored.
    request_number: int = 0
    session_uid: str = ""
    runner: asyncio.Task[None] | None = None
    # The reply so far, once the request is sent.
    draft: Draft | None = None
    # The report of how it ended.
    result: Envelope | None = None


class ModelEffects:
    def __init__(self, context: Context, mailbox: Mailbox, audience: Audience) -> None:
        self._context = context
        self._mailbox = mailbox
        self._audience = audience
        self._turns: dict[TaskId, _Turn] = {}
        # An ordered set of the turns whose tickets are ready, and whose requests have yet to be recorded.
        self._admitted: dict[_Turn, None] = {}

    def task_ids(self) -> Iterable[TaskId]:
        return self._turns

    def drafts(self) -> Iterator[Delta]:
        """The text so far of the replies in flight."""
        for turn in self._turns.values():
            if turn.draft and (text := turn.draft.live.so_far):
                yield Delta(*turn.task, self._context.clock.now(), text, 0)

    def progress(self, task: TaskId) -> Progress | None:
        turn = self._turns.get(task)
        if turn is None or turn.ticket is None or turn.draft is None:
            return None
        return self._context.models[turn.ticket.model].progress(turn.draft)

    # Before the commit

    def seek_room(self, statuses: Mapping[TaskId, TurnStatus]) -> None:
        for task, status in statuses.items():
            if status.wanted is None:
                continue
            if (turn := self._turns.get(task)) and _is_over(turn, status):
                self._drop(turn, status)
            if task not in self._turns:
                self._turns[task] = turn = _Turn(task, status.wanted.model_name, self._ticket(task, status.wanted))
                if turn.ticket is None or self._context.gates.enter(turn.ticket):
                    self._admitted[turn] = None

    def _ticket(self, task: TaskId, wanted: WantedReply) -> ModelTicket | None:
        if (policy := self._context.gates.policies.get(wanted.model_name)) is None:
            return None
        # The gates go by the steady clock.
        lead_ms = self._context.clock.lead_ms()
        setbacks = wanted.setbacks
        if setbacks.since:
            setbacks = setbacks._replace(since=setbacks.since - lead_ms)
        on_ready = partial(self._admit, task)
        return ModelTicket(
            policy, setbacks, wanted.deadline - lead_ms, on_ready, self._mailbox.session_id, wanted.request_bytes
        )

    def _admit(self, task: TaskId) -> None:
        self._admitted[self._turns[task]] = None
        self._mailbox.poke()

    @property
    def has_grants(self) -> bool:
        return bool(self._admitted)

    def take_grants(self) -> list[BeginRequest]:
        admitted, self._admitted = self._admitted, {}
        return [_grant(turn) for turn in admitted]

    # After the commit

    def end_finished(self, statuses: Mapping[TaskId, TurnStatus]) -> None:
        for task, status in statuses.items():
            if (turn := self._turns.get(task)) and _is_over(turn, status):
                self._drop(turn, status)

    def send(self, request: ModelRequest) -> None:
        # There is no turn where the lease was given up during the commit.
        if turn := self._turns.get(request.id.task):
            turn.request_number = request.id.number
            turn.session_uid = request.transcript.session_uid
            turn.runner = asyncio.create_task(self._run(turn, request))

    def forget_step(self) -> None:
        for turn in [turn for turn in self._turns.values() if turn.runner is None]:
            self._drop(turn)

    def stop(self) -> None:
        """The session's tasks may be another replica's from now on, so only the cost of their requests is reported."""
        for turn in list(self._turns.values()):
            if turn.result:
                turn.result.withdrawn = True
            self._drop(turn)

    def _drop(self, turn: _Turn, status: TurnStatus | None = None) -> None:
        del self._turns[turn.task]
        self._admitted.pop(turn, None)
        if turn.ticket:
            self._context.gates.leave(turn.ticket)
        if turn.runner:
            turn.runner.cancel()
        may_be_uncounted = status is None or turn.request_number in status.uncounted_requests
        if turn.draft and may_be_uncounted and (usage := turn.draft.usage()) != NO_USAGE:
            self._mailbox.report(RequestEnded(RequestId(turn.task, turn.request_number), usage), turn.session_uid)

    # The request itself

    async def _run(self, turn: _Turn, request: ModelRequest) -> None:
        context, ticket = self._context, turn.ticket
        assert ticket is not None
        result: RequestEnded
        try:
            reply = await self._await_reply(ticket, self._begin(turn, request, await self._read_tasks(request)))
            dialect = context.models[request.model].profile.dialect
            reply, reviewed = await review(context.checker, request.agent, request.toolset, dialect, reply)
            result = ReplyArrived(request.id, reply.usage, reply, reviewed)
        except asyncio.CancelledError:
            # The turn was dropped, which has reported all that there is to report.
            return
        except (BadSnapshot, Raced) as error:
            # The session is loaded again, and then finds this request lost.
            turn.runner = None
            self._mailbox.report_history_error(error)
            return
        except ModelError as error:
            result = self._failure(turn, ticket, request, error)
        except Exception:
            _log.exception(
                "a model request failed unexpectedly", session_id=self._mailbox.session_id, handle_id=turn.task.handle
            )
            text, usage = self.progress(turn.task) or Progress("", NO_USAGE)
            result = RequestFailed(request.id, usage, _FAULT, text)
        if self._turns.get(turn.task) is turn:
            turn.result = self._mailbox.report(result, turn.session_uid)

    async def _read_tasks(self, request: ModelRequest) -> list[Task]:
        """Those of the request's transcript. It waits out a store that fails."""
        transcript = request.transcript
        if len(transcript.in_memory) == len(transcript.numbers):
            return [transcript.in_memory[number] for number in transcript.numbers]
        while True:
            try:
                return [task async for task in self._context.transcripts.tasks(transcript)]
            except StoreFailed as error:
                self._context.health.failed(error)
            await asyncio.sleep(_READ_AGAIN_SECONDS)

    def _begin(self, turn: _Turn, request: ModelRequest, tasks: list[Task]) -> Awaitable[Reply]:
        """Hands the prompt to the model, which lets go of it once it is encoded."""
        model, feed, clock = self._context.models[request.model], self._audience.feed, self._context.clock
        handle_id, number = turn.task

        def on_text(text: str, offset: int) -> None:
            if feed.readers:
                feed.delta(handle_id, number, clock.now(), text, offset)

        prompt = transcripts.prompt(tasks, request.transcript.seals_valid_from, request.agent, request.toolset)
        turn.draft = model.draft(prompt, request.agent.bounds.response_cap, on_text)
        return model.complete(request.agent.name, prompt, turn.draft)

    async def _await_reply(self, ticket: ModelTicket, completion: Awaitable[Reply]) -> Reply:
        """Afterwards the gates learn how it went, and get their room back."""
        gates = self._context.gates
        began = time.monotonic()
        try:
            reply = await completion
        except ModelError as error:
            gates.failed(ticket, error, self._context.models[ticket.model].failure(error))
            raise
        else:
            gates.succeeded(ticket)
            return replace(reply, duration_ms=math.ceil((time.monotonic() - began) * 1000))
        finally:
            gates.leave(ticket)

    def _failure(self, turn: _Turn, ticket: ModelTicket, request: ModelRequest, error: ModelError) -> RequestEnded:
        context = self._context
        failure = context.models[ticket.model].failure(error)
        text, usage = self.progress(turn.task) or Progress("", NO_USAGE)
        if error.remedy is Remedy.DROP_SEALS:
            return SealsRefused(request.id, usage, failure, text, ticket.models)
        if retry := context.gates.retry_after(ticket, error):
            retry = retry._replace(held_since=retry.held_since + context.clock.lead_ms())
        return RequestFailed(request.id, usage, failure, text, retry)


def _grant(turn: _Turn) -> BeginRequest:
    if turn.ticket is None:
        failure = Failure(Code.NOT_FOUND, f'the model "{turn.model_name}" is no longer in the config')
        return BeginRequest(turn.task, turn.model_name, failure)
    return BeginRequest(turn.task, turn.ticket.model, turn.ticket.refusal)


def _is_over(turn: _Turn, status: TurnStatus) -> bool:
    return status.wanted is None or turn.request_number not in (0, status.awaited_request)

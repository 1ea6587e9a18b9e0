"""One session's model requests. Each passes the gates, is recorded, and only then is sent."""

import asyncio
import math
import time
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import structlog
from msgspec.structs import replace

from toolnexus_sidecar.core import prompts
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.ready import ModelRequest
from toolnexus_sidecar.core.rules.turns import (
    BeginModelRequest,
    ModelRequestEnded,
    ModelRequestFailed,
    ModelRequestId,
    ReplyArrived,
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
class _Attempt:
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
    # The delivery that says how it ended.
    result: Envelope | None = None


class ModelEffects:
    def __init__(self, context: Context, mailbox: Mailbox, audience: Audience) -> None:
        self._context = context
        self._mailbox = mailbox
        self._audience = audience
        self._attempts: dict[TaskId, _Attempt] = {}
        # An ordered set of the attempts whose tickets are ready, and whose requests have yet to be recorded.
        self._admitted: dict[_Attempt, None] = {}

    def task_ids(self) -> Iterable[TaskId]:
        return self._attempts

    def drafts(self) -> Iterator[Delta]:
        """The text so far of the replies in flight."""
        for attempt in self._attempts.values():
            if attempt.draft and (text := attempt.draft.live.so_far):
                yield Delta(*attempt.task, self._context.clock.now(), text, 0)

    def progress(self, task: TaskId) -> Progress | None:
        attempt = self._attempts.get(task)
        if attempt is None or attempt.ticket is None or attempt.draft is None:
            return None
        return self._context.models[attempt.ticket.model].progress(attempt.draft)

    # Before the commit

    def seek_room(self, statuses: Mapping[TaskId, TurnStatus]) -> None:
        for task, status in statuses.items():
            if status.wanted is None:
                continue
            if (attempt := self._attempts.get(task)) and _is_over(attempt, status):
                self._drop(attempt, status)
            if task not in self._attempts:
                self._attempts[task] = attempt = _Attempt(
                    task, status.wanted.model_name, self._ticket(task, status.wanted)
                )
                if attempt.ticket is None or self._context.gates.enter(attempt.ticket):
                    self._admitted[attempt] = None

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
        self._admitted[self._attempts[task]] = None
        self._mailbox.request_write_step()

    @property
    def has_grants(self) -> bool:
        return bool(self._admitted)

    def take_grants(self) -> list[BeginModelRequest]:
        admitted = self._admitted
        self._admitted = {}
        return [_grant(attempt) for attempt in admitted]

    # After the commit

    def end_finished(self, statuses: Mapping[TaskId, TurnStatus]) -> None:
        for task, status in statuses.items():
            if (attempt := self._attempts.get(task)) and _is_over(attempt, status):
                self._drop(attempt, status)

    def send(self, request: ModelRequest) -> None:
        # There is no attempt where the lease was given up during the commit.
        if attempt := self._attempts.get(request.id.task):
            attempt.request_number = request.id.number
            attempt.session_uid = request.transcript.session_uid
            attempt.runner = asyncio.create_task(self._run(attempt, request))

    def forget_step(self) -> None:
        for attempt in [attempt for attempt in self._attempts.values() if attempt.runner is None]:
            self._drop(attempt)

    def stop(self) -> None:
        """The session's tasks may be another replica's from now on, so only the cost of their requests is delivered."""
        for attempt in list(self._attempts.values()):
            if attempt.result:
                attempt.result.withdrawn = True
            self._drop(attempt)

    def _drop(self, attempt: _Attempt, status: TurnStatus | None = None) -> None:
        del self._attempts[attempt.task]
        self._admitted.pop(attempt, None)
        if attempt.ticket:
            self._context.gates.leave(attempt.ticket)
        if attempt.runner:
            attempt.runner.cancel()
        may_be_uncounted = status is None or attempt.request_number in status.uncounted_requests
        if attempt.draft and may_be_uncounted and (usage := attempt.draft.usage()) != NO_USAGE:
            self._mailbox.deliver(
                ModelRequestEnded(ModelRequestId(attempt.task, attempt.request_number), usage), attempt.session_uid
            )

    # The request itself

    async def _run(self, attempt: _Attempt, request: ModelRequest) -> None:
        context = self._context
        ticket = attempt.ticket
        assert ticket is not None
        result: ModelRequestEnded
        try:
            reply = await self._await_reply(ticket, self._begin(attempt, request, await self._read_tasks(request)))
            dialect = context.models[request.model].profile.dialect
            reply, reviewed = await review(context.checker, request.agent, request.toolset, dialect, reply)
            result = ReplyArrived(request.id, reply.usage, reply, reviewed)
        except asyncio.CancelledError:
            # The attempt was dropped, and what it cost was delivered then.
            return
        except (BadSnapshot, Raced) as error:
            # The session is loaded again, and then finds this request lost.
            attempt.runner = None
            self._mailbox.note_history_error(error)
            return
        except ModelError as error:
            result = self._failure(attempt, ticket, request, error)
        except Exception:
            _log.exception(
                "a model request failed unexpectedly",
                session_id=self._mailbox.session_id,
                handle_id=attempt.task.handle,
            )
            text, usage = self.progress(attempt.task) or Progress("", NO_USAGE)
            result = ModelRequestFailed(request.id, usage, _FAULT, text)
        if self._attempts.get(attempt.task) is attempt:
            attempt.result = self._mailbox.deliver(result, attempt.session_uid)

    async def _read_tasks(self, request: ModelRequest) -> list[Task]:
        """Those of the request's transcript. It waits out a store that fails."""
        transcript = request.transcript
        at_hand = [task for task in self._context.transcripts.at_hand(transcript) if task]
        if len(at_hand) == len(transcript.numbers):
            return at_hand
        while True:
            try:
                return [task async for task in self._context.transcripts.tasks(transcript)]
            except StoreFailed as error:
                self._context.health.failed(error)
            await asyncio.sleep(_READ_AGAIN_SECONDS)

    def _begin(self, attempt: _Attempt, request: ModelRequest, tasks: list[Task]) -> Awaitable[Reply]:
        """Hands the prompt to the model, which lets go of it once it is encoded."""
        model = self._context.models[request.model]
        feed = self._audience.feed
        clock = self._context.clock
        handle_id, number = attempt.task

        def on_text(text: str, offset: int) -> None:
            if feed.readers:
                feed.delta(handle_id, number, clock.now(), text, offset)

        make_prompt = partial(
            prompts.prompt, tasks, request.transcript.seals_valid_from, request.agent, request.toolset
        )
        prompt = make_prompt()
        attempt.draft = model.draft(prompt, make_prompt, request.agent.bounds.response_cap, on_text)
        return model.complete(request.agent.name, prompt, attempt.draft)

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

    def _failure(
        self, attempt: _Attempt, ticket: ModelTicket, request: ModelRequest, error: ModelError
    ) -> ModelRequestEnded:
        context = self._context
        failure = context.models[ticket.model].failure(error)
        text, usage = self.progress(attempt.task) or Progress("", NO_USAGE)
        if error.remedy is Remedy.DROP_SEALS:
            return SealsRefused(request.id, usage, failure, text, ticket.models)
        if retry := context.gates.retry_after(ticket, error):
            retry = retry._replace(held_since=retry.held_since + context.clock.lead_ms())
        return ModelRequestFailed(request.id, usage, failure, text, retry)


def _grant(attempt: _Attempt) -> BeginModelRequest:
    if attempt.ticket is None:
        failure = Failure(Code.NOT_FOUND, f'the model "{attempt.model_name}" is no longer in the config')
        return BeginModelRequest(attempt.task, attempt.model_name, failure)
    return BeginModelRequest(attempt.task, attempt.ticket.model, attempt.ticket.refusal)


def _is_over(attempt: _Attempt, status: TurnStatus) -> bool:
    return status.wanted is None or attempt.request_number not in (0, status.awaited_request)

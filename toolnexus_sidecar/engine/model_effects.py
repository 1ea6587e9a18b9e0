"""One session's model requests. Each passes the gate, is recorded, and only then is sent."""

import asyncio
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import structlog
from msgspec.structs import replace

from toolnexus_sidecar.core import endings, transcripts, turns
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.flow import Rule, decide
from toolnexus_sidecar.core.state import Phase, Session, Task
from toolnexus_sidecar.core.step import Progress, Step
from toolnexus_sidecar.core.transcripts import Prompt
from toolnexus_sidecar.core.turns import RequestId
from toolnexus_sidecar.core.values import NO_USAGE, Failure, Reply
from toolnexus_sidecar.engine.context import Context, Stepper
from toolnexus_sidecar.engine.feed import Delta
from toolnexus_sidecar.engine.model_gates import Ticket
from toolnexus_sidecar.engine.review import review
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.models.draft import Draft
from toolnexus_sidecar.models.errors import ModelError, Remedy

_log = structlog.get_logger()
_FAULT = Failure(Code.INTERNAL, "the sidecar failed to handle the model request")

# A handle's id and a task's number.
_Key = tuple[str, int]


@dataclass(eq=False, slots=True)
class _Turn:
    key: _Key
    # None where the config no longer has the task's model.
    ticket: Ticket | None
    request: RequestId | None = None
    draft: Draft | None = None
    runner: asyncio.Task[None] | None = None
    # What it cost is in the step's records.
    counted: bool = False


class ModelEffects:
    def __init__(self, context: Context, live: Stepper) -> None:
        self._context, self._live = context, live
        self._turns: dict[_Key, _Turn] = {}
        # The turns whose tickets are ready, and whose requests have yet to be recorded.
        self._admitted: list[_Turn] = []
        self._changed: dict[Task, None] = {}

    def drafts(self) -> Iterator[Delta]:
        for turn in self._turns.values():
            if turn.draft and (text := turn.draft.live.so_far):
                yield Delta(*turn.key, self._context.clock.now(), text, 0)

    def progress(self, task: Task) -> Progress | None:
        turn = self._turns.get((task.handle.id, task.number))
        if turn is None or turn.draft is None or turn.counted:
            return None
        turn.counted = True
        return self._context.models[task.last_request.model].progress(turn.draft)

    def prepare(self, step: Step) -> bool:
        """Records the requests that can be sent as soon as the step is stored. True where it decided anything."""
        session = step.session
        self._look(session)
        admitted, self._admitted = self._admitted, []
        for turn in admitted:
            if self._turns.get(turn.key) is turn and (task := _task(session, turn.key)).needs_reply:
                turn.request = decide(step, partial(_begin, task=task, ticket=turn.ticket))
        return bool(admitted)

    def _look(self, session: Session) -> None:
        stirred, session.stirred_tasks = session.stirred_tasks, {}
        self._changed |= stirred
        for task in stirred:
            if not task.needs_reply:
                continue
            key = (task.handle.id, task.number)
            turn = self._turns.get(key)
            if turn and turn.request and not _in_flight(turn, task):
                self._drop(turn)
            if key not in self._turns:
                self._turns[key] = turn = _Turn(key, self._ticket(key, task))
                if turn.ticket is None or self._context.gates.enter(turn.ticket):
                    self._admitted.append(turn)

    def _ticket(self, key: _Key, task: Task) -> Ticket | None:
        if (policy := self._context.gates.policies.get(task.model_name)) is None:
            return None
        deadline = turns.deadline(task, self._context.clock.now())
        return Ticket(policy, task.setbacks, deadline, partial(self._admit, key))

    def _admit(self, key: _Key) -> None:
        self._admitted.append(self._turns[key])
        self._live.poke()

    def act(self, session: Session) -> None:
        """Sends and aborts requests as the stored state calls for."""
        self._look(session)
        changed, self._changed = self._changed, {}
        for task in changed:
            turn = self._turns.get((task.handle.id, task.number))
            if turn is None:
                continue
            if not (_in_flight(turn, task) if turn.request else task.needs_reply):
                self._drop(turn)
            elif turn.request and turn.runner is None:
                self._send(turn, task)
        if self._admitted:
            self._live.poke()

    def forget_step(self) -> None:
        """The step was not stored, so what it recorded must not be sent."""
        self._changed = {}
        for turn in list(self._turns.values()):
            turn.counted = False
            if turn.runner is None:
                self._drop(turn)

    def stop(self) -> None:
        self._changed = {}
        for turn in list(self._turns.values()):
            self._drop(turn)

    def _drop(self, turn: _Turn) -> None:
        del self._turns[turn.key]
        if turn.ticket:
            self._context.gates.leave(turn.ticket)
        if turn.runner:
            turn.runner.cancel()
        if turn.request and turn.draft and not turn.counted and (usage := turn.draft.usage()) != NO_USAGE:
            # Its task was stopped on another replica, or this one is giving the task up.
            self._report(partial(turns.count_late_usage, request=turn.request, usage=usage))

    def _report(self, rule: Rule[object]) -> None:
        uid = self._live.feed.uid
        self._live.report(lambda step: rule(step) if step.session.uid == uid else None)

    def _send(self, turn: _Turn, task: Task) -> None:
        model, prompt = self._context.models[task.last_request.model], transcripts.prompt(task)
        feed, clock, (handle, number) = self._live.feed, self._context.clock, turn.key

        def on_text(text: str, offset: int) -> None:
            if feed.readers:
                feed.delta(handle, number, clock.now(), text, offset)

        turn.draft = model.draft(prompt, task.agent.bounds.response_cap, on_text)
        turn.runner = asyncio.create_task(self._run(turn, task, model, prompt))

    async def _run(self, turn: _Turn, task: Task, model: Model, prompt: Prompt) -> None:
        context, request, draft, ticket = self._context, turn.request, turn.draft, turn.ticket
        assert request is not None and draft is not None and ticket is not None
        rule: Rule[None]
        try:
            reply = await self._ask(ticket, model, task.agent.name, prompt, draft)
            reply, reviewed = await review(context.checker, task.agent, task.toolset, model.profile.dialect, reply)
            rule = partial(turns.replied, request=request, reply=reply, review=reviewed)
        except asyncio.CancelledError:
            # A task that ended with it would keep its frames, and so the request's body, in a reference cycle.
            return
        except ModelError as error:
            # Its traceback would keep the request's body in a reference cycle too.
            bare = ModelError(error.code, error.message, error.remedy, error.status, error.wait_ms)
            rule = partial(
                self._after_failure, request=request, ticket=ticket, error=bare, progress=model.progress(draft)
            )
        except Exception:
            _log.exception("a model request failed unexpectedly", session_id=self._live.id, handle_id=request.handle)
            rule = partial(turns.failed, request=request, failure=_FAULT, progress=model.progress(draft), retry=None)

        def conclude(step: Step) -> None:
            # A turn that was dropped meanwhile has had its cost counted, and its task may be another replica's.
            if self._turns.get(turn.key) is turn and turns.awaiting(step, request):
                turn.counted = True
                rule(step)

        self._report(conclude)

    async def _ask(self, ticket: Ticket, model: Model, agent: str, prompt: Prompt, draft: Draft) -> Reply:
        """The request itself, after which the gate learns how it went and gets its slot back."""
        gates, began = self._context.gates, time.monotonic()
        try:
            reply = await model.complete(agent, prompt, draft)
        except ModelError as error:
            gates.failed(ticket, error, model.failure(error))
            raise
        else:
            gates.succeeded(ticket)
            return replace(reply, duration_ms=math.ceil((time.monotonic() - began) * 1000))
        finally:
            gates.leave(ticket)

    def _after_failure(
        self, step: Step, request: RequestId, ticket: Ticket, error: ModelError, progress: Progress
    ) -> None:
        task = _task(step.session, (request.handle, request.task))
        failure = self._context.models[ticket.model].failure(error)
        if error.remedy is Remedy.DROP_SEALS:
            turns.seals_refused(step, request, failure, progress, ticket.models)
            return
        earlier = task.setbacks._replace(since=ticket.troubled_since)
        deadline, first_choice = turns.deadline(task, step.now), self._context.gates.first_choice
        retry = ticket.policy.after_failure(ticket.model, error, earlier, step.now, deadline, first_choice)
        turns.failed(step, request, failure, progress, retry)


def _begin(step: Step, task: Task, ticket: Ticket | None) -> RequestId | None:
    if ticket is None:
        failure = Failure(Code.NOT_FOUND, f'the model "{task.model_name}" is no longer in the config')
    elif ticket.refusal:
        failure = ticket.refusal
    else:
        return turns.begin_request(step, task, ticket.model)
    endings.fail_task(step, task, failure)
    return None


def _task(session: Session, key: _Key) -> Task:
    return session.handles[key[0]].tasks[key[1] - 1]


def _in_flight(turn: _Turn, task: Task) -> bool:
    return turn.request is not None and task.phase is Phase.ASKING and task.requests == turn.request.number

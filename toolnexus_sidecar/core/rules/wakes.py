"""The host's verbs that start or follow a task: Wake, and a client run with a prompt or with an Answer.

Each makes all its checks before it emits anything, so that a refusal changes nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from toolnexus_sidecar.core.definitions import DEFAULT_AGENT, PLAIN_ASSISTANT, Agent
from toolnexus_sidecar.core.errors import Code, Refusal, invalid, quoted
from toolnexus_sidecar.core.history import HistoryKey, Kind, task_keys
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.records import DeadlineSet, KeyUsed
from toolnexus_sidecar.core.rules import handles, idempotency, tasks
from toolnexus_sidecar.core.rules.commands import Interrupt, NewSession, Resume, open_session
from toolnexus_sidecar.core.rules.flow import decide
from toolnexus_sidecar.core.rules.idempotency import Key
from toolnexus_sidecar.core.rules.tasks import TaskInput
from toolnexus_sidecar.core.state import Handle, Session, TaskId
from toolnexus_sidecar.core.step import Input, Step
from toolnexus_sidecar.core.values import NO_CHOICE, ROOT, Answer, ModelChoice, State, after


class IfBusy(Enum):
    UNSPECIFIED = auto()
    QUEUE = auto()
    REJECT = auto()
    INTERRUPT = auto()


class WakeResult(NamedTuple):
    session_uid: str
    task: TaskId
    queued: bool
    # The events of this call are those after this sequence.
    after_sequence: int
    # Its idempotency key was used before.
    repeat: bool = False


@dataclass(frozen=True, slots=True)
class Wake(Input[WakeResult]):
    handle_id: str
    task: TaskInput
    if_busy: IfBusy = IfBusy.UNSPECIFIED
    key: Key | None = None

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        yield from idempotency.needs(self.key)
        yield HistoryKey(Kind.HANDLE, self.handle_id)
        if (handle := session.handles.get(self.handle_id)) and handle.inline:
            yield HistoryKey(Kind.DEFINITION, handle.inline)

    def rule(self, step: Step) -> WakeResult:
        if used := idempotency.first_use(step, self.key):
            return _as_first_answered(step, used)
        handle = step.session.handle(self.handle_id)
        handles.check_open(handle)
        step.catalog.check(step.session.inline_agent(handle.inline) or step.catalog.agent(handle.agent, or_plain=True))
        return _wake(step, handle, self.task, self.if_busy, self.key, step.session.sequence)


@dataclass(frozen=True, slots=True)
class StartRun(Input[WakeResult]):
    """A client run with a prompt. With no agent's name and no inline definition, it runs the default agent."""

    new_session: NewSession
    agent: str
    task: TaskInput
    if_busy: IfBusy = IfBusy.UNSPECIFIED
    new_handle: bool = False
    timeout_ms: int = 0
    key: Key | None = None

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        return idempotency.needs(self.key)

    def rule(self, step: Step) -> WakeResult:
        if used := idempotency.first_use(step, self.key):
            return _as_first_answered(step, used)
        agent = self.task.inline or step.catalog.agent(self.agent or DEFAULT_AGENT, or_plain=not self.agent)
        step.catalog.check(agent.on_model(self.task.choice.model))
        sequence = step.session.sequence
        handle = None if self.new_handle else _conversation(step.session, agent)
        if handle is None:
            handle = self._spawn_conversation(step, agent)
        elif handle.state is State.SUSPENDED and self.if_busy is IfBusy.UNSPECIFIED:
            message = f"{handle.id} is suspended: answer its Request, or set if_busy to QUEUE or INTERRUPT"
            raise Refusal(Code.BUSY, message, handle_id=handle.id)
        result = _wake(step, handle, self.task, self.if_busy, self.key, sequence)
        _set_timeout(step, result.task, self.timeout_ms)
        return result

    def _spawn_conversation(self, step: Step, agent: Agent) -> Handle:
        """Makes the checks of the wake that follows too, since that may no longer refuse."""
        _check_wake(step, self.task, has_inbox=False)
        if not step.session.uid:
            open_session(step, self.new_session)
        root = step.session.handle(ROOT)
        handles.check_spawn(step, root)
        handles.check_slot(root, may_wait=self.if_busy is not IfBusy.REJECT)
        if not handles.has_free_slot(root):
            _check_queue(step, ROOT, 0)
        return handles.spawn(step, root, agent, client_run=True)


@dataclass(frozen=True, slots=True)
class ContinueRun(Input[WakeResult]):
    """A client run with an Answer. It follows the task that the asking work descends from."""

    answer: Answer
    timeout_ms: int = 0
    key: Key | None = None
    choice: ModelChoice = NO_CHOICE

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        yield from idempotency.needs(self.key)
        request_key = HistoryKey(Kind.REQUEST, self.answer.id)
        if session.missing([request_key]):
            yield request_key
        elif asked := session.find_request(self.answer.id):
            yield from task_keys(*asked.run)

    def rule(self, step: Step) -> WakeResult:
        if used := idempotency.first_use(step, self.key):
            return _as_first_answered(step, used)
        self._check_choice_is_kept(step.session)
        asked = decide(step, Resume(self.answer))
        if self.key:
            step.emit(KeyUsed(*asked.run, *self.key, asked.answered_after))
        _set_timeout(step, asked.run, self.timeout_ms)
        return WakeResult(step.session.uid, asked.run, False, asked.answered_after)

    def _check_choice_is_kept(self, session: Session) -> None:
        """A run keeps the model and settings that it began with, so an Answer may only repeat them."""
        if (asked := session.find_request(self.answer.id)) is None:
            return
        task = session.task(*asked.run)
        choice = self.choice
        if choice.model and PLAIN_ASSISTANT.on_model(choice.model).model_name != task.model_name:
            raise Refusal(Code.CONFLICT, f"model is not the pending run's, {quoted(task.model_name)}", field="model")
        if choice.settings.over(task.settings) != task.settings:
            raise Refusal(Code.CONFLICT, "settings are not those of the pending run", field="settings")


def _as_first_answered(step: Step, used: KeyUsed) -> WakeResult:
    return WakeResult(step.session.uid, TaskId(used.handle, used.task), used.queued, used.after_sequence, repeat=True)


def _conversation(session: Session, agent: Agent) -> Handle | None:
    """The root's oldest open child of this agent."""
    children = (session.handles[child_id] for child_id in (session.handles[ROOT].open_children if session.uid else ()))
    return next((child for child in children if child.agent == agent.name and child.accepts_work), None)


def _check_wake(step: Step, given: TaskInput, *, has_inbox: bool) -> None:
    if not given.prompt and not has_inbox:
        raise invalid("prompt", "is empty, and so is the inbox")
    if step.overload:
        raise Refusal(Code.OVERLOADED, step.overload)


def _check_queue(step: Step, handle_id: str, queued: int) -> None:
    if queued >= step.caps.queued_tasks:
        message = f"{handle_id} has {queued} queued tasks, which is limits.queued_tasks"
        raise Refusal(Code.INBOX_FULL, message, handle_id=handle_id)


def _wake(step: Step, handle: Handle, given: TaskInput, if_busy: IfBusy, key: Key | None, sequence: int) -> WakeResult:
    interrupts = if_busy is IfBusy.INTERRUPT
    restores_inbox = interrupts and handle.current is not None and bool(handle.current.drained)
    _check_wake(step, given, has_inbox=bool(handle.inbox) or restores_inbox)
    if if_busy is IfBusy.REJECT and handle.tasks:
        raise Refusal(Code.BUSY, f"{handle.id} has a task already", handle_id=handle.id)
    handles.check_slot(step.session.handles[handle.parent_id], may_wait=if_busy is not IfBusy.REJECT)
    if interrupts and handle.delegation:
        message = f"{handle.id} serves a task call, and an interrupt would close it"
        raise Refusal(Code.BUSY, message, handle_id=handle.id)
    if interrupts:
        Interrupt(handle.id, everything=True).rule(step)
    elif tasks.must_wait(step, handle):
        _check_queue(step, handle.id, len(handle.queue))
    task = tasks.accept(step, handle, given)
    queued = task.phase is Phase.QUEUED
    if key:
        step.emit(KeyUsed(*task.id, *key, sequence, queued))
    return WakeResult(step.session.uid, task.id, queued, sequence)


def _set_timeout(step: Step, task_id: TaskId, timeout_ms: int) -> None:
    task = step.session.task(*task_id)
    # A run whose task is suspended answers now, and its timeout has nothing left to bound.
    if timeout_ms and not task.result and not task.blocked:
        deadline = after(step.now, timeout_ms)
        if task.deadline is None or deadline < task.deadline:
            step.emit(DeadlineSet(*task_id, deadline))

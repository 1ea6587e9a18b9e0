"""The host's verbs. Each makes all its checks before it emits anything, so that a refusal changes nothing."""

from enum import Enum, auto
from typing import NamedTuple

from toolnexus_sidecar.core import budgets, calls, handles, tasks, texts, views
from toolnexus_sidecar.core.definitions import DEFAULT_AGENT, Agent
from toolnexus_sidecar.core.endings import close_now, drop_queue, end_task
from toolnexus_sidecar.core.errors import Code, Refusal, invalid, quoted
from toolnexus_sidecar.core.flow import decide
from toolnexus_sidecar.core.records import BudgetSet, CloseRequested, DeadlineSet, KeyUsed, Posted, SessionOpened
from toolnexus_sidecar.core.state import Asked, Handle, Phase
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.tasks import Order
from toolnexus_sidecar.core.values import (
    NO_BUDGET,
    NO_CHOICE,
    ROOT,
    TIMER_CHANNEL,
    Answer,
    Budget,
    HandleView,
    InboxItem,
    ModelChoice,
    State,
    after,
)


class IfBusy(Enum):
    UNSPECIFIED = auto()
    QUEUE = auto()
    REJECT = auto()
    INTERRUPT = auto()


class Key(NamedTuple):
    """An idempotency key, and a digest of the call that carries it."""

    key: str
    fingerprint: bytes


class Opening(NamedTuple):
    """What the session gets where this call creates it."""

    uid: str
    labels: dict[str, str]
    anonymous: bool = False
    budget: Budget = NO_BUDGET


class Woken(NamedTuple):
    session_uid: str
    handle_id: str
    task: int
    queued: bool
    # Where the events of this call begin.
    after_sequence: int
    # Its idempotency key was used before.
    repeat: bool = False


def create_session(step: Step, opening: Opening, key: Key | None = None) -> None:
    if _repeat(step, key):
        return
    if step.session.uid:
        raise Refusal(Code.CONFLICT, f"the session {quoted(step.session.id)} exists already", field="session_id")
    _open(step, opening)
    if key:
        step.emit(KeyUsed(ROOT, 0, *key))


def spawn(
    step: Step, opening: Opening, parent_id: str, agent_name: str, budget: Budget = NO_BUDGET, key: Key | None = None
) -> HandleView:
    if used := _repeat(step, key):
        assert used.view is not None
        return used.view
    agent = step.catalog.agent(agent_name)
    step.catalog.check(agent)
    if not step.session.uid and parent_id in ("", ROOT):
        _open(step, opening)
    parent = step.session.handle(parent_id)
    handles.check_spawn(step, parent)
    view = views.handle_view(step.session, handles.spawn(step, parent, agent, budget))
    if key:
        step.emit(KeyUsed(view.id, 0, *key, view=view))
    return view


def post(step: Step, handle_id: str, item: InboxItem, key: Key | None = None) -> None:
    if _repeat(step, key):
        return
    handle = step.session.handle(handle_id)
    handles.check_open(handle)
    coalesces = item.channel == TIMER_CHANNEL and handle.inbox.ticks
    # What the current task drained may come back past the cap, but not again and again without bound.
    held, cap = len(handle.inbox) + (len(handle.current.drained) if handle.current else 0), step.caps.inbox_cap
    if not coalesces and (len(handle.inbox) >= cap or held >= 2 * cap):
        raise Refusal(Code.INBOX_FULL, f"inbox full: {handle.id} holds {held} items", handle_id=handle.id)
    step.emit(Posted(handle.id, 0, item))
    if key:
        step.emit(KeyUsed(handle.id, 0, *key))


def wake(
    step: Step, handle_id: str, order: Order, if_busy: IfBusy = IfBusy.UNSPECIFIED, key: Key | None = None
) -> Woken:
    if used := _repeat(step, key):
        return _as_first_woken(step, used)
    handle = step.session.handle(handle_id)
    handles.check_open(handle)
    step.catalog.check(handle.inline or step.catalog.agent(handle.agent, or_plain=True))
    return _wake(step, handle, order, if_busy, key, step.session.sequence)


def run(
    step: Step,
    opening: Opening,
    agent_name: str,
    order: Order,
    if_busy: IfBusy = IfBusy.UNSPECIFIED,
    new_handle: bool = False,
    timeout_ms: int = 0,
    key: Key | None = None,
) -> Woken:
    """A client run with a prompt. With no name and no inline definition, it runs the default agent."""
    if used := _repeat(step, key):
        return _as_first_woken(step, used)
    agent = order.inline or step.catalog.agent(agent_name or DEFAULT_AGENT, or_plain=not agent_name)
    step.catalog.check(agent.on_model(order.choice.model))
    sequence = step.session.sequence
    handle = None if new_handle else _conversation(step, agent)
    if handle is None:
        handle = _spawn_conversation(step, opening, agent, order, if_busy)
    elif handle.state is State.SUSPENDED and if_busy is IfBusy.UNSPECIFIED:
        message = f"{handle.id} is suspended: answer its Request, or set if_busy to QUEUE or INTERRUPT"
        raise Refusal(Code.BUSY, message, handle_id=handle.id)
    return _with_timeout(step, _wake(step, handle, order, if_busy, key, sequence), timeout_ms)


def continue_run(
    step: Step, answer: Answer, timeout_ms: int = 0, key: Key | None = None, choice: ModelChoice = NO_CHOICE
) -> Woken:
    """A client run with an Answer. It follows the task that the asking work descends from."""
    if used := _repeat(step, key):
        return _as_first_woken(step, used)
    _check_choice_is_kept(step, answer, choice)
    asked = decide(step, lambda step: resume(step, answer))
    *_, task = asked.call.task.lineage()
    if key:
        step.emit(KeyUsed(task.handle.id, task.number, *key, asked.answered_after))
    woken = Woken(step.session.uid, task.handle.id, task.number, False, asked.answered_after)
    return _with_timeout(step, woken, timeout_ms)


def _check_choice_is_kept(step: Step, answer: Answer, choice: ModelChoice) -> None:
    """A run keeps the model and settings that it began with, so an Answer may only repeat them."""
    if (asked := step.session.requests.get(answer.id)) is None:
        return
    *_, task = asked.call.task.lineage()
    if choice.model and task.agent.on_model(choice.model).model_name != task.model_name:
        raise Refusal(Code.CONFLICT, f"model is not the pending run's, {quoted(task.model_name)}", field="model")
    if choice.settings.over(task.settings) != task.settings:
        raise Refusal(Code.CONFLICT, "settings are not those of the pending run", field="settings")


def resume(step: Step, answer: Answer) -> Asked:
    step.session.require()
    asked, name = step.session.requests.get(answer.id), quoted(answer.id)
    if asked is None:
        raise Refusal(Code.NOT_FOUND, f"no Request {name} in this session", field="answer.id")
    where = {"handle_id": asked.request.handle_id, "task": str(asked.call.task.number)}
    if asked.answer is None:
        handles.check_open(asked.call.task.handle)
        calls.answer(step, asked, answer)
    elif asked.lapsed:
        raise Refusal(Code.CLOSED, f"the Request {name} is closed: {asked.answer.reason}", **where)
    elif asked.answer != answer:
        raise Refusal(Code.CONFLICT, f"the Request {name} was already given a different Answer", **where)
    return asked


def interrupt(step: Step, handle_id: str, task_number: int = 0, everything: bool = False) -> None:
    handle = step.session.handle(handle_id)
    task = handle.task(task_number) if task_number else handle.current or next(iter(handle.queue), None)
    if task:
        end_task(step, task, texts.INTERRUPTED)
    if everything:
        drop_queue(step, handle, texts.INTERRUPTED)


def interrupt_by_key(step: Step, key: str, everything: bool = False) -> None:
    step.session.require()
    used = step.session.keys.get(key)
    if used is None or not used.task:
        raise Refusal(Code.NOT_FOUND, f"no Run or Wake had the key {quoted(key)}", field="idempotency_key")
    interrupt(step, used.handle, used.task, everything)


def close(step: Step, handle_id: str, force: bool = False) -> None:
    handle = step.session.handle(handle_id)
    if force or not handle.running_within:
        close_now(step, handle)
    elif handle.accepts_work:
        step.emit(CloseRequested(handle.id, 0, after(step.now, step.caps.close_grace_ms)))
        for member in handle.open_subtree():
            if member.current and member.state is State.SUSPENDED:
                end_task(step, member.current, texts.CLOSED)
            drop_queue(step, member, texts.CLOSED)
            step.revisit(member)


def _open(step: Step, opening: Opening) -> None:
    budget = opening.budget
    step.emit(SessionOpened(ROOT, 0, step.session.id, opening.uid, opening.labels, budget, opening.anonymous))
    step.emit(BudgetSet(ROOT, 0, budget, budgets.carve(budget, ())))


def _repeat(step: Step, key: Key | None) -> KeyUsed | None:
    used = step.session.keys.get(key.key) if key else None
    if key and used and used.fingerprint != key.fingerprint:
        message = f"the idempotency_key {quoted(key.key)} was used before with other content"
        raise Refusal(Code.CONFLICT, message, field="idempotency_key")
    return used


def _as_first_woken(step: Step, used: KeyUsed) -> Woken:
    return Woken(step.session.uid, used.handle, used.task, used.queued, used.after_sequence, repeat=True)


def _conversation(step: Step, agent: Agent) -> Handle | None:
    children = step.session.handle(ROOT).open_children.values() if step.session.uid else ()
    return next((child for child in children if child.agent == agent.name and child.accepts_work), None)


def _spawn_conversation(step: Step, opening: Opening, agent: Agent, order: Order, if_busy: IfBusy) -> Handle:
    """Makes the checks of the wake that follows too, since that may no longer refuse."""
    _check_wake(step, order, has_inbox=False)
    if not step.session.uid:
        _open(step, opening)
    root = step.session.handle(ROOT)
    handles.check_spawn(step, root)
    handles.check_slot(root, may_wait=if_busy is not IfBusy.REJECT)
    if not handles.has_free_slot(root):
        _check_queue(step, ROOT, 0)
    return handles.spawn(step, root, agent, client_run=True)


def _check_wake(step: Step, order: Order, *, has_inbox: bool) -> None:
    if not order.prompt and not has_inbox:
        raise invalid("prompt", "is empty, and so is the inbox")
    if step.saturated:
        raise Refusal(Code.OVERLOADED, "the sidecar runs as many tasks as limits.running_tasks allows")


def _check_queue(step: Step, handle_id: str, queued: int) -> None:
    if queued >= step.caps.queued_tasks:
        message = f"{handle_id} has {queued} queued tasks, which is limits.queued_tasks"
        raise Refusal(Code.INBOX_FULL, message, handle_id=handle_id)


def _wake(step: Step, handle: Handle, order: Order, if_busy: IfBusy, key: Key | None, sequence: int) -> Woken:
    assert handle.parent is not None
    interrupts = if_busy is IfBusy.INTERRUPT
    restored = interrupts and handle.current is not None and bool(handle.current.drained)
    _check_wake(step, order, has_inbox=bool(handle.inbox) or restored)
    if if_busy is IfBusy.REJECT and (handle.current or handle.queue):
        raise Refusal(Code.BUSY, f"{handle.id} has a task already", handle_id=handle.id)
    handles.check_slot(handle.parent, may_wait=if_busy is not IfBusy.REJECT)
    if interrupts and handle.serves:
        message = f"{handle.id} serves a task call, and an interrupt would close it"
        raise Refusal(Code.BUSY, message, handle_id=handle.id)
    if interrupts:
        interrupt(step, handle.id, everything=True)
    elif tasks.must_wait(handle):
        _check_queue(step, handle.id, len(handle.queue))
    task = tasks.accept(step, handle, order)
    queued = task.phase is Phase.QUEUED
    if key:
        step.emit(KeyUsed(handle.id, task.number, *key, sequence, queued))
    return Woken(step.session.uid, handle.id, task.number, queued, sequence)


def _with_timeout(step: Step, woken: Woken, timeout_ms: int) -> Woken:
    task = step.session.handles[woken.handle_id].task(woken.task)
    # A run whose task is suspended answers now, and its timeout has nothing left to bound.
    if timeout_ms and not task.result and not task.blocked:
        deadline = after(step.now, timeout_ms)
        if task.deadline is None or deadline < task.deadline:
            step.emit(DeadlineSet(woken.handle_id, woken.task, deadline))
    return woken

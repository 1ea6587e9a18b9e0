"""How a task begins: it is accepted, and then starts at once or waits for its handle, a slot or a source of tools."""

from dataclasses import dataclass
from typing import NamedTuple

from toolnexus_sidecar.core import budgets, texts
from toolnexus_sidecar.core.definitions import Agent, Toolset
from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.records import (
    InputKept,
    SourceAwaited,
    SourceWaitEnded,
    TaskAccepted,
    TaskQueued,
    TaskStarted,
)
from toolnexus_sidecar.core.rules import attachments, handles
from toolnexus_sidecar.core.rules.endings import end_task
from toolnexus_sidecar.core.state import Handle, Task
from toolnexus_sidecar.core.step import Input, Step
from toolnexus_sidecar.core.values import NO_CHOICE, Attachment, Ending, Failure, ModelChoice, State, Status


class TaskInput(NamedTuple):
    """What a handle is woken with."""

    prompt: str
    context: dict[str, str]
    traceparent: str = ""
    client_run: bool = False
    inline: Agent | None = None
    choice: ModelChoice = NO_CHOICE
    attachments: tuple[Attachment, ...] = ()
    # In place of a prompt: it goes on from where the handle's newest task stopped short.
    retry: bool = False


@dataclass(frozen=True, slots=True)
class ReviewSourceWaits(Input[None]):
    """The step's catalog may have news for the tasks that wait for a source of tools."""

    def rule(self, step: Step) -> None:
        for handle_id in list(step.session.awaiting_source):
            handle = step.session.handles[handle_id]
            if (task := handle.first_queued) and not _awaits_source(step, task):
                step.emit(SourceWaitEnded(*task.id))
                step.revisit(handle.parent_id)


def must_wait(step: Step, handle: Handle) -> bool:
    """Whether a new task of the handle would have to wait for an earlier task, or for a slot."""
    parent = step.session.handles[handle.parent_id]
    return bool(handle.current or handle.queue or parent.slot_queue) or not handles.has_free_slot(parent)


def has_room_in_queue(step: Step, handle: Handle) -> bool:
    return len(handle.queue) < step.caps.queued_tasks or not must_wait(step, handle)


def accept(step: Step, handle: Handle, given: TaskInput) -> Task:
    number = handle.last_accepted + 1
    inline = step.keep(given.inline) if given.inline else ""
    kept = attachments.keep(step, given.attachments) if given.attachments else ()
    origin = (given.context, given.traceparent, given.client_run)
    step.emit(TaskAccepted(handle.id, number, *origin, inline, given.choice, given.retry))
    task = handle.tasks[number]
    if handle.current or handle.queue or _awaits_source(step, task):
        _queue(step, task, given.prompt, kept)
    elif not must_wait(step, handle):
        _start(step, task, given.prompt, kept)
    # A task that could never run has no use for a slot, and `_prepare` settles it now.
    elif _prepare(step, task, given.prompt, kept):
        _queue(step, task, given.prompt, kept)
    return task


def _queue(step: Step, task: Task, prompt: str, attached: tuple[Attachment, ...]) -> None:
    step.emit(TaskQueued(*task.id, prompt, attached))
    step.revisit(step.session.handle_of(task).parent_id)


def give_slot(step: Step, task: Task) -> None:
    """A queued task's turn has come. One that must wait for a source leaves the slot to the next."""
    if _awaits_source(step, task):
        step.emit(SourceAwaited(*task.id))
    else:
        _start(step, task, task.unstarted_prompt_utf8.decode(), task.unstarted_attachments)


def _awaits_source(step: Step, task: Task) -> bool:
    if not step.catalog.awaited:
        return False
    agent = step.session.inline_agent(task.inline) or step.catalog.agents.get(step.session.handle_of(task).agent)
    return agent is not None and step.catalog.awaits_source(agent)


def _start(step: Step, task: Task, prompt: str, attached: tuple[Attachment, ...]) -> None:
    """Starts the task under the definitions of this moment, or settles it where it cannot run."""
    if prepared := _prepare(step, task, prompt, attached):
        agent, toolset = prepared
        handle = step.session.handle_of(task)
        handles.set_state(step, handle, State.RUNNING, task.id.number)
        step.emit(TaskStarted(*task.id, prompt, handle.inbox.lines(), step.keep(agent), step.keep(toolset), attached))
        step.revisit(handle.id)


def _prepare(step: Step, task: Task, prompt: str, attached: tuple[Attachment, ...]) -> tuple[Agent, Toolset] | None:
    """The task's definitions. Where they do not resolve or its budget is spent, it is settled, and there are none."""
    handle = step.session.handle_of(task)
    try:
        agent = step.session.inline_agent(task.inline) or step.catalog.agent(handle.agent, or_plain=True)
        toolset = step.catalog.toolset(agent.on_model(task.choice.model))
    except Refusal as refusal:
        ending = Ending(Status.ERROR, refusal.message, failure=Failure(refusal.code, refusal.message))
    else:
        handles.take_budget(step, handle, agent, client_run=task.client_run)
        if not (limit := budgets.spent(step.session, handle, step.now)):
            return agent, toolset
        ending = texts.exhausted(limit)
    if task.id.number not in handle.queue:
        step.emit(InputKept(*task.id, prompt, attached))
    end_task(step, task, ending)
    return None

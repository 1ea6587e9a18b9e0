"""How a task begins: accepted, then started at once or queued."""

from typing import NamedTuple

from toolnexus_sidecar.core import budgets, handles, texts
from toolnexus_sidecar.core.definitions import Agent, Toolset
from toolnexus_sidecar.core.endings import end_task, fail_task
from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.records import TaskAccepted, TaskQueued, TaskStarted
from toolnexus_sidecar.core.state import Handle, Task
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.values import NO_CHOICE, Failure, ModelChoice, State


class Order(NamedTuple):
    """What a handle is woken with."""

    prompt: str
    context: dict[str, str]
    traceparent: str = ""
    client_run: bool = False
    inline: Agent | None = None
    choice: ModelChoice = NO_CHOICE


def must_wait(handle: Handle) -> bool:
    parent = handle.parent
    assert parent is not None
    return bool(handle.current or handle.queue or parent.line) or not handles.has_free_slot(parent)


def accept(step: Step, handle: Handle, order: Order) -> Task:
    number, inline = len(handle.tasks) + 1, step.keep(order.inline) if order.inline else ""
    step.emit(TaskAccepted(handle.id, number, order.context, order.traceparent, order.client_run, inline, order.choice))
    task = handle.tasks[-1]
    # A task whose budget is spent has no use for a slot.
    if handle.current or handle.queue or (must_wait(handle) and _prepare(step, task)):
        step.emit(TaskQueued(handle.id, number, order.prompt))
        step.revisit(handle.parent)
    elif not task.result:
        start(step, task, order.prompt)
    return task


def start(step: Step, task: Task, prompt: str) -> None:
    """Starts the task under the definitions of this moment, or settles it where it cannot run."""
    handle = task.handle
    if prepared := _prepare(step, task):
        agent, toolset = prepared
        handles.set_state(step, handle, State.RUNNING, task.number)
        step.emit(
            TaskStarted(handle.id, task.number, prompt, handle.inbox.lines(), step.keep(agent), step.keep(toolset))
        )
        step.revisit(handle)


def _prepare(step: Step, task: Task) -> tuple[Agent, Toolset] | None:
    handle = task.handle
    try:
        agent = task.inline or step.catalog.agent(handle.agent, or_plain=True)
        toolset = step.catalog.toolset(agent.on_model(task.choice.model))
    except Refusal as refusal:
        fail_task(step, task, Failure(refusal.code, refusal.message))
        return None
    handles.take_budget(step, handle, agent, client_run=task.client_run)
    if limit := budgets.spent(handle, step.now):
        end_task(step, task, texts.exhausted(limit))
        return None
    return agent, toolset

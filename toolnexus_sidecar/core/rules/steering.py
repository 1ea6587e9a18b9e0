"""Steering: an input for a task that is running or suspended, which its model sees in its next request."""

from toolnexus_sidecar.core.definitions import model_name_or_default
from toolnexus_sidecar.core.errors import Code, Refusal, quoted
from toolnexus_sidecar.core.records import Steered
from toolnexus_sidecar.core.rules import attachments
from toolnexus_sidecar.core.rules.tasks import TaskInput
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.values import ModelChoice


def check_same_choice(task: Task, choice: ModelChoice, whose: str) -> None:
    """A task keeps the model and settings that it began with, so a call that joins it may only repeat them."""
    if choice.model and model_name_or_default(choice.model) != task.model_name:
        raise Refusal(Code.CONFLICT, f"model is not {whose}, {quoted(task.model_name)}", field="model")
    if choice.settings.over(task.settings) != task.settings:
        raise Refusal(Code.CONFLICT, f"settings are not {whose}", field="settings")


def steer(step: Step, task: Task, given: TaskInput) -> None:
    if given.context and given.context != task.context:
        raise Refusal(Code.CONFLICT, "context is not the current task's", field="context")
    if given.inline and given.inline != step.session.agent_of(task):
        raise Refusal(Code.CONFLICT, "definition is not the current task's", field="definition")
    check_same_choice(task, given.choice, "the current task's")
    handle = step.session.handle_of(task)
    if (unseen := len(task.steering)) >= step.caps.inbox_cap:
        message = f"{handle.id} has {unseen} inputs that its model has yet to see, which is limits.inbox_cap"
        raise Refusal(Code.INBOX_FULL, message, handle_id=handle.id)
    step.emit(Steered(*task.id, given.prompt, handle.inbox.lines(), attachments.keep(step, given.attachments)))

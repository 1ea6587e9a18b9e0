"""What the engine's gates say of a task's next model request: it may be sent, it must wait, or it fails."""

from dataclasses import dataclass

from msgspec.structs import replace

from toolnexus_sidecar.core import texts
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.model_requests import ModelRequestId
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.records import (
    CoolDownAwaited,
    FundsAwaited,
    ModelRequested,
    ModelRetried,
)
from toolnexus_sidecar.core.rules import charges, compaction
from toolnexus_sidecar.core.rules.endings import end_task
from toolnexus_sidecar.core.rules.turns import fail_request, stop_reason
from toolnexus_sidecar.core.state import Task, TaskId
from toolnexus_sidecar.core.step import Input, Step
from toolnexus_sidecar.core.values import (
    Failure,
    Reservation,
)

_LOST = Failure(Code.MODEL_UNAVAILABLE, "the request was lost with the sidecar process that sent it")


@dataclass(frozen=True, slots=True)
class BeginModelRequest(Input[None]):
    """The engine has a model for a task that needs a reply, and has no request in flight for that task."""

    task: TaskId
    model: str
    # Set where no model can take the request, so that the task fails.
    failure: Failure | None = None
    # For a session with an account: what the request reserves, or why the account cannot pay for it.
    funds: Reservation | Failure | None = None

    def rule(self, step: Step) -> None:
        if (task := _task_without_request(step, self.task)) is None:
            return
        if self.failure:
            fail_request(step, task, self.failure)
        elif ending := stop_reason(step, task):
            end_task(step, task, ending)
        elif compaction.is_due(step, task, self.model):
            compaction.begin(step, task, self.model)
        elif not isinstance(self.funds, Failure):
            _record_request(step, task, self.model, self.funds)
        elif task.compacting:
            compaction.give_up_for_funds(step, task, texts.account_exhausted(self.funds))
        else:
            end_task(step, task, texts.account_exhausted(self.funds))


@dataclass(frozen=True, slots=True)
class AwaitFunds(Input[None]):
    """As BeginModelRequest, but the request must wait for others of its account."""

    task: TaskId

    def rule(self, step: Step) -> None:
        if (task := _task_without_request(step, self.task)) and not task.awaits_funds_since:
            step.emit(FundsAwaited(*task.id))


@dataclass(frozen=True, slots=True)
class AwaitCoolDown(Input[None]):
    """As BeginModelRequest, but the request must wait for its model to have cooled down. This only says why."""

    task: TaskId
    cause: Failure

    def rule(self, step: Step) -> None:
        task = step.session.unsettled_task(self.task)
        if task and task.needs_reply and task.phase is Phase.READY and not task.put_off_by:
            step.emit(CoolDownAwaited(*task.id, self.cause))


def _task_without_request(step: Step, task_id: TaskId) -> Task | None:
    """The task, if it still needs a reply. A request that it awaits is lost, since the engine does not have it."""
    task = step.session.unsettled_task(task_id)
    if task is None or not task.needs_reply:
        return None
    if task.phase is Phase.AWAITING_MODEL:
        charges.charge_lost(step, ModelRequestId(task.id, task.model_requests).reservation_id)
    return task


def _record_request(step: Step, task: Task, model: str, reservation: Reservation | None) -> None:
    assert bool(reservation) == bool(step.session.account)
    if task.phase is Phase.AWAITING_MODEL:
        step.emit(ModelRetried(*task.id, _LOST, task.attempts, 0, lost=True))
    if reservation:
        reservation = replace(reservation, id=ModelRequestId(task.id, task.model_requests + 1).reservation_id)
    step.emit(ModelRequested(*task.id, model, reservation))

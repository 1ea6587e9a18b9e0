"""How a compaction goes: it begins, plans a Cut, gets the Summary for it, plans again, and ends when none is left."""

from dataclasses import dataclass

from msgspec.structs import replace

from toolnexus_sidecar.core import compaction, model_requests
from toolnexus_sidecar.core.compaction import LEAST_TOKENS, MOST_TRIES, Plan, PlanId
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.framing import Compacting
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.records import Compacted, CompactionMoved
from toolnexus_sidecar.core.rules.endings import fail_task
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.step import Input, Progress, Step
from toolnexus_sidecar.core.values import NO_USAGE, Failure, Usage

_REFUSED = Progress("", NO_USAGE, refused=True)


def is_due(step: Step, task: Task, model: str) -> bool:
    """Whether the task's next request, to this model, must be compacted first. That happens once a turn."""
    if task.compactions or task.phase is not Phase.READY:
        return False
    at_tokens = compaction.threshold(step.session.agent_of(task).compaction, step.catalog.context_tokens.get(model, 0))
    return bool(at_tokens) and model_requests.expected_tokens(step.session, task) > at_tokens


def may_begin(step: Step, task: Task) -> bool:
    return task.compactions < MOST_TRIES and not step.session.agent_of(task).compaction.disabled


def begin(step: Step, task: Task, model: str, overflow: Failure | None = None) -> None:
    """`model` is the one that the request which is too long was for."""
    windows = step.catalog.context_tokens
    writer = model_requests.writer_model(step.session, task)
    _move(step, task, Compacting(overflow, windows.get(model, 0), windows.get(writer, 0)), overflow, begins=True)


def _move(
    step: Step, task: Task, compacting: Compacting | None, failure: Failure | None, *, begins: bool = False
) -> None:
    """`failure` is why the request in flight, if there is one, was of no use."""
    ended = (failure.code if failure else Code.NO_ANSWER) if task.phase is Phase.AWAITING_MODEL else None
    step.emit(CompactionMoved(*task.id, compacting, begins, request_failure=ended))
    step.revisit(task.id.handle)


@dataclass(frozen=True, slots=True)
class CompactionPlanned(Input[None]):
    id: PlanId
    # A Failure where the plan could not be made.
    plan: Plan | Failure

    def rule(self, step: Step) -> None:
        task = step.session.unsettled_task(self.id.task)
        if task is None or not task.needs_plan or model_requests.plan_id(task) != self.id:
            return
        if isinstance(self.plan, Failure):
            give_up(step, task, self.plan)
            return
        compacting, size, omits = self.plan
        step.emit(CompactionMoved(*task.id, compacting if compacting.cut else None, size=size, omits=omits))
        step.revisit(task.id.handle)
        if compacting.overflow and not compacting.cut and not compacting.has_shrunk:
            fail_task(step, task, compacting.overflow, _REFUSED)


def is_usable(task: Task, summary: str) -> bool:
    """One that the output cap has cut short is, too: that is better than a conversation that cannot go on."""
    assert task.compacting is not None and task.compacting.cut is not None
    return bool(summary.strip()) and compaction.shrinks(summary, task.compacting.cut)


def take_summary(step: Step, task: Task, summary: str, usage: Usage) -> None:
    step.emit(Compacted(*task.id, summary, usage))
    step.revisit(task.id.handle)


def discard_summary(step: Step, task: Task) -> None:
    compacting = task.compacting
    assert compacting is not None
    if compacting.has_shrunk or not compacting.overflow:
        _move(step, task, None, None)
    elif may_begin(step, task):
        again = Compacting(compacting.overflow, compacting.context_tokens, compacting.writer_context_tokens)
        _move(step, task, again, None, begins=True)
    else:
        _move(step, task, None, None)
        fail_task(step, task, compacting.overflow, _REFUSED)


def ask_for_less(step: Step, task: Task, overflow: Failure) -> None:
    """The request for a Summary was too long itself. So the window is smaller than was thought, and less can stay."""
    compacting = task.compacting
    assert compacting is not None and compacting.cut is not None
    batch_tokens = compacting.batch_tokens // 2
    if compacting.cut.replaced_tokens < batch_tokens:
        batch_tokens = compacting.cut.replaced_tokens
    if batch_tokens < LEAST_TOKENS:
        give_up(step, task, overflow)
        return
    keep_tokens = min(compacting.keep_tokens, batch_tokens // 2)
    _move(step, task, replace(compacting, cut=None, batch_tokens=batch_tokens, keep_tokens=keep_tokens), overflow)


def give_up(step: Step, task: Task, failure: Failure) -> None:
    """No Summary can be had. A request that no provider has called too long yet may well fit, so it is sent."""
    assert task.compacting is not None
    overflow = task.compacting.overflow
    _move(step, task, None, failure)
    if overflow:
        fail_task(step, task, failure, _REFUSED)

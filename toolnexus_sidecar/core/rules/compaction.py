"""How a compaction goes: it begins, plans a Cut, gets the Summary for it, plans again, and ends when none is left."""

from dataclasses import dataclass

from msgspec.structs import replace

from toolnexus_sidecar.core import compaction, model_requests, summaries
from toolnexus_sidecar.core.compaction import MOST_TRIES, Plan, PlanId
from toolnexus_sidecar.core.cuts import LEAST_TOKENS
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.framing import Compacting
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.records import Compacted, CompactionMoved
from toolnexus_sidecar.core.rules.endings import end_task, fail_task
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.step import Input, Step
from toolnexus_sidecar.core.values import Ending, Failure, Usage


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
    compacting = Compacting(overflow, windows.get(model, 0), windows.get(writer, 0))
    _move(step, task, compacting, Code.CONTEXT_OVERFLOW, begins=True)


def _move(step: Step, task: Task, compacting: Compacting | None, cause: Code, *, begins: bool = False) -> None:
    """`cause` is why the request in flight, if there is one, was of no use."""
    request_failure = cause if task.phase is Phase.AWAITING_MODEL else None
    step.emit(CompactionMoved(*task.id, compacting, begins, request_failure=request_failure))
    step.revisit(task.id.handle)


def _end(step: Step, task: Task, cause: Code) -> None:
    _move(step, task, None, cause)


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
            fail_task(step, task, compacting.overflow, refused=True)


def is_usable(task: Task, summary: str) -> bool:
    assert task.compacting is not None and task.compacting.cut is not None
    return summaries.is_usable(summary, task.compacting.cut)


def take_summary(step: Step, task: Task, summary: str, usage: Usage) -> None:
    step.emit(Compacted(*task.id, summary, usage))
    step.revisit(task.id.handle)


def discard_summary(step: Step, task: Task) -> None:
    compacting = task.compacting
    assert compacting is not None
    if compacting.has_shrunk or not compacting.overflow:
        _end(step, task, Code.NO_ANSWER)
    elif may_begin(step, task):
        again = Compacting(compacting.overflow, compacting.context_tokens, compacting.writer_context_tokens)
        _move(step, task, again, Code.NO_ANSWER, begins=True)
    else:
        _end(step, task, Code.NO_ANSWER)
        fail_task(step, task, compacting.overflow, refused=True)


def ask_for_less(step: Step, task: Task, overflow: Failure) -> None:
    """The request for a Summary was too long itself."""
    assert task.compacting is not None
    if smaller := _with_smaller_batch(task.compacting):
        _move(step, task, smaller, overflow.code)
    else:
        give_up(step, task, overflow, refused=True)


def may_ask_again_if_cut_short(task: Task) -> bool:
    assert task.compacting is not None
    return not task.compacting.was_cut_short and _with_smaller_batch(task.compacting) is not None


def ask_again_with_more_room(step: Step, task: Task) -> None:
    """A Summary was cut short, perhaps because its request had left no room for it in the window."""
    assert task.compacting is not None
    smaller = _with_smaller_batch(replace(task.compacting, was_cut_short=True))
    _move(step, task, smaller, Code.OUTPUT_TRUNCATED)


def _with_smaller_batch(compacting: Compacting) -> Compacting | None:
    """The window is smaller than was thought, so less can stay too. None where a batch would be worth no request."""
    assert compacting.cut is not None
    batch_tokens = min(compacting.batch_tokens // 2, compacting.cut.replaced_tokens)
    if batch_tokens < LEAST_TOKENS:
        return None
    keep_tokens = min(compacting.keep_tokens, batch_tokens // 2)
    return replace(compacting, cut=None, batch_tokens=batch_tokens, keep_tokens=keep_tokens)


def give_up_for_funds(step: Step, task: Task, ending: Ending) -> None:
    """The account cannot pay for a Summary. It may still pay for the turn, whose last count makes for a lower bound."""
    assert task.compacting is not None
    overflow = task.compacting.overflow
    _end(step, task, Code.ACCOUNT_EXHAUSTED)
    if overflow:
        end_task(step, task, ending)


def give_up(step: Step, task: Task, failure: Failure, *, refused: bool = False) -> None:
    """No Summary can be had. A request that no provider has called too long yet may well fit, so it is sent."""
    assert task.compacting is not None
    overflow = task.compacting.overflow
    _end(step, task, failure.code)
    if overflow:
        fail_task(step, task, failure, refused=refused)

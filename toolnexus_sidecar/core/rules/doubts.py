"""Keeps what a model must learn of calls under `require_outcome` when their task ends. See also `outcomes`."""

from msgspec.structs import replace

from toolnexus_sidecar.core import texts
from toolnexus_sidecar.core.definitions import matches_any
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.records import DoubtKept
from toolnexus_sidecar.core.state import Call, Session, Task
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.values import Doubt, Ending, Outcome, Status


def needs_outcome(session: Session, task: Task, call: Call) -> bool:
    """Whether the call's tool has started, and is under `require_outcome`."""
    has_started = call.started and bool(call.dispatched_id)
    return has_started and matches_any(session.agent_of(task).require_outcome, call.made.name)


def keep_if_started(step: Step, task: Task, call: Call) -> None:
    """For a call that is about to be cancelled."""
    if needs_outcome(step.session, task, call):
        doubt = Doubt(call.made.id, call.made.name, call.arguments_json, call.dispatched_id)
        step.emit(DoubtKept(task.id.handle, 0, doubt))


def keep_dropped_result(step: Step, task: Task, call: Call, outcome: Outcome) -> None:
    """For a result that does not fit its task's evidence. The model is told only that the tool had started."""
    if needs_outcome(step.session, task, call):
        news = texts.outcome_news(call.made.name, call.arguments_json, outcome)
        step.emit(DoubtKept(task.id.handle, 0, Doubt(call.made.id, call.made.name, news=news)))


def hand_to_caller(step: Step, task: Task, ending: Ending) -> None:
    """For a delegated task that ends, and whose handle closes with it.

    A caller that got no answer must be told what that work has done, or it would delegate it again. One that got an
    answer only keeps that for its own caller, if it has one.
    """
    assert task.delegation is not None
    caller = step.session.task(*task.delegation.caller)
    has_answered = ending.status is Status.DONE
    if has_answered and not caller.delegation:
        return
    for doubt in [*step.session.handle_of(task).doubts.values(), *_calls_that_took_effect(step.session, task)]:
        step.emit(DoubtKept(caller.id.handle, 0, replace(doubt, told_in=caller.id.number if has_answered else 0)))


def _calls_that_took_effect(session: Session, task: Task) -> list[Doubt]:
    patterns = session.agent_of(task).require_outcome if task.agent else ()
    return [
        Doubt(each.call_id, each.name, news=texts.outcome_news(each.name, each.arguments_json, each.outcome))
        for each in (task.results() if patterns else ())
        if each.code in (None, Code.TOOL_RESULT_TOO_LARGE) and matches_any(patterns, each.name)
    ]

"""`require_outcome`: the model gets no further turn until it can be told whether a call took effect.

The question is a Request of the kind "outcome". An Answer settles it, and so does the late result of the call's host.
"""

from msgspec.structs import replace

from toolnexus_sidecar.core import texts
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.history import handle_keys
from toolnexus_sidecar.core.records import DoubtKept, LateResultTaken, OutcomesTold, RequestAnswered, Stage
from toolnexus_sidecar.core.rules import requests
from toolnexus_sidecar.core.rules.endings import finish_call, within_result_cap
from toolnexus_sidecar.core.state import Call, CallRequest, Handle, Invocation, Session, Task
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.values import OUTCOME, OUTCOME_UNKNOWN, Answer, Outcome, Request

_LEAST_ERROR_BYTES = 512


def is_unknown(invocation: Invocation, outcome: Outcome) -> bool:
    """The error of a repeat says nothing of the attempt that was lost."""
    if outcome.code in (Code.TOOL_TIMEOUT, Code.TOOL_OUTCOME_UNKNOWN):
        return True
    return outcome.code is not None and (outcome.error_kind == OUTCOME_UNKNOWN or invocation.attempt > 1)


def _question(name: str, arguments_json: str, invocation_id: str) -> Request:
    return Request("", OUTCOME, f"Did {name} take effect?", "", texts.outcome_json(name, arguments_json, invocation_id))


def ask_about_call(step: Step, task: Task, call: Call) -> None:
    question = _question(call.made.name, call.arguments_json, call.dispatched_id)
    requests.ask(step, task, call.made.id, Stage.OUTCOME, question, call.dispatched_id)


def ask_or_tell(step: Step, handle: Handle, task: Task) -> None:
    """For a task whose next move is a model request: asks about the handle's Doubts, or tells what has come of them."""
    doubts = list(handle.doubts.values())
    if unknown := [doubt for doubt in doubts if not doubt.news]:
        for doubt in unknown:
            question = _question(doubt.name, doubt.arguments_json, doubt.invocation_id)
            requests.ask(step, task, doubt.call_id, Stage.EARLIER_OUTCOME, question, doubt.invocation_id)
    elif news := [doubt.news for doubt in doubts if doubt.told_in != task.id.number]:
        step.emit(OutcomesTold(*task.id, "\n".join([texts.NEWS_OF_OUTCOMES, *news])))


def outcome_of(call: Call, given: Answer) -> Outcome:
    if given.ok:
        return Outcome(given.message)
    return Outcome(texts.took_no_effect(call.made.name, given.message), Code.TOOL_UNAVAILABLE)


def settle(step: Step, asked: CallRequest, outcome: Outcome) -> None:
    """Goes on from a Request for an outcome that has just been answered."""
    task = step.session.task(*asked.task)
    if outcome.code:
        # An error that was dropped for its size would read as if the tool had run.
        most_bytes = max(step.session.agent_of(task).bounds.result_cap, _LEAST_ERROR_BYTES)
        outcome = replace(outcome, text=texts.shortened(outcome.text, most_bytes))
    else:
        outcome = within_result_cap(step, task, outcome)
    if asked.stage is Stage.OUTCOME:
        finish_call(step, task, task.open_calls[asked.request.call_id], outcome)
    else:
        _keep_news(step, step.session.handle_of(task), asked.request.call_id, outcome)


def _keep_news(step: Step, handle: Handle, call_id: str, outcome: Outcome) -> None:
    doubt = handle.doubts[call_id]
    news = texts.outcome_news(doubt.name, doubt.arguments_json, outcome)
    step.emit(DoubtKept(handle.id, 0, replace(doubt, news=news)))
    step.revisit(handle.id)


def awaiting_handle(session: Session, invocation: Invocation) -> Handle | None:
    """The handle that still needs the outcome of an invocation that has ended: its own, or one that delegated."""
    for key in handle_keys(invocation.task.handle):
        if handle := session.handles.get(key.name):
            doubt = handle.doubts.get(invocation.call_id)
            is_in_doubt = doubt is not None and doubt.invocation_id == invocation.id and not doubt.news
            if is_in_doubt or _open_question(session, handle, invocation):
                return handle
    return None


def _open_question(session: Session, handle: Handle, invocation: Invocation) -> CallRequest | None:
    call = handle.current.open_calls.get(invocation.call_id) if handle.current else None
    asked = session.requests.get(call.request_id) if call else None
    return asked if asked and asked.asks_for_outcome and asked.invocation_id == invocation.id else None


def take_late_result(step: Step, handle: Handle, invocation: Invocation, outcome: Outcome, token_name: str) -> None:
    """`handle` is from `awaiting_handle`."""
    if is_unknown(invocation, outcome):
        return
    step.emit(LateResultTaken(handle.id, 0, invocation.id))
    if asked := _open_question(step.session, handle, invocation):
        reason = "declined" if outcome.code else ""
        answer = Answer(asked.request.id, ok=not reason, reason=reason, actor="host", token_name=token_name)
        step.emit(RequestAnswered(*asked.task, answer))
        settle(step, asked, outcome)
    else:
        _keep_news(step, handle, invocation.call_id, outcome)

"""Keeps the question of a call's outcome when its task ends first. `outcomes` asks it in a later task."""

from msgspec.structs import replace

from toolnexus_sidecar.core.definitions import matches_any
from toolnexus_sidecar.core.records import DoubtKept, Stage
from toolnexus_sidecar.core.state import Call, Handle, Invocation, Session, Task
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.values import Doubt


def needs_outcome(session: Session, task: Task, invocation: Invocation) -> bool:
    return invocation.stage is Stage.TOOL and matches_any(session.agent_of(task).require_outcome, invocation.tool)


def keep_if_outcome_is_open(step: Step, task: Task, call: Call) -> None:
    """For a call that is about to be cancelled."""
    session = step.session
    invocation = session.invocations.get(call.invocation_id)
    asked = session.requests.get(call.request_id)
    if invocation and invocation.attempt and needs_outcome(session, task, invocation):
        invocation_id = invocation.id
    elif asked and asked.stage is Stage.OUTCOME:
        invocation_id = asked.invocation_id
    else:
        return
    step.emit(DoubtKept(task.id.handle, 0, Doubt(invocation_id, call.made.id, call.made.name, call.arguments_json)))


def hand_to_caller(step: Step, handle: Handle) -> None:
    """A handle closes when the task that was delegated to it ends, so whoever delegated must ask in its place."""
    for doubt in handle.doubts.values():
        step.emit(DoubtKept(handle.parent_id, 0, replace(doubt, told_in=0)))

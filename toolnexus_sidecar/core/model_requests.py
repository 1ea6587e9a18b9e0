"""A task's next model request, as far as the live state can say: its size, and all that its prompt is made from."""

from collections.abc import Sequence
from typing import NamedTuple

from toolnexus_sidecar.core import content, prompts, summaries, transcripts
from toolnexus_sidecar.core.compaction import PlanId, WantedPlan
from toolnexus_sidecar.core.framing import Compacting, Framing
from toolnexus_sidecar.core.prompts import Prompt, PromptSource, Walked
from toolnexus_sidecar.core.state import Session, Task, TaskId
from toolnexus_sidecar.core.values import Reservation

# While a request is in flight, memory holds an attachment's data, its Base64, and the body that has that.
_COPIES_OF_AN_ATTACHMENT = 3


class ModelRequestId(NamedTuple):
    """Names one model request, so that a late reply cannot be taken for that of a later one."""

    task: TaskId
    number: int

    @property
    def reservation_id(self) -> str:
        return f"{self.task.handle} {self.task.number} {self.number}"


class ModelRequest(NamedTuple):
    """A request that has been recorded."""

    id: ModelRequestId
    # The name under `models` of the one that it goes to.
    model: str
    source: PromptSource
    # Set where it asks for a Summary, and is no turn.
    compacting: Compacting | None
    reservation: Reservation | None

    def prompt(self, tasks: Sequence[Task], walked: Walked | None = None) -> Prompt:
        """`tasks` are those of the source's transcript."""
        if self.compacting:
            return summaries.summary_prompt(self.source, tasks, self.compacting)
        return prompts.prompt(self.source, tasks, walked)


def latest_request(session: Session, task: Task) -> ModelRequest:
    """For a task that awaits a reply."""
    if task.compacting:
        source = _source_to_compact(session, task)
    else:
        assert task.turn_request is not None
        source = prompt_source(session, task, task.turn_request.model, task.turn_request.framing)
    request_id = ModelRequestId(task.id, task.model_requests)
    reservation = session.reservations.get(request_id.reservation_id) if session.reservations else None
    if reservation:
        source = source._replace(reply_cap=reservation.reply_cap)
    return ModelRequest(request_id, task.last_request.model, source, task.compacting, reservation)


def prompt_source(session: Session, task: Task, model: str, framing: Framing) -> PromptSource:
    numbers = range(framing.first_task, task.id.number + 1)
    transcript = transcripts.transcript(session, session.handle_of(task), numbers)
    return PromptSource(model, session.agent_of(task), session.toolset_of(task), transcript, framing)


def _source_to_compact(session: Session, task: Task) -> PromptSource:
    framing = session.handle_of(task).framing.omitting(task.omissions, task.end)
    return prompt_source(session, task, task.model_name, framing)


def plan_id(task: Task) -> PlanId:
    return PlanId(task.id, task.model_requests, task.compactions)


def wanted_plan(session: Session, task: Task) -> WantedPlan:
    assert task.compacting is not None
    source = _source_to_compact(session, task)
    return WantedPlan(
        plan_id(task), source, task.compacting, _fixed_tokens(session, task), _extra_tokens(session, task)
    )


def writer_model(session: Session, task: Task) -> str:
    """The model that writes the task's Summaries."""
    return session.agent_of(task).compaction.model or task.model_name


def _fixed_tokens(session: Session, task: Task) -> int:
    return content.text_tokens(session.agent_of(task).prompt_bytes + session.toolset_of(task).prompt_bytes)


def _extra_tokens(session: Session, task: Task) -> int:
    unseen = sum(entry.size.tokens for entry in task.steering)
    return unseen + max(_fixed_tokens(session, task), session.handle_of(task).surplus_tokens)


def expected_tokens(session: Session, task: Task) -> int:
    """The greater of our own estimate, and of the provider's last count with an estimate of what came since."""
    return session.handle_of(task).shown_size.tokens + _extra_tokens(session, task)


def bytes_in_flight(session: Session, task: Task) -> int:
    size = session.handle_of(task).shown_size
    if task.compacting or not size.attachment_bytes:
        return size.text_bytes
    return size.text_bytes + _COPIES_OF_AN_ATTACHMENT * min(size.attachment_bytes, content.MOST_ATTACHMENT_BYTES_SENT)

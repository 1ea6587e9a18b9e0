"""A task's turns: the reply or failure of its model request, and the Completion that a final answer must pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core import budgets, texts, views
from toolnexus_sidecar.core.definitions import TASK_TOOL, Bounds
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.history import HistoryKey, task_keys
from toolnexus_sidecar.core.model_requests import ModelRequestId
from toolnexus_sidecar.core.objections import Objection, Workaround
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.records import (
    AnswerRejected,
    AskedAgain,
    BackoffEnded,
    ModelReplied,
    ModelRetried,
    Spent,
    Stage,
)
from toolnexus_sidecar.core.rules import calls, charges, compaction
from toolnexus_sidecar.core.rules.endings import end_task, fail_task, within_result_cap
from toolnexus_sidecar.core.state import Session, Task
from toolnexus_sidecar.core.step import Input, Progress, Step
from toolnexus_sidecar.core.values import (
    NO_USAGE,
    Ending,
    Failure,
    Finish,
    Limit,
    Outcome,
    Reply,
    Request,
    Status,
    Usage,
    utf8_size,
)

_LARGEST_ARGUMENTS = (4 << 20) - (64 << 10)
_UNVERIFIABLE = Failure(Code.EVIDENCE_TOO_LARGE, "as JSON, the evidence does not fit the verifier's 4 MiB message")
_TRUNCATED = replace(
    texts.no_answer(Limit.MAX_TOKENS),
    failure=Failure(Code.OUTPUT_TRUNCATED, "the provider cut the reply at its output cap"),
)
_TIMES_TO_ASK_AGAIN = 2
_NO_ANSWER = replace(
    texts.no_answer(Limit.COMPLETION),
    failure=Failure(Code.NO_ANSWER, "three replies in a row had neither an answer nor a call that could be read"),
)


class Review(NamedTuple):
    """What the schemas say of a reply. The engine finds it out, since a hostile schema can take any time."""

    # By the index of the call.
    argument_problems: Mapping[int, str]
    # The final answer as the host would get it, and why it does not fit the output schema.
    answer: str
    answer_problem: str = ""
    # The text is no answer, but a call that the model should have made.
    is_call_as_text: bool = False


class Retry(NamedTuple):
    """When and where a turn is tried next. The engine works it out, since it depends on the config and on chance."""

    delay_ms: int
    models: tuple[str, ...]
    # As in ModelRetried.
    held_since: int = 0
    rules_out: bool = False


@dataclass(frozen=True, slots=True)
class ModelRequestEnded(Input[None]):
    """A model request is over. Where its task no longer awaits it, all that is recorded is what it cost."""

    request: ModelRequestId
    usage: Usage
    # Set where it was cut off, so that the provider may bill more than has arrived.
    billable: Usage | None = field(default=None, kw_only=True)

    @property
    def charged(self) -> Usage:
        """What its account pays for it."""
        return self.billable or self.usage

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        return task_keys(*self.request.task)

    def rule(self, step: Step) -> None:
        self.charge(step)
        task = step.session.unsettled_task(self.request.task)
        if task and task.phase is Phase.AWAITING_MODEL and task.model_requests == self.request.number:
            self.go_on(step, task)
        else:
            self.count_usage(step)

    def charge(self, step: Step) -> None:
        charges.charge(step, self.request, self.charged)

    def go_on(self, step: Step, task: Task) -> None:
        """What follows for a task that awaits the request. An aborted one is left for the next driver to make again."""
        self.count_usage(step)

    def count_usage(self, step: Step) -> None:
        # A database that has failed over may have forgotten the task, and a failed commit may have counted it.
        task = step.session.find_task(*self.request.task)
        if task and self.request.number in task.uncounted_requests and self.usage != NO_USAGE:
            step.emit(Spent(*task.id, self.usage, self.request.number))


@dataclass(frozen=True, slots=True)
class ModelRequestAborted(ModelRequestEnded):
    """It had been sent, and this process has cut it off."""

    def charge(self, step: Step) -> None:
        if step.session.unsettled_task(self.request.task):
            # The process has stopped driving the session, and may have missed much of the reply.
            charges.charge_lost(step, self.request.reservation_id)
        else:
            ModelRequestEnded.charge(self, step)


@dataclass(frozen=True, slots=True)
class ReplyArrived(ModelRequestEnded):
    reply: Reply
    review: Review

    def go_on(self, step: Step, task: Task) -> None:
        if task.compacting is None:
            self._take_turn(step, task)
        elif self.reply.finish is Finish.TRUNCATED and compaction.may_ask_again_if_cut_short(task):
            self.count_usage(step)
            compaction.ask_again_with_more_room(step, task)
        elif not self.reply.calls and compaction.is_usable(task, self.reply.text):
            compaction.take_summary(step, task, self.reply.text, self.usage)
        else:
            self.count_usage(step)
            compaction.discard_summary(step, task)

    def _take_turn(self, step: Step, task: Task) -> None:
        reply = self.reply
        if reply.finish is Finish.TRUNCATED:
            # Its calls may be cut anywhere, so none of them runs or is replayed.
            step.emit(ModelReplied(*task.id, replace(reply, calls=(), replay=b"")))
            end_task(step, task, _TRUNCATED)
            return
        if reply.calls:
            made = tuple(replace(call, id=step.new_id("call", index)) for index, call in enumerate(reply.calls))
            reply = replace(reply, calls=made)
        step.emit(ModelReplied(*task.id, reply))
        step.revisit(task.id.handle)
        if reply.calls:
            calls.admit(step, task, self.review.argument_problems)
        elif reply.finish is not Finish.PAUSED and not task.steering:
            _judge_answer(step, task, reply, self.review)


@dataclass(frozen=True, slots=True)
class ModelRequestFailed(ModelRequestEnded):
    failure: Failure
    partial_text: str = ""
    # None where the task fails.
    retry: Retry | None = None

    def go_on(self, step: Step, task: Task) -> None:
        retry = self.retry
        self.count_usage(step)
        if retry is None or step.now + retry.delay_ms >= budgets.task_deadline(step.session, task, step.now):
            fail_request(step, task, self.failure, Progress(self.partial_text, self.usage))
            return
        retried = ModelRetried(*task.id, self.failure, task.attempts, retry.delay_ms, next_models=retry.models)
        step.emit(replace(retried, held_since=retry.held_since, rules_out=retry.rules_out))


@dataclass(frozen=True, slots=True)
class SealsRefused(ModelRequestEnded):
    """The provider will not take the sealed reasoning of earlier replies. The turn is tried once more without it."""

    failure: Failure
    partial_text: str
    models: tuple[str, ...]

    def go_on(self, step: Step, task: Task) -> None:
        self.count_usage(step)
        if task.compacting or not step.session.handle_of(task).has_seals:
            fail_request(step, task, self.failure, Progress(self.partial_text, self.usage), refused=True)
            return
        step.emit(ModelRetried(*task.id, self.failure, task.attempts, 0, next_models=self.models, drops_seals=True))


@dataclass(frozen=True, slots=True)
class RequestRefused(ModelRequestEnded):
    """The provider will not take the request for what is in it, and no other model is left to try."""

    failure: Failure
    partial_text: str
    objection: Objection
    workaround: Workaround

    def go_on(self, step: Step, task: Task) -> None:
        too_long = self.objection is Objection.TOO_LONG
        omission, stand_in = self.workaround
        if stand_in and not too_long and compaction.is_usable(task, stand_in):
            compaction.take_summary(step, task, stand_in, self.usage)
            return
        self.count_usage(step)
        model = task.last_request.model
        if too_long and task.compacting:
            compaction.ask_for_less(step, task, self.failure)
        elif too_long and compaction.may_begin(step, task):
            if self.usage.completion_tokens:
                # The reply filled the window. This event tells watchers to drop what they have got of it.
                step.emit(ModelRetried(*task.id, self.failure, task.attempts, 0))
            compaction.begin(step, task, model, self.failure)
        elif omission:
            step.emit(ModelRetried(*task.id, self.failure, task.attempts, 0, next_models=(model,), omits=omission))
        else:
            fail_request(step, task, self.failure, Progress(self.partial_text, self.usage), refused=True)


def fail_request(
    step: Step, task: Task, failure: Failure, progress: Progress | None = None, *, refused: bool = False
) -> None:
    if task.compacting:
        compaction.give_up(step, task, failure, refused=refused)
    else:
        fail_task(step, task, failure, progress, refused=refused)


def stop_reason(step: Step, task: Task) -> Ending | None:
    """Why the task may not make another model request."""
    handle = step.session.handle_of(task)
    if handle.closing and _lost_delegation(task):
        # The close took part of its work away, so whatever it answered now would be no answer.
        return texts.CLOSED
    if task.ceiling_hit:
        return texts.exhausted(Limit.MAX_TOOL_CALLS)
    if task.turns >= (handle.budget.max_turns or 0):
        return texts.no_answer(Limit.MAX_TURNS)
    limit = budgets.spent(step.session, handle, step.now)
    return texts.exhausted(limit) if limit else None


def _lost_delegation(task: Task) -> bool:
    entry = task.last_reply
    return entry is not None and any(result.name == TASK_TOOL and result.code for result in entry.results.values())


def end_backoff(step: Step, task: Task) -> None:
    step.emit(BackoffEnded(*task.id))
    step.revisit(task.id.handle)


def _judge_answer(step: Step, task: Task, reply: Reply, review: Review) -> None:
    """A reply without calls is the task's answer, unless something is wrong with it."""
    if reply.finish is Finish.UNREADABLE:
        _ask_again(step, task, texts.AFTER_UNREADABLE_CALL)
    elif review.is_call_as_text:
        _ask_again(step, task, texts.AFTER_CALL_AS_TEXT)
    elif not reply.text.strip():
        _ask_again(step, task, texts.AFTER_EMPTY_REPLY)
    elif review.answer_problem:
        _reject(step, task, review.answer_problem)
    elif not step.session.toolset_of(task).verifier:
        end_task(step, task, Ending(Status.DONE, review.answer))
    elif _fits_a_message(step, task, review.answer):
        calls.invoke(step, task, Stage.VERIFIER, text=review.answer)
    else:
        fail_task(step, task, _UNVERIFIABLE)


def _ask_again(step: Step, task: Task, text: str) -> None:
    if task.times_asked_again >= _TIMES_TO_ASK_AGAIN:
        end_task(step, task, _NO_ANSWER)
    else:
        step.emit(AskedAgain(*task.id, text))


def _fits_a_message(step: Step, task: Task, answer: str) -> bool:
    """Within the default Bounds, a host need not raise its receive limit, and JSON may spell a byte with six."""
    bounds = step.session.agent_of(task).bounds
    default = Bounds()
    raised = bounds.evidence_cap > default.evidence_cap or bounds.response_cap > default.response_cap
    return raised or utf8_size(views.verifier_arguments(task, answer)) <= _LARGEST_ARGUMENTS


def verified(step: Step, task: Task, answer: str, result: Outcome | Request) -> None:
    """Goes on from the end of the verifier's invocation."""
    if task.steering:
        # The answer was given before the model had seen all of its input, so the verdict no longer matters.
        step.revisit(task.id.handle)
    elif isinstance(result, Request):
        _reject(step, task, f"the verifier suspended instead of deciding: {result.prompt}")
    elif (outcome := within_result_cap(step, task, result)).code:
        _reject(step, task, outcome.text or "the verifier gave no reason")
    else:
        end_task(step, task, Ending(Status.DONE, answer))


def _reject(step: Step, task: Task, reason: str) -> None:
    if task.rejections + 1 >= step.session.agent_of(task).completion.attempts:
        end_task(step, task, texts.no_answer(Limit.COMPLETION))
    else:
        step.emit(AnswerRejected(*task.id, reason))
        step.revisit(task.id.handle)

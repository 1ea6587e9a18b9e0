"""A task's turns: the model request, its reply or failure, and the Completion that a final answer must pass."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core import budgets, calls, texts, views
from toolnexus_sidecar.core.definitions import TASK_TOOL, Bounds
from toolnexus_sidecar.core.endings import end_task, fail_task, within_result_cap
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.records import (
    AnswerRejected,
    AskedAgain,
    BackoffEnded,
    ModelReplied,
    ModelRequested,
    ModelRetried,
    Spent,
    Stage,
)
from toolnexus_sidecar.core.state import Invocation, Phase, Replied, Task
from toolnexus_sidecar.core.step import Progress, Step
from toolnexus_sidecar.core.values import (
    END_OF_TIME,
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

_LOST = Failure(Code.MODEL_UNAVAILABLE, "the request was lost with the sidecar process that sent it")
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


class RequestId(NamedTuple):
    """Names one model request, so that a late reply cannot be taken for that of a later one."""

    handle: str
    task: int
    number: int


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


def stop_reason(step: Step, task: Task) -> Ending | None:
    """Why the task may not make another model request."""
    if task.handle.closing and _lost_delegation(task):
        # The close took part of its work away, so whatever it answered now would be no answer.
        return texts.CLOSED
    if task.ceiling_hit:
        return texts.exhausted(Limit.MAX_TOOL_CALLS)
    if task.turns >= (task.handle.budget.max_turns or 0):
        return texts.no_answer(Limit.MAX_TURNS)
    limit = budgets.spent(task.handle, step.now)
    return texts.exhausted(limit) if limit else None


def _lost_delegation(task: Task) -> bool:
    latest = task.calls[len(task.calls) - len(task.last_reply.calls) :] if task.last_reply else []
    return any(call.made.name == TASK_TOOL and call.record and call.record.outcome.code for call in latest)


def deadline(task: Task, now: int) -> int:
    """When a run's timeout or a wall budget stops the task, if it runs from now on."""
    timeouts = [ancestor.deadline or END_OF_TIME for ancestor in task.lineage()]
    return min(budgets.wall_deadline(task.handle, now), *timeouts)


def begin_request(step: Step, task: Task, model: str) -> RequestId | None:
    """The engine is about to send a request for a task that `needs_reply`, and has none in flight for it."""
    handle_id = task.handle.id
    if ending := stop_reason(step, task):
        end_task(step, task, ending)
        return None
    if task.phase is Phase.ASKING:
        step.emit(ModelRetried(handle_id, task.number, _LOST, task.attempts, 0, lost=True))
    step.emit(ModelRequested(handle_id, task.number, model))
    return RequestId(handle_id, task.number, task.requests)


def awaiting(step: Step, request: RequestId) -> Task | None:
    task = step.session.handles[request.handle].tasks[request.task - 1]
    return task if task.phase is Phase.ASKING and task.requests == request.number else None


def replied(step: Step, request: RequestId, reply: Reply, review: Review) -> None:
    if not (task := awaiting(step, request)):
        return
    if reply.finish is Finish.TRUNCATED:
        # Its calls may be cut anywhere, so none of them runs or is replayed.
        step.emit(ModelReplied(request.handle, task.number, replace(reply, calls=(), replay=b"")))
        end_task(step, task, _TRUNCATED)
        return
    if reply.calls:
        made = tuple(replace(call, id=step.new_id("call", index)) for index, call in enumerate(reply.calls))
        reply = replace(reply, calls=made)
    step.emit(ModelReplied(request.handle, task.number, reply))
    step.revisit(task.handle)
    if reply.calls:
        calls.admit(step, task, list(task.open_calls.values()), review.argument_problems)
    elif reply.finish is Finish.PAUSED:
        return
    elif reply.finish is Finish.UNREADABLE:
        _ask_again(step, task, texts.AFTER_UNREADABLE_CALL)
    elif review.is_call_as_text:
        _ask_again(step, task, texts.AFTER_CALL_AS_TEXT)
    elif not reply.text.strip():
        _ask_again(step, task, texts.AFTER_EMPTY_REPLY)
    elif review.answer_problem:
        _reject(step, task, review.answer_problem)
    elif task.toolset.verifier and not _fits_a_message(task, review.answer):
        fail_task(step, task, _UNVERIFIABLE)
    elif task.toolset.verifier:
        calls.invoke(step, task, Stage.VERIFIER, task.toolset.verifier, None, review.answer)
    else:
        end_task(step, task, Ending(Status.DONE, review.answer))


def _ask_again(step: Step, task: Task, text: str) -> None:
    if task.times_asked_again >= _TIMES_TO_ASK_AGAIN:
        end_task(step, task, _NO_ANSWER)
    else:
        step.emit(AskedAgain(task.handle.id, task.number, text))


def _fits_a_message(task: Task, answer: str) -> bool:
    """Within the default Bounds, a host need not raise its receive limit, and JSON may spell a byte with six."""
    bounds, default = task.agent.bounds, Bounds()
    raised = bounds.evidence_cap > default.evidence_cap or bounds.response_cap > default.response_cap
    return raised or utf8_size(views.verifier_arguments(task, answer)) <= _LARGEST_ARGUMENTS


def failed(step: Step, request: RequestId, failure: Failure, progress: Progress, retry: Retry | None) -> None:
    if not (task := awaiting(step, request)):
        return
    if retry is None or step.now + retry.delay_ms >= deadline(task, step.now):
        fail_task(step, task, failure, progress)
        return
    count_late_usage(step, request, progress.usage)
    retried = ModelRetried(request.handle, task.number, failure, task.attempts, retry.delay_ms)
    step.emit(replace(retried, next_models=retry.models, held_since=retry.held_since, rules_out=retry.rules_out))


def seals_refused(
    step: Step, request: RequestId, failure: Failure, progress: Progress, models: tuple[str, ...]
) -> None:
    """The provider will not take the sealed reasoning of earlier replies. The turn is tried once more without it."""
    if not (task := awaiting(step, request)):
        return
    entries = task.handle.transcript[task.handle.seals_valid_from :]
    if not any(isinstance(entry, Replied) and entry.reply.replay for entry in entries):
        fail_task(step, task, failure, progress)
        return
    count_late_usage(step, request, progress.usage)
    step.emit(ModelRetried(request.handle, task.number, failure, task.attempts, 0, False, models, drops_seals=True))


def count_late_usage(step: Step, request: RequestId, usage: Usage) -> None:
    """Counts what a request cost that ended without a reply, unless a commit that seemed to fail has done so."""
    handle = step.session.handles.get(request.handle)
    # A database that has failed over may have forgotten the request.
    task = handle.tasks[request.task - 1] if handle and request.task <= len(handle.tasks) else None
    if task and request.number <= task.requests and usage != NO_USAGE and not task.counted(request.number):
        step.emit(Spent(request.handle, request.task, usage, request.number))


def end_backoff(step: Step, task: Task) -> None:
    step.emit(BackoffEnded(task.handle.id, task.number))
    step.revisit(task.handle)


def verified(step: Step, invocation: Invocation, result: Outcome | Request) -> None:
    task = invocation.task
    if isinstance(result, Request):
        _reject(step, task, f"the verifier suspended instead of deciding: {result.prompt}")
    elif (outcome := within_result_cap(task, result)).code:
        _reject(step, task, outcome.text or "the verifier gave no reason")
    else:
        end_task(step, task, Ending(Status.DONE, invocation.text))


def _reject(step: Step, task: Task, reason: str) -> None:
    if task.rejections + 1 >= task.agent.completion.attempts:
        end_task(step, task, texts.no_answer(Limit.COMPLETION))
    else:
        step.emit(AnswerRejected(task.handle.id, task.number, reason))
        step.revisit(task.handle)

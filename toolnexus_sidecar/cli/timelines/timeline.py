"""Builds the steps of one task, and of the work that it delegated, from its session's events.

No event marks the start of a model request. A reply says how long it took. A request that failed, or that made a
summary, is taken to have begun as soon as its task had nothing else to wait for.
"""

import copy
import json

from toolnexus_sidecar.cli import outcomes
from toolnexus_sidecar.cli.timelines.calls import Call
from toolnexus_sidecar.cli.timelines.steps import LEAST_WAIT_MS, Kind, Step, shortened, usage_beyond, usage_of
from toolnexus_sidecar.schemas.json_text import object_of
from toolnexus_sidecar.v1 import failure_pb2, handle_pb2, suspension_pb2, vocabulary_pb2, watch_pb2

_DELEGATING_TOOL = "task"
_REQUEST_FAILURES = (
    failure_pb2.ERROR_CODE_MODEL_UNAVAILABLE,
    failure_pb2.ERROR_CODE_MODEL_REJECTED,
    failure_pb2.ERROR_CODE_CONTEXT_OVERFLOW,
    failure_pb2.ERROR_CODE_RESPONSE_TOO_LARGE,
)


class Timeline:
    """Give it every event of the session from the task's first on. It keeps none of them."""

    def __init__(self, handle_id: str, task: int, start: int) -> None:
        self._handle_id = handle_id
        self._task = task
        self._start = start
        self._prompt = ""
        self._parts: list[Step | Call] = []
        self._open_calls: dict[str, Call] = {}
        self._open_requests: dict[str, Step] = {}
        self._children: dict[Call, Timeline] = {}
        self._queue: Step | None = None
        self._backoff: Step | None = None
        # When the latest step ended, from which on the task could make its next model request.
        self._ready_at = start
        self._has_started = False
        # The latest reply had no call, so what follows may be a verifier's work and not a request.
        self._has_answered = False
        self._is_timed = True
        self._result: handle_pb2.TaskResult | None = None

    @property
    def is_settled(self) -> bool:
        return self._result is not None

    def add(self, event: watch_pb2.Event) -> None:
        if (event.handle_id, event.task) == (self._handle_id, self._task):
            self._add_own(event, event.time.ToMilliseconds())
        elif event.handle_id.startswith(f"{self._handle_id}/"):
            for child in self._running_children():
                child.add(event)

    def delegate(self, spawned: watch_pb2.Event, prompt: str | None) -> None:
        """Takes in a handle that a call of `task` spawned, if that call is of this task or of its delegated work.

        The event does not name the call, so this goes by the agent and the prompt. The prompt is None for a task that
        ended before it began.
        """
        if spawned.spawned.parent_id != self._handle_id:
            for child in self._running_children():
                child.delegate(spawned, prompt)
            return
        for call in self._open_calls.values():
            if call not in self._children and _delegates(call, spawned.spawned.agent, prompt):
                self._children[call] = Timeline(spawned.handle_id, 1, spawned.time.ToMilliseconds())
                return

    def step(self, now: int) -> Step:
        """The whole task. What is still under way ends at `now`."""
        self._end_backoff(now)
        for waiting in filter(None, (self._queue, *self._open_requests.values())):
            waiting.end = now
        steps: list[Step] = []
        for part in self._parts:
            if isinstance(part, Call):
                child = self._children.get(part)
                steps += part.steps(now, child.step(now) if child else None)
            else:
                steps.append(part)
        if self._backoff and self._ready_at > now:
            self._backoff.is_open = True
        elif self._has_started and not (self._result or self._open_calls or self._open_requests):
            kind, text = (Kind.GAP, "") if self._has_answered else (Kind.MODEL, "no reply yet")
            steps.append(Step(kind, self._ready_at, now, text=text, is_open=True))
        whole = Step(Kind.TASK, self._start, now, self._handle_id, self._prompt, task=self._task, steps=steps)
        if self._result:
            whole.end, whole.result, whole.usage = self._ready_at, self._result, self._result.usage
        else:
            whole.is_open, whole.usage = True, usage_of(steps)
        return whole

    def _running_children(self) -> list["Timeline"]:
        return [self._children[call] for call in self._open_calls.values() if call in self._children]

    def _add_own(self, event: watch_pb2.Event, time: int) -> None:
        match event.WhichOneof("kind"):
            case "task_queued":
                self._queue = Step(Kind.QUEUE, time, time, is_open=True)
                self._parts.append(self._queue)
                self._prompt = shortened(event.task_queued.prompt)
            case "task_started":
                self._leave_queue(time)
                self._has_started = True
                self._prompt = shortened(event.task_started.input.prompt)
            case "steered":
                self._parts.append(Step(Kind.STEERED, time, time, text=shortened(event.steered.prompt)))
            case "model_replied":
                self._replied(event.model_replied, time)
            case "model_retried":
                self._retried(event.model_retried, time)
            case "compacted":
                self._advance(Kind.SUMMARY, time).usage = _one_request(event.compacted.usage)
            case "tool_called":
                made = event.tool_called
                self._open_calls[made.id] = Call(shortened(made.name), made.arguments_json, time, self._is_timed)
                self._parts.append(self._open_calls[made.id])
            case "request_opened":
                self._asked(event.request_opened, time)
            case "request_answered":
                self._answered(event.request_answered, time)
            case "tool_finished":
                self._claim_settled_child(self._open_calls[event.tool_finished.call.id])
                self._open_calls.pop(event.tool_finished.call.id).finish(event.tool_finished, time)
                self._ready_at = time
            case "task_settled":
                self._settled(event.task_settled, time)

    def _leave_queue(self, time: int) -> None:
        if self._queue:
            self._queue.end, self._queue.is_open = time, False
            self._queue = None
            self._ready_at = time

    def _end_backoff(self, time: int) -> None:
        """A backoff ends early where its task does."""
        if self._backoff:
            self._backoff.end = max(min(self._backoff.end, time), self._backoff.start)

    def _advance(self, kind: Kind, time: int) -> Step:
        """Adds a step for all the time since the task was ready."""
        step = Step(kind, min(self._ready_at, time), time)
        self._parts.append(step)
        self._skip_to(time)
        return step

    def _skip_to(self, time: int) -> None:
        self._end_backoff(time)
        self._backoff = None
        self._ready_at = time

    def _pass_gap(self, until: int) -> None:
        if until - self._ready_at >= LEAST_WAIT_MS:
            self._advance(Kind.GAP, until)
        else:
            self._skip_to(until)

    def _replied(self, reply: handle_pb2.Reply, time: int) -> None:
        self._is_timed = reply.duration_ms > 0
        # The duration is rounded up, and so may reach back a little into the step before.
        if self._is_timed and time - reply.duration_ms > self._ready_at:
            self._pass_gap(time - reply.duration_ms)
        step = self._advance(Kind.MODEL, time)
        step.name, step.usage = shortened(reply.model), _one_request(reply.usage)
        self._has_answered = not reply.tool_calls

    def _retried(self, retry: watch_pb2.ModelRetried, time: int) -> None:
        self._request_failed(retry.failure, time)
        if retry.delay_ms:
            self._backoff = Step(Kind.BACKOFF, time, time + retry.delay_ms)
            self._parts.append(self._backoff)
            self._ready_at = self._backoff.end

    def _request_failed(self, failure: failure_pb2.Failure, time: int) -> Step:
        step = self._advance(Kind.MODEL, time)
        step.text, step.failure, step.usage = "failed", copy.deepcopy(failure), handle_pb2.Usage(model_requests=1)
        self._has_answered = False
        return step

    def _asked(self, request: suspension_pb2.Request, time: int) -> None:
        step = Step(Kind.ANSWER, time, time, text=shortened(request.prompt), is_open=True, request_id=request.id)
        step.is_outcome = outcomes.is_asked_by(request)
        self._open_requests[request.id] = step
        if call := self._open_calls.get(request.call_id):
            step.name = call.name
            call.answers.append(step)
        else:
            # It asks for the outcome of an earlier task's call.
            self._parts.append(step)

    def _answered(self, answer: suspension_pb2.Answer, time: int) -> None:
        step = self._open_requests.pop(answer.id)
        step.end, step.is_open, step.answer = time, False, copy.deepcopy(answer)
        self._ready_at = time
        for call in self._open_calls.values():
            if answer.arguments_json and call.answers and call.answers[-1] is step:
                call.arguments_json = answer.arguments_json

    def _claim_settled_child(self, finished: Call) -> None:
        """Of two calls with the same arguments, only the end shows which child was whose: they end together."""
        own = self._children.get(finished)
        if own is None or own.is_settled:
            return
        for other in self._open_calls.values():
            if other in self._children and self._children[other].is_settled:
                self._children[finished], self._children[other] = self._children[other], own
                return

    def _settled(self, result: handle_pb2.TaskResult, time: int) -> None:
        self._leave_queue(time)
        children = (child._result for child in self._children.values() if child._result)
        counted = usage_of([*(part for part in self._parts if isinstance(part, Step)), *children])
        has_unreported_request = result.usage.model_requests > counted.model_requests
        if has_unreported_request and result.failure.code in _REQUEST_FAILURES:
            self._request_failed(result.failure, time).usage = _one_request(usage_beyond(result.usage, counted))
        elif has_unreported_request and time > self._ready_at:
            step = self._advance(Kind.MODEL, time)
            step.text, step.usage = "cut off", _one_request(usage_beyond(result.usage, counted))
        else:
            self._pass_gap(time)
        self._result = handle_pb2.TaskResult(
            status=result.status,
            limit=result.limit,
            text="" if result.status == vocabulary_pb2.TASK_STATUS_DONE else shortened(result.text),
            failure=result.failure if result.HasField("failure") else None,
            usage=result.usage,
        )


def _one_request(usage: handle_pb2.Usage) -> handle_pb2.Usage:
    """A copy, since a part of a message keeps the whole of it in memory."""
    counted = copy.deepcopy(usage)
    counted.model_requests = 1
    return counted


def _delegates(call: Call, agent: str, prompt: str | None) -> bool:
    if call.name != _DELEGATING_TOOL or call.is_suspended:
        return False
    # Numbers stay text, since Python refuses to read a very long one.
    arguments = object_of(json.loads(call.arguments_json, parse_int=str))
    return arguments.get("agent") == agent and prompt in (None, arguments.get("prompt"))

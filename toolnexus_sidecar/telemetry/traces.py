"""Spans in OpenTelemetry's GenAI conventions. Each is made whole when the journal says that it has ended."""

from collections.abc import Mapping
from typing import Any

from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TraceFlags, set_span_in_context

from toolnexus_sidecar.core.records import CallFinished, InvocationEnded, Page, Stage, TaskSettled
from toolnexus_sidecar.core.state import Invocation, SentRequest, Session, Task
from toolnexus_sidecar.core.values import Finish, TaskResult, Usage
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.telemetry import ids
from toolnexus_sidecar.telemetry.model_history import UNKNOWN_MODEL, ModelFacts, ModelHistory
from toolnexus_sidecar.telemetry.pages import (
    UNKNOWN,
    CallInReply,
    EndedRequest,
    PageCalls,
    cause,
    ended_requests,
    failed,
    task_of,
)

_MODEL_NAME = 200
_FINISH_REASONS = {
    Finish.COMPLETE: "stop",
    Finish.TRUNCATED: "length",
    Finish.PAUSED: "pause",
    Finish.UNREADABLE: "error",
}


class _GivenIds(IdGenerator):
    """The SDK takes ids only from a generator."""

    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class Traces(Observer):
    def __init__(self, models: Mapping[str, Model], processor: SpanProcessor, resource: Resource) -> None:
        self._models = ModelHistory(models)
        self._ids = _GivenIds()
        provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        provider.add_span_processor(processor)
        self._sampler = provider.sampler
        self._tracer = provider.get_tracer("toolnexus-sidecar")

    def traceparent(self, session: Session, invocation: Invocation) -> str:
        task = session.task(*invocation.task)
        trace_id = ids.trace_id(session, task)
        part = invocation.call_id if invocation.stage is Stage.TOOL else invocation.id
        return f"00-{trace_id:032x}-{ids.span_id(session, task.id, part):016x}-{self._sampled(task, trace_id):02x}"

    def reloaded(self, models: Mapping[str, Model]) -> None:
        self._models.reloaded(models)

    def committed(self, session: Session, page: Page, seconds: float) -> None:
        self._models.note_page(page.time)
        for request in ended_requests(session, page):
            self._request(session, request)
        calls = PageCalls()
        for record in page.records:
            if type(record) is CallFinished:
                task = task_of(session, record)
                self._call(session, task, calls.find(task, record.record.call_id))
            elif type(record) is InvocationEnded:
                invocation = session.find_invocation(record.id)
                if invocation and invocation.stage is not Stage.TOOL:
                    self._check(session, invocation)
            elif type(record) is TaskSettled:
                self._task(session, task_of(session, record), record.result)

    def _task(self, session: Session, task: Task, result: TaskResult) -> None:
        ending = result.ending
        agent = session.handle_of(task).agent
        served = task.delegation
        # A task that never started has no definition.
        model = self._models.find(SentRequest(task.start_time, task.model_name)) if task.start_time else UNKNOWN_MODEL
        attributes = {
            **_model(model),
            # As the task's budget counts it: with all that it delegated.
            **_usage(result.usage),
            "gen_ai.agent.name": agent,
            "toolnexus.status": ending.status.value,
            "toolnexus.limit": ending.limit and ending.limit.value,
            "toolnexus.turns": task.turns,
            "error.type": cause(ending) if failed(ending) else None,
        }
        parent = ids.span_id(session, served.caller, served.call_id) if served else None
        start = task.start_time or session.time
        self._span(session, task, "", parent, start, "invoke_agent", agent, attributes)

    def _request(self, session: Session, request: EndedRequest) -> None:
        task = request.task
        model = self._models.find(request.sent)
        attributes = {
            **_model(model),
            "server.address": model.address,
            "server.port": model.port,
            "error.type": request.error or None,
        }
        if reply := request.reply:
            attributes |= _usage(reply.usage) | {
                "gen_ai.response.model": reply.model[:_MODEL_NAME] or None,
                "gen_ai.response.finish_reasons": ["tool_call" if reply.calls else _FINISH_REASONS[reply.finish]],
            }
        parent = ids.span_id(session, task.id)
        self._span(session, task, request.number, parent, request.sent.time, "chat", model.label, attributes)

    def _call(self, session: Session, task: Task, call: CallInReply) -> None:
        assert call.result is not None
        code = call.result.code
        spec = session.toolset_of(task).by_name.get(call.made.name)
        name = spec.name if spec else UNKNOWN
        attributes = {
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": call.made.id,
            "toolnexus.tool.source": spec and spec.source,
            "toolnexus.suspended": call.result.suspended,
            "error.type": code and code.value,
        }
        parent = ids.span_id(session, task.id)
        self._span(session, task, call.made.id, parent, call.made_time, "execute_tool", name, attributes)

    def _check(self, session: Session, invocation: Invocation) -> None:
        """A guard or a verifier. Its verdict is no error; that it gave none is."""
        task = session.task(*invocation.task)
        name = invocation.tool
        attributes = {
            "gen_ai.tool.name": name,
            "toolnexus.stage": invocation.stage.value,
            "error.type": invocation.code and invocation.code.value,
        }
        parent = ids.span_id(session, task.id, invocation.call_id)
        self._span(session, task, invocation.id, parent, invocation.open_time, "execute_tool", name, attributes)

    def _sampled(self, task: Task, trace_id: int) -> bool:
        """The SDK's samplers go by the trace id and the host's flag, so all of a task's spans get one answer."""
        return self._sampler.should_sample(_host_context(task), trace_id, "").decision is Decision.RECORD_AND_SAMPLE

    def _span(
        self,
        session: Session,
        task: Task,
        part: str | int,
        parent: int | None,
        start: int,
        operation: str,
        subject: str,
        attributes: dict[str, Any],
    ) -> None:
        trace_id = ids.trace_id(session, task)
        if not self._sampled(task, trace_id):
            return
        attributes |= {
            "gen_ai.operation.name": operation,
            "gen_ai.conversation.id": session.id,
            "toolnexus.handle.id": task.id.handle,
            "toolnexus.task": task.id.number,
        }
        self._ids.trace_id = trace_id
        self._ids.span_id = ids.span_id(session, task.id, part)
        span = self._tracer.start_span(
            f"{operation} {subject}",
            _context(trace_id, parent, TraceFlags.SAMPLED, remote=False) if parent else _host_context(task),
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            {key: value for key, value in attributes.items() if value is not None},
            start_time=start * 1_000_000,
        )
        if attributes["error.type"]:
            span.set_status(StatusCode.ERROR)
        span.end(session.time * 1_000_000)


def _model(model: ModelFacts) -> dict[str, Any]:
    if model is UNKNOWN_MODEL:
        return {}
    return {"gen_ai.provider.name": model.provider, "gen_ai.request.model": model.label}


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.completion_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
    }


def _context(trace_id: int, span_id: int, flags: int, *, remote: bool) -> Context:
    return set_span_in_context(NonRecordingSpan(SpanContext(trace_id, span_id, remote, TraceFlags(flags))), Context())


def _host_context(task: Task) -> Context:
    if not task.traceparent:
        return Context()
    trace_id, span_id, flags = (int(field, 16) for field in task.traceparent.split("-")[1:])
    return _context(trace_id, span_id, flags, remote=True)

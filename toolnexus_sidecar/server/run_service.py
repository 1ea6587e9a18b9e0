"""RunService: a client run is a wake and a wait on an ordinary handle."""

import asyncio
from collections.abc import Callable
from functools import partial

from toolnexus_sidecar.core import commands, views
from toolnexus_sidecar.core.commands import Woken
from toolnexus_sidecar.core.definitions import DEFAULT_AGENT
from toolnexus_sidecar.core.errors import Code, Refusal, invalid
from toolnexus_sidecar.core.flow import Rule
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.tasks import Order
from toolnexus_sidecar.core.values import Status
from toolnexus_sidecar.core.views import Report
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.engine.feed import Delta, Event, Reader
from toolnexus_sidecar.engine.live import LiveSession
from toolnexus_sidecar.engine.residents import Pin
from toolnexus_sidecar.server import events, inbound, outbound
from toolnexus_sidecar.server.calls import Call, Streams
from toolnexus_sidecar.server.opening import open_session
from toolnexus_sidecar.v1 import run_pb2 as pb

_RUN_STATUSES = (Status.DONE, Status.PENDING, Status.INCOMPLETE)


class _Run:
    """One caller's attachment to a task. Where the caller goes away, it may take the task with it."""

    def __init__(self, engine: Engine, live: LiveSession, request: pb.RunRequest, call: Call) -> None:
        self._engine, self._live, self._call = engine, live, call
        self._owns_task = not (request.detach or request.idempotency_key)
        self._timeout_ms = request.timeout_ms
        self._outcome: asyncio.Future[Report] | None = None
        self._starting: asyncio.Future[Woken] | None = None

    async def start(self, rule: Rule[Woken]) -> Woken:
        if self._owns_task:
            # The wake may be stored after the caller has gone, and must then be interrupted all the same.
            self._starting = asyncio.ensure_future(self._engine.command(self._live, rule))
            woken = await asyncio.shield(self._starting)
        else:
            woken = await self._engine.command(self._live, rule)
        self._call.where.update(session_id=self._live.id, handle_id=woken.handle_id, task=str(woken.task))
        return woken

    def outcome(self, woken: Woken) -> asyncio.Future[Report]:
        def report(session: Session) -> Report | None:
            return views.report(session, session.handles[woken.handle_id], woken.task)

        def give_up() -> None:
            if not outcome.done():
                outcome.set_exception(Refusal(Code.RUN_TIMEOUT, "this repeat of the run passed its timeout_ms"))

        self._outcome = outcome = self._live.until(woken.session_uid, woken.handle_id, report)
        if woken.repeat and self._timeout_ms:
            # A repeat changes nothing: the task keeps the deadline of the first call, and only this RPC gives up.
            timer = asyncio.get_running_loop().call_later(min(self._timeout_ms, 1 << 40) / 1000, give_up)
            outcome.add_done_callback(lambda _: timer.cancel())
        return outcome

    def abandon(self) -> None:
        # A caller may leave as soon as it has its result, and a pending task must outlive that.
        answered = self._outcome is not None and self._outcome.done() and not self._outcome.cancelled()
        if self._starting and not answered:
            self._live.pins += 1
            self._starting.add_done_callback(self._interrupt)

    def _interrupt(self, starting: asyncio.Future[Woken]) -> None:
        def interrupt(step: Step) -> None:
            if step.session.uid == woken.session_uid:
                commands.interrupt(step, woken.handle_id, woken.task)

        self._live.pins -= 1
        if starting.cancelled() or starting.exception() or self._engine.context.stopped:
            self._engine.residents.consider(self._live)
        else:
            woken = starting.result()
            self._live.report(interrupt)

    def result(self, woken: Woken, report: Report) -> pb.RunResult:
        ending = report.result.ending
        if ending.status not in _RUN_STATUSES:
            if ending.failure:
                raise Refusal(ending.failure.code, ending.failure.message)
            raise Refusal(Code.INTERRUPTED, f"the run's task was {ending.status}")
        model = self._engine.context.models.get(report.model_name)
        label = report.replied_model or (model.label if model else "")
        return outbound.run_result(report, self._live.id, woken.handle_id, label)


class RunService:
    def __init__(self, engine: Engine, streams: Streams) -> None:
        self._engine, self._streams = engine, streams

    async def _prepare(self, request: pb.RunRequest, call: Call) -> tuple[Pin, Rule[Woken]]:
        engine, timeout_ms = self._engine, inbound.count("timeout_ms", request.timeout_ms)
        given, if_busy = request.WhichOneof("input"), inbound.if_busy(request.if_busy)
        if given is None:
            raise invalid("prompt", "or answer is required")
        choice = inbound.model_choice(request)
        if given == "answer":
            inbound.pairs("context", request.context)
            answer, key = inbound.answer(request.answer), inbound.key(request)
            call.where["session_id"] = inbound.session_id(request.session_id)
            engine.admit_work()
            rule = partial(commands.continue_run, answer=answer, timeout_ms=timeout_ms, key=key, choice=choice)
            return engine.session(request.session_id), rule
        inline = None
        if request.HasField("definition"):
            inline = await inbound.agent("definition", request.definition, engine.context.checker, DEFAULT_AGENT)
        prompt, context = inbound.prompt(request.prompt), inbound.pairs("context", request.context)
        order, key = Order(prompt, context, call.traceparent, True, inline, choice), inbound.key(request)
        pin, opening = open_session(engine, call, request.session_id, request.labels, key)
        agent, new_handle = request.agent, request.new_handle
        return pin, lambda step: commands.run(step, opening, agent, order, if_busy, new_handle, timeout_ms, key)

    async def Run(self, request: pb.RunRequest, call: Call) -> pb.RunResponse:
        pin, rule = await self._prepare(request, call)
        with pin as live:
            run = _Run(self._engine, live, request, call)
            try:
                woken = await run.start(rule)
                return pb.RunResponse(result=run.result(woken, await run.outcome(woken)))
            except asyncio.CancelledError:
                run.abandon()
                raise

    async def StreamRun(self, request: pb.StreamRunRequest, call: Call) -> None:
        pin, rule = await self._prepare(request.run, call)
        readers: list[Reader] = []
        gone = False

        def start_and_follow(step: Step) -> Woken:
            """The reader joins within the step, so that it gets the step's own events without a trip to the store."""
            woken = rule(step)
            while readers:
                readers.pop().close()
            if not gone:
                readers.append(live.follow(woken.after_sequence, with_deltas=True))
            return woken

        with pin as live:
            run = _Run(self._engine, live, request.run, call)
            try:
                woken = await run.start(start_and_follow)
                with self._streams.waking(readers[0].wake):
                    await _stream(run, woken, readers[0], _belonging(live, woken), call)
            except asyncio.CancelledError:
                run.abandon()
                raise
            finally:
                gone = True
                for reader in readers:
                    reader.close()


def _belonging(live: LiveSession, woken: Woken) -> Callable[[Event | Delta], bool]:
    known = live.state

    def belongs(item: Event | Delta) -> bool:
        nonlocal known
        # Who delegated to whom never changes, so the last state that was loaded will do while none is.
        known = live.state or known
        return known is not None and views.descends_from(known, *events.origin(item), woken.handle_id, woken.task)

    return belongs


async def _stream(
    run: _Run, woken: Woken, reader: Reader, belongs: Callable[[Event | Delta], bool], call: Call
) -> None:
    outcome, session_id = run.outcome(woken), reader.feed.session_id
    outcome.add_done_callback(lambda _: reader.wake())
    batches: list[bytes] = []
    try:
        while not (outcome.done() and reader.sequence >= outcome.result().sequence):
            for batch in batches:
                await call.send(batch)
            items = await reader.read()
            if outcome.done():
                items = _until(items, outcome.result().sequence)
            batches = list(events.batches(session_id, filter(belongs, items)))
            if not batches and not outcome.done():
                await call.keep_alive()
    finally:
        outcome.cancel()
    last = b""
    try:
        last = pb.StreamRunResponse(result=run.result(woken, outcome.result())).SerializeToString()
        if batches and len(batches[-1]) + len(last) < events.BATCH_BYTES:
            last = batches.pop() + last
    finally:
        for batch in filter(None, (*batches, last)):
            await call.send(batch)


def _until(items: list[Event | Delta], sequence: int) -> list[Event | Delta]:
    """What came after the run had answered is not part of it."""
    later = (index for index, item in enumerate(items) if isinstance(item, Event) and item.sequence > sequence)
    return items[: next(later, len(items))]

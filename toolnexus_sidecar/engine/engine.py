"""The engine as the server sees it: its start, its sessions, its hosts and its stop."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from toolnexus_sidecar.config.settings import Limits
from toolnexus_sidecar.core.definitions import HOST_SOURCE, Agent
from toolnexus_sidecar.core.errors import Code, SourceStarting
from toolnexus_sidecar.core.flow import Rule
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.step import Caps, session_uid_of
from toolnexus_sidecar.engine.board import Follower
from toolnexus_sidecar.engine.clock import Clock
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.health import StoreHealth
from toolnexus_sidecar.engine.live import LiveSession
from toolnexus_sidecar.engine.model_gates import ModelGates
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.engine.refusals import shutting_down, store_unavailable
from toolnexus_sidecar.engine.registry import Registry
from toolnexus_sidecar.engine.replica import Replica
from toolnexus_sidecar.engine.residents import Pin, Residents
from toolnexus_sidecar.engine.sources import Sources
from toolnexus_sidecar.engine.tool_effects import cancel_reason
from toolnexus_sidecar.engine.upkeep import Upkeep, repeat
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.store.base import Store
from toolnexus_sidecar.store.shared import SharedStore
from toolnexus_sidecar.tools.broker import Broker, Worker
from toolnexus_sidecar.tools.source import Source

_T = TypeVar("_T")
_DUE_SECONDS = 0.25
_TIDY_SECONDS = 1.0
# How long a call waits for another replica's host with the schema that its task saw.
_SCHEMA_SECONDS = 2.0


class Engine:
    def __init__(
        self,
        store: Store,
        limits: Limits,
        models: Mapping[str, Model],
        agents: Mapping[str, Agent],
        sources: Sequence[Source] = (),
        observers: Iterable[Observer] = (),
    ) -> None:
        shared = isinstance(store, SharedStore)
        registry, broker = Registry(store, agents, models, shared=shared), Broker(_SCHEMA_SECONDS if shared else 0)
        clock = Clock()
        self.context = context = Context(
            store=store,
            limits=limits,
            caps=Caps(limits.inbox_cap, limits.queued_tasks, limits.close_grace_ms, limits.handles_per_session),
            models=dict(models),
            gates=ModelGates(models, clock),
            clock=clock,
            registry=registry,
            broker=broker,
            sources=Sources(sources, registry, broker, lambda id_, rule: self.residents.get(id_).report(rule)),
            health=StoreHealth(store),
            observers=list(observers),
        )
        self.residents = Residents(context)
        self._replica = Replica(context, store, self.residents) if isinstance(store, SharedStore) else None
        self._loops: list[asyncio.Task[None]] = []
        context.health.on_change.append(self._store_changed)

    @property
    def serving(self) -> bool:
        return self.context.health.ok and not self.context.draining

    async def start(self) -> None:
        """Unfinished tasks go on by themselves from here."""
        context, upkeep = self.context, Upkeep(self.context, self.residents)
        await context.registry.current()
        context.sources.start()
        loops = [(upkeep.tidy, _TIDY_SECONDS), (upkeep.expire, _TIDY_SECONDS)]
        if self._replica:
            await self._replica.start()
        else:
            for session_id in await context.store.queries.active_sessions():
                self.residents.get(session_id).poke()
            loops.append((upkeep.wake_due, _DUE_SECONDS))
        self._loops = [asyncio.create_task(repeat(context.health, work, seconds)) for work, seconds in loops]

    def _store_changed(self) -> None:
        for live in self.residents:
            if self.context.health.ok:
                live.poke()
            else:
                live.waiters.fail(store_unavailable())

    def session(self, session_id: str, *, new: bool = False) -> Pin:
        if self.context.stopped:
            raise shutting_down()
        return self.residents.pin(session_id, new=new)

    def admit_work(self) -> None:
        if self.context.draining:
            raise shutting_down()

    async def command(self, live: LiveSession, rule: Rule[_T]) -> _T:
        """For a rule that may name the tools of a source that is still starting."""
        while True:
            try:
                return await live.submit(rule)
            except SourceStarting as starting:
                await self.context.sources.listed(starting.prefix)
                self.admit_work()

    async def attach(self, worker: Worker, running: Iterable[str]) -> None:
        """Takes a host's claims first, so that nothing which it still runs is sent to it again."""
        by_session: dict[str, list[str]] = {}
        for invocation_id in running:
            by_session.setdefault(session_uid_of(invocation_id), []).append(invocation_id)
        await asyncio.gather(*(self._claim(worker, uid, ids) for uid, ids in by_session.items()))
        if self._replica:
            await self._replica.hold([ticket.id for ticket in worker.tickets])
            self._replica.host_arrived()
        self.context.broker.attach(worker)

    async def _claim(self, worker: Worker, uid: str, invocation_ids: list[str]) -> None:
        session_id = await self.context.store.queries.session_id(uid) if uid.isalnum() else None
        live = self.residents.get(session_id) if session_id else None
        if live is None or live.fault:
            for invocation_id in invocation_ids:
                worker.cancel(invocation_id, Code.TOOL_CANCELLED)
        else:
            await live.read(partial(_claim_or_cancel, live, worker, invocation_ids))

    async def follow_handles(self, follower: Follower) -> None:
        if self.context.stopped:
            raise shutting_down()
        self.context.board.followers.add(follower)
        if self._replica:
            await self._replica.update_board()

    def begin_drain(self) -> None:
        self.context.draining = True

    async def drain(self) -> None:
        """Returns when no task runs here any more, or after `drain_ms`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.context.limits.drain_ms / 1000):
                while self.context.running_tasks or any(live.tools.busy for live in self.residents):
                    await asyncio.sleep(0.01)

    async def stop(self) -> None:
        """Ends all waits and effects. What is unfinished stays stored, for the next start or another replica."""
        context, refusal = self.context, shutting_down()
        context.draining = context.stopped = True
        for loop in self._loops:
            loop.cancel()
        context.board.end(refusal)
        for live in self.residents:
            live.unload()
        await asyncio.gather(context.sources.close(), self._settled())
        for live in self.residents:
            live.turn_away(refusal)
        if self._replica:
            await self._replica.stop()

    async def _settled(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(3):
                for live in self.residents:
                    await live.settled()

    async def close(self) -> None:
        context = self.context
        await self._settled()
        context.health.close()
        await asyncio.gather(context.checker.close(), *(model.close() for model in context.models.values()))
        await context.store.close()


def _claim_or_cancel(live: LiveSession, worker: Worker, invocation_ids: list[str], session: Session) -> None:
    for invocation_id in invocation_ids:
        invocation = session.invocations.get(invocation_id)
        if invocation is None or invocation.ended or invocation.spec.source != HOST_SOURCE:
            worker.cancel(invocation_id, cancel_reason(invocation))
        elif invocation.dispatched and not worker.detached:
            live.tools.claim(invocation, worker)

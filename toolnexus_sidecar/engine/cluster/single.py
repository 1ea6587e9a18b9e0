"""A process that has its store to itself. It drives every session, and knows of every write."""

import asyncio
import math
from collections.abc import Iterable, Sequence

from toolnexus_sidecar.core.definitions import Offer
from toolnexus_sidecar.core.ready import Append
from toolnexus_sidecar.core.values import HandleView
from toolnexus_sidecar.engine.clock import CLOCK_JUMP_MS
from toolnexus_sidecar.engine.cluster.base import Cluster
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.session_cache import SessionCache
from toolnexus_sidecar.engine.upkeep import repeat
from toolnexus_sidecar.store import purging
from toolnexus_sidecar.store.base import Transaction
from toolnexus_sidecar.store.statements import Statement

_POLL_SECONDS = 0.25
_SESSIONS_AT_ONCE = 200


class Single(Cluster):
    least_grace_seconds = 0.0
    schema_patience_seconds = 0.0
    account_trust_seconds = math.inf

    def __init__(self, context: Context, sessions: SessionCache) -> None:
        self._context = context
        self._sessions = sessions
        self._polling: asyncio.Task[None] | None = None

    async def start(self) -> None:
        for session_id in await self._context.store.queries.active_sessions():
            self._sessions.request_write_step(session_id)
        self._polling = asyncio.create_task(repeat(self._context.health, self._wake_due, _POLL_SECONDS))

    async def stop(self) -> None:
        if self._polling:
            self._polling.cancel()

    async def _wake_due(self) -> None:
        """For the timers of sessions that are not in memory."""
        context = self._context
        set_aside: set[str] = set()
        while context.health.ok and not context.stopped:
            now = context.clock.now()
            due = await context.store.queries.due_sessions(now, now + CLOCK_JUMP_MS, _SESSIONS_AT_ONCE + len(set_aside))
            woken = [self._sessions.get(session_id) for session_id in due if session_id not in set_aside]
            for live in woken:
                live.mailbox.request_write_step()
            for live in woken:
                await live.steps_taken()
            if len(woken) < _SESSIONS_AT_ONCE:
                return
            set_aside = {live.id for live in self._sessions if live.fault}

    async def begin(self, session_id: str, *, write: bool, want_head: bool, lease_epoch: int) -> Transaction:
        return await self._context.store.begin(session_id, write=write, want_head=want_head)

    def committed(self, append: Append) -> None:
        if self._context.handle_feed.followers:
            self._context.handle_feed.publish(row.view for row in append.handles)

    def handles_caught_up(self, views: Iterable[HandleView]) -> None:
        self._context.handle_feed.publish(views)

    def erased(self, uid: str) -> None:
        """There is no other process to tell."""

    async def purge(self, batch: purging.PurgeBatch) -> None:
        store = self._context.store
        handle_feed = self._context.handle_feed
        if handle_feed.followers:
            handle_feed.publish(await purging.views_in(store.queries, batch), erased=True)
        await store.purge(batch)

    async def follower_joined(self) -> None:
        """Every commit is published as it is made."""

    async def refresh_registry(self) -> None:
        """Nobody else registers anything."""

    def sharing(self, offers: Sequence[Offer]) -> list[Statement]:
        return []

    async def tell_peers(self, write: Statement) -> None:
        """There is no other process to tell."""

    async def host_arrived(self, claimed: Sequence[str]) -> None:
        """There is no other process to tell."""

    async def seconds_held_elsewhere(self, invocation_id: str) -> float:
        return 0

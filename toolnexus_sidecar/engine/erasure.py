"""Erases sessions. One small commit makes a session vanish, and its rows are then deleted a batch at a time."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

import structlog

from toolnexus_sidecar.core.rules.commands import Close
from toolnexus_sidecar.core.values import ROOT
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.mailbox import Expire
from toolnexus_sidecar.engine.session_cache import SessionCache
from toolnexus_sidecar.engine.visit import Visit
from toolnexus_sidecar.store import purging
from toolnexus_sidecar.store.errors import Raced

_log = structlog.get_logger()
_SESSIONS_AT_ONCE = 200
# Batches that are written together may share one commit, which others then wait for.
_BATCHES_AT_ONCE = 4
_DAY_MS = 86_400_000


class Eraser:
    def __init__(self, context: Context, sessions: SessionCache) -> None:
        self._context = context
        self._sessions = sessions
        # The uids of the sessions whose rows this process is deleting.
        self._purging: set[str] = set()
        self._batch_slots = asyncio.Semaphore(_BATCHES_AT_ONCE)

    async def delete(self, visit: Visit, on_erased: Callable[[], None]) -> None:
        """Stops the session's work, and returns when nothing of it is left."""
        await self._purge([await visit.erase(Close(ROOT, force=True), lambda _: on_erased())])

    async def expire(self) -> None:
        """Erases the sessions that have been idle for `limits.retention_days`."""
        context = self._context
        expire = Expire(context.clock.now() - int(min(context.limits.retention_days, 1e6) * _DAY_MS))
        while idle := await context.store.queries.idle_sessions(expire.idle_since, _SESSIONS_AT_ONCE):
            erasures = []
            for session_id in idle:
                with Visit(context, self._sessions, session_id) as visit:
                    erasures.append(visit.erase(expire))
            answers = await asyncio.gather(*erasures, return_exceptions=True)
            if erased := [uid for uid in answers if uid and isinstance(uid, str)]:
                await self._purge(erased)
                _log.info("expired sessions were erased", count=len(erased))
            if len(erased) < _SESSIONS_AT_ONCE:
                return

    async def finish_purges(self) -> None:
        """Deletes what a crash, an outage or a caller that went away has left of erased sessions."""
        queries = self._context.store.queries
        while left := [uid for uid in await queries.erased_sessions(_SESSIONS_AT_ONCE) if uid not in self._purging]:
            await self._purge(left)

    async def _purge(self, uids: Sequence[str]) -> None:
        self._purging.update(uids)
        try:
            while True:
                async with self._batch_slots:
                    # Another replica may be deleting the same rows.
                    with contextlib.suppress(Raced):
                        batch = await purging.next_batch(self._context.store.queries, uids)
                        await self._context.cluster.purge(batch)
                        if batch.is_last:
                            return
        finally:
            self._purging.difference_update(uids)

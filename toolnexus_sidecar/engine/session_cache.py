"""Which sessions are in memory. Those at rest stay for a moment, in case they are used again, and then leave."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.mailbox import Mailbox
from toolnexus_sidecar.engine.session import LiveSession

_MOST_RESTING = 128
_MOST_RESTING_BYTES = 16 << 20
_REST_SECONDS = 10.0


class _Rest(NamedTuple):
    since: float
    weight: int


class SessionCache:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._live: dict[str, LiveSession] = {}
        # By the session's id, with the one that came to rest first at the front.
        self._resting: dict[str, _Rest] = {}
        self._resting_bytes = 0

    def __iter__(self) -> Iterator[LiveSession]:
        return iter(list(self._live.values()))

    def find(self, session_id: str) -> LiveSession | None:
        return self._live.get(session_id)

    def get(self, session_id: str, *, new: bool = False) -> LiveSession:
        """The session may be evicted at the next await, unless it is pinned or has something in its mailbox.

        `new` spares the look-up of an id that was just made.
        """
        live = self._live.get(session_id)
        if live is None:
            live = LiveSession(self._context, Mailbox(session_id, self._wake), self.consider_rest)
            self._live[session_id] = live
            if new:
                live.stored.session = Session(session_id)
        return live

    def request_write_step(self, session_id: str) -> None:
        self.get(session_id).mailbox.request_write_step()

    def _wake(self, session_id: str) -> None:
        if live := self._live.get(session_id):
            live.start_stepping()

    def consider_rest(self, live: LiveSession) -> None:
        """Call it whenever the session may have come to rest."""
        self._end_rest(live.id)
        # One that is set aside stays, so that it is reported once. It holds no state.
        if not live.at_rest or live.fault or self._live.get(live.id) is not live:
            return
        if not live.audience.feed.uid:
            self._evict(live.id)
            return
        self._resting[live.id] = _Rest(time.monotonic(), live.stored.weight)
        self._resting_bytes += live.stored.weight
        while len(self._resting) > (1 if self._resting_bytes > _MOST_RESTING_BYTES else _MOST_RESTING):
            self._evict(next(iter(self._resting)))

    def evict_rested(self) -> None:
        before = time.monotonic() - _REST_SECONDS
        for session_id in [session_id for session_id, rest in self._resting.items() if rest.since < before]:
            self._evict(session_id)

    def _end_rest(self, session_id: str) -> None:
        if rest := self._resting.pop(session_id, None):
            self._resting_bytes -= rest.weight

    def _evict(self, session_id: str) -> None:
        self._end_rest(session_id)
        live = self._live[session_id]
        if live.at_rest and not live.fault:
            del self._live[session_id]
            live.stop_effects()
            live.stored.drop()

"""Work that nobody asks for, and that is done again and again."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import structlog

from toolnexus_sidecar.engine.clock import CLOCK_JUMP_MS
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.health import StoreHealth
from toolnexus_sidecar.engine.session_cache import SessionCache
from toolnexus_sidecar.store.errors import Raced, StoreFailed

_log = structlog.get_logger()


async def repeat(
    health: StoreHealth,
    work: Callable[[], Awaitable[None]],
    seconds: float,
    nudge: asyncio.Event | None = None,
    least_seconds: float = 0,
) -> None:
    """Does the work every `seconds`, or on a nudge but `least_seconds` apart, whatever it fails with."""
    while True:
        try:
            await work()
        except StoreFailed as error:
            health.failed(error)
        except Raced:
            pass
        except Exception:
            _log.exception("upkeep failed unexpectedly")
        await asyncio.sleep(least_seconds if nudge else seconds)
        if nudge:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await nudge.wait()
            nudge.clear()


class Upkeep:
    def __init__(self, context: Context, sessions: SessionCache) -> None:
        self._context = context
        self._sessions = sessions
        self._clock_lead_ms = context.clock.lead_ms()

    async def tidy(self) -> None:
        self._sessions.evict_rested()
        if self._context.health.ok:
            await self._context.store.tidy()

    async def watch_clock(self) -> None:
        """Alarms go by the steady clock, so after a step of the wall clock each session must look at its timers."""
        lead_ms = self._context.clock.lead_ms()
        if abs(lead_ms - self._clock_lead_ms) > CLOCK_JUMP_MS:
            _log.warning("the wall clock has stepped", by_ms=lead_ms - self._clock_lead_ms)
            self._clock_lead_ms = lead_ms
            for live in self._sessions:
                live.alarm.ring()

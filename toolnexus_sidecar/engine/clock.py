"""The two clocks, in milliseconds since the epoch, and what goes by them."""

import asyncio
import time
from collections.abc import Callable

# A wall clock that moves against the steady one by more than this has been stepped.
CLOCK_JUMP_MS = 500
# A replica's clock may be this far from its database's.
_DRIFT_MS = 100
_LONGEST_ALARM_MS = 3_600_000


class SteadyClock:
    """It starts at the wall clock's time and never steps. It is for durations that are not stored."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> int:
        return int((time.monotonic() + self._offset) * 1000)


class WallClock:
    """The time of events and deadlines, which hosts compare with their own clocks. It may step either way."""

    def __init__(self) -> None:
        self.steady = SteadyClock()
        # How far the database's clock is ahead of the steady one. None where the system's clock is the one to go by.
        self._database_lead_ms: int | None = None

    def now(self) -> int:
        if self._database_lead_ms is None:
            return int(time.time() * 1000)
        return self.steady.now() + self._database_lead_ms

    def lead_ms(self) -> int:
        """How far it is ahead of the steady clock. This changes only when it steps."""
        return self.now() - self.steady.now()

    def follow(self, database_time: int, asked_at: int) -> None:
        """Goes by the database's clock, which read `database_time` at some point since the steady time `asked_at`."""
        least_lead_ms = database_time - self.steady.now()
        most_lead_ms = database_time - asked_at
        lead_ms = self._database_lead_ms
        if lead_ms is None or not least_lead_ms - _DRIFT_MS <= lead_ms <= most_lead_ms + _DRIFT_MS:
            self._database_lead_ms = least_lead_ms


class AlarmClock:
    """Wakes a session in memory at its first deadline."""

    __slots__ = ("_clock", "_due", "_timer", "_wake")

    def __init__(self, clock: WallClock, wake: Callable[[], None]) -> None:
        self._clock = clock
        self._wake = wake
        self._due = 0
        self._timer: asyncio.TimerHandle | None = None

    def set(self, due: int) -> None:
        # Ringing too early only causes an empty step, which costs less than moving the timer at every step.
        if self._timer is None or due < self._due:
            self.clear()
            delay_ms = min(due - self._clock.now() + 1, _LONGEST_ALARM_MS)
            self._due = due
            self._timer = asyncio.get_running_loop().call_later(delay_ms / 1000, self.ring)

    def clear(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def ring(self) -> None:
        """Rings now, if it is set."""
        if self._timer:
            self.clear()
            self._wake()

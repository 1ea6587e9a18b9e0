"""Where nobody takes a reply's deltas, its socket rests between reads, and each read then brings many chunks.

Waking for a chunk costs far more than parsing it. A rest raises the socket's low-water mark, so the kernel gathers what
arrives, beneath TLS too, and still reports a close or an error at once. The price is that a reply's end may be noticed
one rest late.
"""

import asyncio
import contextlib
import socket
import time
from collections.abc import Callable

# This much ends a rest early. It is well below a socket's receive buffer.
_GATHERED_BYTES = 32 << 10
# A rest is a quarter of the time that the reply has taken so far, up to the usual length. After a long time it is a
# fiftieth, up to the longest. One that would be shorter than the shortest saves nothing.
_SHORTEST_SECONDS = 0.004
_USUAL_SECONDS = 0.025
_LONGEST_SECONDS = 0.2
# Long enough for one turn of the event loop, in which it reads every socket that has data.
_CATCH_UP_SECONDS = 0.001


class BulkReads:
    """Those of the replies of one session."""

    __slots__ = ("is_watched", "resting")

    def __init__(self, is_watched: Callable[[], bool]) -> None:
        self.is_watched = is_watched
        self.resting: set[ReplySocket] = set()

    def end_rests(self) -> None:
        for each in list(self.resting):
            each.end_rest()

    async def catch_up(self) -> None:
        """Afterwards the drafts have what had reached this machine."""
        self.end_rests()
        await asyncio.sleep(_CATCH_UP_SECONDS)


class ReplySocket:
    __slots__ = ("_began", "_longest", "_reads", "_socket", "_timer")

    def __init__(self, reads: BulkReads, connection: socket.socket, idle_seconds: float) -> None:
        self._reads = reads
        self._socket = connection
        # A rest must not look like silence.
        self._longest = min(_LONGEST_SECONDS, idle_seconds / 2)
        self._began = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def rest(self) -> None:
        """Call it after each read that more will follow."""
        if self._timer or self._reads.is_watched():
            return
        now = time.monotonic()
        self._began = self._began or now
        taken = now - self._began
        seconds = min(taken / 4, max(_USUAL_SECONDS, taken / 50), self._longest)
        if seconds >= _SHORTEST_SECONDS:
            self._set_mark(_GATHERED_BYTES)
            self._timer = asyncio.get_running_loop().call_later(seconds, self.end_rest)
            self._reads.resting.add(self)

    def end_rest(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._reads.resting.discard(self)
            self._set_mark(1)

    def _set_mark(self, size: int) -> None:
        # The connection may have closed.
        with contextlib.suppress(OSError):
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

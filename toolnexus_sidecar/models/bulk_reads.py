"""A reply's socket rests between reads, so that each read brings several chunks.

Waking for a chunk costs far more than parsing it. A rest raises the socket's low-water mark, so the kernel gathers what
arrives, beneath TLS too, and still reports a close or an error at once. The price is that a chunk, the last one
included, may be noticed a rest late.

A rest lasts a power of two of milliseconds at the most, and ends when the clock reads a multiple of that. So many
sockets are read in one turn of the event loop, and their deltas share one write to the host.
"""

import asyncio
import contextlib
import socket
from collections.abc import Callable

# This much ends a rest early. It is well below a socket's receive buffer.
_GATHERED_BYTES = 32 << 10
# A rest is never longer than the reply has taken so far, so a reply that comes at once is not held up.
_SHORTEST_MS = 4
# Where somebody takes the deltas, a reply rests only while it has more than 250 chunks a second. It is then passed on
# as often as a screen is drawn.
_WATCHED_CHUNK_MS = 4
_WATCHED_MS = 16
# Otherwise a rest is up to the usual length or a fiftieth of the time so far, and no longer than the longest.
_USUAL_MS = 32
_LONGEST_MS = 256
# Long enough for one turn of the event loop, in which it reads every socket that has data.
_CATCH_UP_SECONDS = 0.001


class BulkReads:
    """The sockets of one session's replies, and whether anybody takes their deltas."""

    __slots__ = ("is_watched", "rested")

    def __init__(self, is_watched: Callable[[], bool]) -> None:
        self.is_watched = is_watched
        # Those that have rested since the last `catch_up`. Even where a rest is over, its data may be unread yet.
        self.rested: set[ReplySocket] = set()

    def end_rests(self) -> None:
        for each in self.rested:
            each.end_rest()

    async def catch_up(self) -> None:
        """Afterwards the drafts have what had reached this machine.

        It reads twice, since TCP may hold further chunks back until the first read has acknowledged those before them.
        """
        for _ in range(2):
            self.end_rests()
            self.rested.clear()
            await asyncio.sleep(_CATCH_UP_SECONDS)


class ReplySocket:
    def __init__(self, reads: BulkReads, stand_in: socket.socket, idle_ms: int) -> None:
        self._reads = reads
        self._stand_in = stand_in
        # The event loop's stand-in for the socket would make a real one anew for each option that is set.
        self._socket: socket.socket | None = None
        self._loop = asyncio.get_running_loop()
        # A rest must not look like silence.
        self._longest_ms = max(1, min(_LONGEST_MS, idle_ms // 2))
        # When its first and its last read were, and how many events had come by the last.
        self._began_ms = self._read_ms = self._events = 0
        self._timer: asyncio.TimerHandle | None = None

    def rest(self, events: int) -> None:
        """Call it after each read that more will follow, with the number of the reply's events so far."""
        if self._timer:
            return
        now_ms = round(self._loop.time() * 1000)
        self._began_ms = self._began_ms or now_ms
        taken_ms = now_ms - self._began_ms
        # The time between chunks, over the whole reply or since the last read, whichever is longer.
        chunk_ms = max(taken_ms / events, (now_ms - (self._read_ms or now_ms)) / max(1, events - self._events))
        self._read_ms = now_ms
        self._events = events
        if taken_ms < _SHORTEST_MS:
            return
        is_watched = self._reads.is_watched()
        most_ms = min(taken_ms, _WATCHED_MS if is_watched else max(_USUAL_MS, taken_ms // 50), self._longest_ms)
        length_ms = 1 << (most_ms.bit_length() - 1)
        # A rest in which no second chunk is to be expected would only delay the first.
        if chunk_ms < (min(length_ms, _WATCHED_CHUNK_MS) if is_watched else length_ms):
            self._set_mark(_GATHERED_BYTES)
            self._timer = self._loop.call_later((length_ms - now_ms % length_ms) / 1000, self.end_rest)
            self._reads.rested.add(self)

    def end_rest(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._set_mark(1)

    def close(self) -> None:
        """The connection stays open, for its pool."""
        self.end_rest()
        self._reads.rested.discard(self)
        if self._socket:
            self._socket.detach()

    def _set_mark(self, size: int) -> None:
        # Once the connection has closed, its number may be another's.
        if (number := self._stand_in.fileno()) >= 0:
            with contextlib.suppress(OSError):
                self._socket = self._socket or socket.socket(fileno=number)
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

"""A session's events, for those who watch it. A reader that falls behind catches up from storage."""

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.records import Page, Record
from toolnexus_sidecar.core.state import Session, no_session
from toolnexus_sidecar.models.live_drafts import Part
from toolnexus_sidecar.store.queries import Queries

# What one reader may have waiting, in bytes, where each item also counts for its object.
_BACKLOG = 2 << 20
_ITEM = 200
# The characters past which a waiting delta takes no more.
_MERGED = 4096
# Up to this many readers of one feed are served at once. More are paced.
_FEW = 4
_PACE_SECONDS = 0.001


@dataclass(slots=True)
class Event:
    sequence: int
    time: int
    record: Record
    # Which of the record's events it is.
    part: int
    # Kept by the server, so that all readers share one encoding.
    encoded: bytes = b""


@dataclass(slots=True)
class Delta:
    handle: str
    task: int
    time: int
    text: str
    offset: int
    # None for the reply's text.
    part: Part | None = None
    encoded: bytes = b""

    def is_continued_by(self, handle: str, part: Part | None, offset: int) -> bool:
        return self.handle == handle and self.part == part and offset > 0 and len(self.text) < _MERGED


class Deltas(NamedTuple):
    """Which deltas a reader wants."""

    text: bool = False
    # Those of reasoning and of calls.
    drafts: bool = False

    def includes(self, delta: Delta) -> bool:
        return self.text if delta.part is None else self.drafts


def pause_between_writes(readers: int) -> float:
    """A write costs about the same however few events it has. Past a few readers of the same events, each pauses
    between its writes, which keeps their share of the event loop about constant."""
    return readers * _PACE_SECONDS if readers > _FEW else 0


def events_of(page: Page) -> Iterator[Event]:
    sequence = page.after_sequence
    for record in page.records:
        for part in range(record.events):
            sequence += 1
            yield Event(sequence, page.time, record, part)


class EventFeed:
    def __init__(self, session_id: str) -> None:
        self.session_id = session_id
        self.uid = ""
        self.position = self.sequence = 0
        self.root_closed = False
        self.readers: set[Reader] = set()
        # The newest text, which the readers have not been given yet.
        self._held: Delta | None = None

    def publish(self, session: Session, page: Page, size: int) -> None:
        """`session` is the state just after the page. A page that was published before is passed over."""
        if page.position <= self.position:
            return
        self._move_to(session)
        if self.readers and session.sequence > page.after_sequence:
            events = list(events_of(page))
            for reader in self.readers:
                reader.add(events, size + _ITEM * len(events))

    def skip_to(self, session: Session) -> None:
        """For a state that was read from a snapshot. Readers get the events before it from storage."""
        if session.position > self.position:
            self._move_to(session)
            for reader in self.readers:
                reader.fall_behind()

    def _move_to(self, session: Session) -> None:
        self.flush()
        self.uid = session.uid
        self.position = session.position
        self.sequence = session.sequence
        self.root_closed = session.closed

    def delta(self, handle: str, task: int, now: int, text: str, offset: int, part: Part | None = None) -> None:
        held = self._held
        if held and held.is_continued_by(handle, part, offset):
            held.text += text
            return
        self.flush()
        self._held = Delta(handle, task, now, text, offset, part)
        if len(self.readers) > _FEW:
            # Deltas that arrive together are handed to the many readers once.
            asyncio.get_running_loop().call_soon(self.flush)
        else:
            self.flush()

    def flush(self) -> None:
        delta = self._held
        self._held = None
        if delta:
            for reader in self.readers:
                if reader.wants.includes(delta):
                    reader.add_delta(delta)

    def end(self, refusal: Refusal) -> None:
        """Readers get what they have waiting, and then the refusal."""
        for reader in self.readers:
            reader.refusal = refusal
            reader.wake()


class Reader:
    def __init__(self, feed: EventFeed, queries: Queries, after: int, wants: Deltas, so_far: Iterable[Delta]) -> None:
        """`so_far` has what has arrived of the replies in flight."""
        self.feed = feed
        self._queries = queries
        self.sequence = after
        self.wants = wants
        self.refusal: Refusal | None = None
        # While the reader waits in `read`, each delta is offered to this first, which says whether it took it.
        self.shortcut: Callable[[Delta], bool] | None = None
        # Events up to `_stored_until` are read from storage; later ones gather in `_waiting`.
        self._stored_until = feed.sequence
        self._waiting: list[Event | Delta] = [delta for delta in so_far if wants.includes(delta)]
        self._size = 0
        self._fell_behind = self._woken = False
        self._sleeper: asyncio.Future[None] | None = None
        self._last_read = 0.0
        # What has arrived includes the held delta, so it goes out before this reader joins.
        feed.flush()
        feed.readers.add(self)

    def close(self) -> None:
        self.feed.readers.discard(self)

    def add(self, items: Iterable[Event | Delta], size: int) -> None:
        if self._fell_behind:
            return
        if self._size > _BACKLOG:
            self.fall_behind()
        else:
            self._waiting += items
            self._size += size
            self.wake()

    def fall_behind(self) -> None:
        self._fell_behind = True
        self._waiting = []
        self.wake()

    def add_delta(self, delta: Delta) -> None:
        """Readers share the delta, so merging makes a new one."""
        if self.shortcut and self._sleeper and not self._sleeper.done() and self.shortcut(delta):
            return
        last = self._waiting[-1] if self._waiting else None
        if isinstance(last, Delta) and last.is_continued_by(delta.handle, delta.part, delta.offset):
            self._waiting[-1] = Delta(last.handle, last.task, last.time, last.text + delta.text, last.offset, last.part)
            self.add((), len(delta.text))
        else:
            self.add((delta,), len(delta.text) + _ITEM)

    def wake(self) -> None:
        self._woken = True
        if self._sleeper and not self._sleeper.done():
            self._sleeper.set_result(None)

    async def read(self) -> list[Event | Delta]:
        """Whatever has come since the last read. It waits for that, or for `wake`, and may then give nothing."""
        if self.sequence >= self._stored_until and not self._fell_behind:
            if not (self._waiting or self._woken or self.refusal):
                self._sleeper = asyncio.get_running_loop().create_future()
                await self._sleeper
            if pause := pause_between_writes(len(self.feed.readers)):
                if (left := self._last_read + pause - time.monotonic()) > 0:
                    await asyncio.sleep(left)
                self._last_read = time.monotonic()
        self._woken = False
        if self._fell_behind:
            self._fell_behind = False
            self._size = 0
            self._stored_until = self.feed.sequence
        if self.sequence < self._stored_until:
            return await self._read_stored()
        items = self._waiting
        self._waiting = []
        self._size = 0
        if not items and self.refusal:
            raise self.refusal
        self.sequence = max(self.sequence, self.feed.sequence)
        return items

    async def _read_stored(self) -> list[Event | Delta]:
        after = self.sequence
        until = self._stored_until
        pages = await self._queries.pages_after(self.feed.uid, after)
        events = [event for page in pages for event in events_of(page) if after < event.sequence <= until]
        if not events or events[0].sequence != after + 1:
            # Its pages are being deleted, from the first one on.
            raise no_session(self.feed.session_id)
        self.sequence = events[-1].sequence
        return list(events)

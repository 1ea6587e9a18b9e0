"""One session's state, as far as this process has read it from the store: a snapshot, and the pages since."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial

from toolnexus_sidecar.core import fold, snapshots
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.records import Page
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.store import codec
from toolnexus_sidecar.store import snapshots as stored_snapshots
from toolnexus_sidecar.store.errors import BadSnapshot, Raced, StoreFailed, Unreadable
from toolnexus_sidecar.store.queries import Head, Queries

# At most this many pages are folded within a step's transaction, which on PostgreSQL holds the session's lock.
PAGES_WITHIN_A_STEP = 16
# A state that is further behind than this starts again from the snapshot.
_PAGES_TO_FOLLOW = 64
# The next snapshot is due once loading would read SNAPSHOT_AFTER bytes more than it needs to. Each record after the
# snapshot counts for _RECORD_COST. So a short run never gets one.
_RECORD_COST = 16 << 10
SNAPSHOT_AFTER = 2 << 20
# Loading must also read this many times the next snapshot's size. So a large state is not written again and again.
COST_PER_SNAPSHOT_BYTE = 3
# While a long journal is folded, snapshots only bound the memory, and are this many times further apart.
_LONG_FOLD_FACTOR = 4
_PAUSE_AFTER_FAILURE_SECONDS = 30.0


class StoredState:
    def __init__(self, context: Context, session_id: str) -> None:
        self._context = context
        self._session_id = session_id
        # None until it is loaded. During a step it is ahead of the store.
        self.session: Session | None = None
        # The store may hold something else than what was read from it, so the next step must load the session anew.
        self.is_stale = False
        self._snapshot_bytes = 0
        self._rough_size_of_snapshot = 0
        self._tail_bytes = 0
        self._tail_records = 0
        self._no_snapshot_before = 0.0
        self._snapshot_is_damaged = False
        self._snapshot_was_discarded = False

    @property
    def weight(self) -> int:
        """A measure of its memory, in bytes."""
        return self._snapshot_bytes + self._tail_bytes

    def drop(self) -> None:
        if self.session:
            self._context.transcripts.forget(self.session.uid)
            self._context.renderings.forget(self.session.uid)
        self.session = None
        self.is_stale = False
        self._start_tail(0, 0)

    def end_step(self, session: Session) -> None:
        session.history.forget_recalled()
        self._snapshot_was_discarded = False

    def count_page(self, page: Page, size: int) -> None:
        self._tail_bytes += size
        self._tail_records += len(page.records)

    def _start_tail(self, snapshot_bytes: int, rough_size: int) -> None:
        self._snapshot_bytes = snapshot_bytes
        self._rough_size_of_snapshot = rough_size
        self._tail_bytes = self._tail_records = 0

    # Loading

    def pages_behind(self, head: Head) -> int:
        session = self.session
        return head.position - (session.position if session and session.uid == head.uid else 0)

    async def load(self, head: Head, queries: Queries) -> Session:
        """Gives the state from which to fold up to the head: the one in memory, the snapshot, or an empty one."""
        if self.session and self.session.uid == head.uid and self.pages_behind(head) <= _PAGES_TO_FOLLOW:
            return self.session
        self.drop()
        has_long_journal = head.position > PAGES_WITHIN_A_STEP
        found = await stored_snapshots.read_snapshot(queries, head.uid) if has_long_journal else None
        session = Session(self._session_id)
        if found:
            session, size = found
            self._start_tail(size, snapshots.rough_size(session))
            await self.recall(session, queries, partial(snapshots.needs, session))
        self.session = session
        return session

    async def fold_up_to(
        self, session: Session, head: Head, queries: Queries, on_page: Callable[[Page, int], None], *, is_long: bool
    ) -> None:
        """`on_page` gets each page and its size, just after its fold. A long fold must be outside any transaction."""
        async for body in queries.page_bodies(head.uid, session.sequence, session.position, head.position):
            page = codec.decode(codec.PAGE, body)
            await self.recall(session, queries, partial(fold.needs, session, page))
            try:
                fold.fold(session, page)
            except Exception as error:
                damaged = BadSnapshot if session.history.saved_position else Unreadable
                raise damaged(f"page {page.position} cannot be folded ({type(error).__name__})") from error
            self.count_page(page, len(body))
            on_page(page, len(body))
            if is_long:
                session.history.forget_recalled()
                if self.snapshot_is_due(_LONG_FOLD_FACTOR):
                    await self.save_snapshot()
                # Other sessions get their turn.
                await asyncio.sleep(0)
        if session.position < head.position:
            raise Unreadable(f"the journal ends at page {session.position} of {head.position}")

    async def recall(self, session: Session, queries: Queries, needs: Callable[[], Iterable[HistoryKey]]) -> None:
        """Reads what `needs` names into memory. It is asked again after each read, as one item may name another."""
        history = session.history
        while missing := dict.fromkeys(session.missing(needs())):
            for key in missing:
                if key.kind is Kind.DEFINITION:
                    definition = self._context.definitions.get(key.name) or await queries.definition(key.name)
                    self._context.definitions[key.name] = definition
                    history.add_recalled(key, definition)
            items = [key for key in missing if key.kind is not Kind.DEFINITION]
            # Another replica may have saved a later snapshot. Up to the page in memory, that changes none of these.
            positions = range(history.saved_position, session.position + 1)
            async for key, body in stored_snapshots.read_items(queries, session.uid, items, positions):
                if body is None and key.kind is Kind.TASK and key.name in session.handles:
                    raise BadSnapshot(f"task {key.number} is missing from the history")
                history.add_recalled(key, None if body is None else stored_snapshots.decode_item(key, body))

    # Snapshots

    def snapshot_is_due(self, factor: int = 1) -> bool:
        if self.session is None or not self._tail_records:
            return False
        next_bytes = max(0, self._snapshot_bytes + snapshots.rough_size(self.session) - self._rough_size_of_snapshot)
        if self.weight - next_bytes + _RECORD_COST * self._tail_records < factor * SNAPSHOT_AFTER:
            return False
        if self.weight < COST_PER_SNAPSHOT_BYTE * next_bytes:
            return False
        return self._context.health.ok and time.monotonic() >= self._no_snapshot_before

    async def save_snapshot(self) -> None:
        """Moves the history to the store. Raises Raced where the state must be loaded anew."""
        session = self.session
        assert session is not None
        body = stored_snapshots.encode(session)
        try:
            await self._write_snapshot(session, body)
        except StoreFailed as error:
            # Nothing depends on it. A disk that has room for steps but not for this must not fail again and again.
            self._no_snapshot_before = time.monotonic() + _PAUSE_AFTER_FAILURE_SECONDS
            self._context.health.failed(error)
            return
        snapshots.forget_history(session)
        self._start_tail(len(body), snapshots.rough_size(session))

    async def _write_snapshot(self, session: Session, body: bytes) -> None:
        writes = stored_snapshots.saving(session, body)
        transaction = await self._context.store.begin(self._session_id, write=True, want_head=True)
        try:
            head = transaction.head
            assert head is not None
            stored = await stored_snapshots.stored_position(transaction.queries, session.uid)
            is_current = head.uid == session.uid and head.position >= session.position and not self.is_stale
            if not (is_current and session.history.saved_position <= stored <= session.position):
                raise Raced("the session or its snapshot has changed")
            if stored < session.position:
                await transaction.write(writes)
        finally:
            await transaction.close()

    def note_damaged_snapshot(self) -> bool:
        """False where it was made anew since the last step that succeeded, so that the damage is in the journal."""
        self._snapshot_is_damaged = not self._snapshot_was_discarded
        return self._snapshot_is_damaged

    async def discard_damaged_snapshot(self, uid: str) -> None:
        if not self._snapshot_is_damaged:
            return
        transaction = await self._context.store.begin(self._session_id, write=True, want_head=False)
        try:
            await transaction.write(stored_snapshots.discarding(uid))
        finally:
            await transaction.close()
        self._snapshot_is_damaged = False
        self._snapshot_was_discarded = True

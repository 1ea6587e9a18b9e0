"""One PostgreSQL transaction for the steps of many sessions.

A group is two messages: BEGIN with the locks of all its sessions, and all their writes with COMMIT. Between the two,
each session catches up and decides as if it had the transaction to itself. Nothing outlives the transaction. That suits
a transaction pooler, and it leaves a replica that is paused mid-step idle in its transaction, which the server ends.
"""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from toolnexus_sidecar.store import postgres_writes
from toolnexus_sidecar.store.errors import Raced, StoreFailed
from toolnexus_sidecar.store.postgres_link import BEGIN, LAPSED, NOW, Connection, LockTimedOut
from toolnexus_sidecar.store.postgres_pool import ConnectionLost, Pool
from toolnexus_sidecar.store.postgres_writes import Writes
from toolnexus_sidecar.store.queries import REGISTRY_VERSION
from toolnexus_sidecar.store.statements import Statement

_MOST_STEPS = 64
# A group costs much the same however many steps it has. So for each other session that was just writing, groups start
# this much further apart. A session that has the store to itself never waits.
_GATHER_SECONDS = 0.003
_LONGEST_GATHER_SECONDS = 0.03
# After waiting this long for one row, such as an account's, a group breaks up, so that only those wait who need it.
_GROUP_LOCK_MS = 500
# The first {} is for the id of a transaction that writes, and the second for its locking clause.
_HEADS = (
    f"SELECT asked, ({REGISTRY_VERSION}), {NOW}, {{}}, s.*,"
    " CASE WHEN s.uid IS NULL THEN (SELECT true FROM sidecar_sessions WHERE id = asked) END"
    " FROM json_array_elements_text(?::json) asked LEFT JOIN LATERAL"
    f" (SELECT uid, position, idle_since, owner, epoch, CASE WHEN owner IS NOT NULL THEN {LAPSED} END"
    " FROM sidecar_sessions WHERE id = asked {}) s ON true"
)
_LOCKED_HEADS = _HEADS.format("pg_current_xact_id()::text", "FOR UPDATE SKIP LOCKED")
_UNLOCKED_HEADS = _HEADS.format("''", "")


class HeadRow(NamedTuple):
    """How a session stands in the store as a step begins."""

    session_id: str
    registry_version: int
    database_time: int
    transaction_id: str
    # These six are None where the session does not exist, or could not be locked.
    uid: str | None
    position: int
    idle_since: int | None
    owner: str | None
    epoch: int
    has_lapsed: bool | None
    # Another transaction has the session's row.
    is_taken: bool | None


class GroupFailed(Raced):
    """Nothing was stored, and the cause may lie with any one of the group's steps. Each should commit alone."""


def _heads(sql: str, session_ids: Sequence[str]) -> Statement:
    return sql, (msgspec.json.encode(session_ids).decode(),)


async def read_head(pool: Pool, session_id: str) -> HeadRow:
    """For a step that only reads."""
    return HeadRow(*(await pool.run(_heads(_UNLOCKED_HEADS, [session_id])))[0])


class Seat:
    """One step's place in a group. The group commits once every step has either given its writes or left."""

    __slots__ = ("_committed", "_group", "head", "is_open", "session_id", "writes")

    def __init__(self, group: "Group", session_id: str) -> None:
        self._group = group
        self.session_id = session_id
        self.head: asyncio.Future[HeadRow] = asyncio.get_running_loop().create_future()
        self.is_open = True
        self.writes: Writes | None = None
        self._committed: asyncio.Future[None] | None = None

    async def fetch(self, sql: str, values: Sequence[Any]) -> list[Any]:
        return await self._group.fetch(sql, values)

    def commit(self, writes: Writes) -> asyncio.Future[None]:
        self.writes = writes
        self._committed = asyncio.get_running_loop().create_future()
        self.leave()
        return self._committed

    def leave(self) -> None:
        if self.is_open:
            self.is_open = False
            self._group.seat_closed()

    def end(self, error: Exception | None) -> None:
        """The transaction is over."""
        self.writes = None
        for future in (self.head, self._committed):
            if future is not None and not future.done():
                if error:
                    # Each step gets an error of its own, since raising one adds the step's frames to it.
                    future.set_exception(copy.copy(error).with_traceback(error.__traceback__))
                elif future is self._committed:
                    self._committed.set_result(None)


class Group:
    def __init__(self, pool: Pool, lock_ms: int, was_committed: Callable[[str, int | None], Awaitable[bool]]) -> None:
        self._pool = pool
        self._lock_ms = lock_ms
        self._was_committed = was_committed
        self.seats: list[Seat] = []
        self._open_seats = 0
        self._all_closed = asyncio.Event()
        self._connection: Connection | None = None

    def seat(self, session_id: str) -> Seat:
        self.seats.append(seat := Seat(self, session_id))
        self._open_seats += 1
        self._all_closed.clear()
        return seat

    def seat_closed(self) -> None:
        self._open_seats -= 1
        if not self._open_seats:
            self._all_closed.set()

    async def fetch(self, sql: str, values: Sequence[Any]) -> list[Any]:
        # A replica that is paused while it receives many rows is not idle, and must lose its locks all the same.
        return await self._send([("SET LOCAL tcp_user_timeout = ?", (self._lock_ms,)), (sql, values)])

    async def _send(self, batch: Sequence[Statement]) -> list[Any]:
        assert self._connection is not None
        return await self._pool.send(self._connection, batch)

    async def run(self, *, waits_for_lock: bool) -> None:
        """`waits_for_lock` is for a group of one."""
        failure = None
        try:
            self._connection = await self._pool.borrow()
            try:
                boot_token = self._pool.server.boot_token
                transaction_id = await self._lock(waits_for_lock)
                await self._all_closed.wait()
                await self._commit(transaction_id, boot_token)
            finally:
                await self._pool.give_back(self._connection)
        except Exception as error:
            failure = error
        while self.seats:
            self.seats.pop(0).end(failure)

    async def _lock(self, waits: bool) -> str:
        """Gives each step its head, and returns the transaction's id."""
        session_ids = [seat.session_id for seat in self.seats]
        batch: list[Statement] = [(BEGIN, ()), ("SET LOCAL idle_in_transaction_session_timeout = ?", (self._lock_ms,))]
        if waits:
            batch.append(("SELECT 1 FROM sidecar_sessions WHERE id = ? FOR UPDATE", session_ids))
        heads = {row[0]: HeadRow(*row) for row in await self._send([*batch, _heads(_LOCKED_HEADS, session_ids)])}
        for seat in self.seats:
            if not seat.head.done():
                seat.head.set_result(heads[seat.session_id])
        return heads[session_ids[0]].transaction_id

    async def _commit(self, transaction_id: str, boot_token: int | None) -> None:
        all_writes = [seat.writes for seat in self.seats if seat.writes is not None]
        is_shared = len(all_writes) > 1
        opening: list[Statement] = [("SET LOCAL lock_timeout = ?", (_GROUP_LOCK_MS,))] if is_shared else []
        message: list[Statement] = []
        try:
            for message in postgres_writes.messages(all_writes):
                await self._send([*opening, *message])
                opening = []
        except ConnectionLost:
            if message[-1] != postgres_writes.COMMIT or not await self._was_committed(transaction_id, boot_token):
                raise
        except Exception as error:
            # After any other failure of the store, nobody knows whether the commit took effect.
            if is_shared and (isinstance(error, LockTimedOut) or not isinstance(error, StoreFailed)):
                raise GroupFailed(str(error)) from None
            raise


class Groups:
    """Gathers the steps that begin at about the same time."""

    def __init__(self, new_group: Callable[[], Group]) -> None:
        self._new_group = new_group
        self._gathering: Group | None = None
        self._timer: asyncio.Handle | None = None
        # The groups that have begun, each with its number of steps.
        self._running: dict[asyncio.Task[None], int] = {}
        self._last_size = 1
        self._last_began = 0.0

    def join(self, session_id: str) -> Seat:
        if self._gathering is None:
            self._gathering = self._new_group()
            others = self._last_size - 1 + sum(size for task, size in self._running.items() if not task.done())
            pause = min(others * _GATHER_SECONDS, _LONGEST_GATHER_SECONDS)
            left = self._last_began + pause - time.monotonic()
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(left, self._begin) if left > 0 else loop.call_soon(self._begin)
        seat = self._gathering.seat(session_id)
        if len(self._gathering.seats) == _MOST_STEPS:
            self._begin()
        return seat

    def alone(self, session_id: str, *, waits_for_lock: bool) -> Seat:
        group = self._new_group()
        seat = group.seat(session_id)
        # It may wait long for its lock, and must not keep other groups further apart meanwhile.
        self._run(group, counts_for=0, waits_for_lock=waits_for_lock)
        return seat

    def _begin(self) -> None:
        assert self._gathering is not None and self._timer is not None
        self._timer.cancel()
        self._last_size = len(self._gathering.seats)
        self._last_began = time.monotonic()
        self._run(self._gathering, counts_for=self._last_size, waits_for_lock=False)
        self._gathering = None

    def _run(self, group: Group, *, counts_for: int, waits_for_lock: bool) -> None:
        task = asyncio.create_task(group.run(waits_for_lock=waits_for_lock))
        self._running[task] = counts_for
        task.add_done_callback(self._running.pop)

"""The PostgreSQL store. Its transactions, row locks and clock do all the coordinating between replicas."""

import asyncio
import logging
import os
import re
import secrets
import socket
import time
from collections.abc import AsyncIterator, Collection, Sequence
from functools import partial
from typing import Any, Self

from toolnexus_sidecar.core.definitions import Offer
from toolnexus_sidecar.store import codec, statements
from toolnexus_sidecar.store.errors import CannotOpen, StoreFailed
from toolnexus_sidecar.store.postgres_groups import Group, Groups
from toolnexus_sidecar.store.postgres_link import (
    LAPSED,
    NOW,
    SHARED_CONTENT,
    Connection,
    connect,
    connect_migrated,
    send,
    translated,
)
from toolnexus_sidecar.store.postgres_pool import Pool, Server
from toolnexus_sidecar.store.postgres_steps import Steps
from toolnexus_sidecar.store.purging import PurgeBatch
from toolnexus_sidecar.store.queries import Queries, decode_views
from toolnexus_sidecar.store.shared import ERASED_SECONDS, HandleChanges, SharedStore, SharedTransaction
from toolnexus_sidecar.store.statements import Statement

_CHANNEL = "toolnexus_sidecar"
_STEP_CONNECTIONS = 16
_STATUS_SECONDS = 0.005
_UPKEEP_CONNECTIONS = 3
_PATIENCE_SECONDS = 10.0
# However short the lease, a step may keep its session locked for this long.
_LEAST_LOCK_MS = 1000
# The driver gives no SQLSTATE for a connection that was refused.
_CROWDED = re.compile("too many (clients|connections)|connection slots are reserved|no more connections")
_TRANSACTION_STATUS = "SELECT pg_xact_status(?::xid8), (SELECT token FROM sidecar_boot)"
_HOLDING = "INSERT INTO sidecar_holds {} ON CONFLICT (held) DO UPDATE SET held_until = excluded.held_until"
_HOLD = _HOLDING.format(f"SELECT unnest(?::text[]), {NOW} + ?")
_LAPSED_OFFERS = (
    "FROM sidecar_registry WHERE kind = 'offers'"
    f" AND NOT EXISTS (SELECT 1 FROM sidecar_holds WHERE held = name AND held_until >= {NOW})"
)
# A try for a lock succeeds only where its holder's connection has closed. A restart closes all, and so says nothing.
_CLOSED_LIFELINES = (
    "SELECT lock, replica FROM sidecar_lifelines WHERE CASE WHEN server_started = pg_postmaster_start_time()"
    " THEN pg_try_advisory_xact_lock_shared(lock) END"
)
_DROP_LIFELINE = "DELETE FROM sidecar_lifelines WHERE lock = ?"
_UNSEEN = "written >= pg_snapshot_xmin(?::pg_snapshot) AND NOT pg_visible_in_snapshot(written, ?::pg_snapshot)"


async def _is_direct(connection: Connection) -> bool:
    """Whether nothing stands between this process and the server that could close the connection while both live.

    A pooler gives its clients made-up process ids, and through a proxy the server sees another port than this end has.
    """
    [(pid, port)] = await send(connection, [("SELECT pg_backend_pid(), inet_client_port()", ())])
    with socket.socket(fileno=os.dup(connection.fileno())) as end:
        own_port = None if end.family == socket.AF_UNIX else end.getsockname()[1]
    return bool(pid == connection.info.backend_pid and port == own_port)


class PostgresStore(SharedStore):
    def __init__(self, url: str, lease_ms: int) -> None:
        self._url = url
        self.server = Server(url)
        self.lease_ms = lease_ms
        # How long a replica that is paused mid-step keeps its row locks, and so how long another step may wait.
        lock_ms = max(lease_ms, _LEAST_LOCK_MS)
        self.replica = secrets.token_hex(8)
        self._pool = Pool(self.server, _STEP_CONNECTIONS, lock_ms / 1000 + _PATIENCE_SECONDS)
        # Leases are renewed on connections of their own, so that no load of steps can starve them.
        self._upkeep = Pool(self.server, _UPKEEP_CONNECTIONS, _PATIENCE_SECONDS)
        self.queries = Queries(lambda sql, values: self._pool.run((sql, values)))
        groups = Groups(partial(Group, self._pool, lock_ms, self._was_committed))
        self._steps = Steps(self._pool, groups, self.queries, self.replica, lease_ms)

    @classmethod
    async def open(cls, url: str, lease_ms: int) -> Self:
        # The pool warns of every connection that it replaces; the engine reports an outage once.
        logging.getLogger("psycopg").setLevel(logging.ERROR)
        store = cls(url, lease_ms)
        async with await connect_migrated(url) as connection:
            try:
                await store.server.has_restarted(connection)
            except StoreFailed as error:
                raise CannotOpen(f"cannot open the PostgreSQL store: {error}") from None
        await store._pool.open()
        await store._upkeep.open()
        return store

    async def _do(self, sql: str, *values: Any) -> list[Any]:
        return await self._upkeep.run((sql, values))

    async def begin(
        self,
        session_id: str,
        *,
        write: bool,
        want_head: bool,
        lease_epoch: int = 0,
        may_claim: bool = False,
        may_share: bool = False,
    ) -> SharedTransaction:
        if write:
            return await self._steps.lock(session_id, lease_epoch, may_claim, alone=not may_share)
        return await self._steps.read(session_id, lease_epoch)

    async def _was_committed(self, transaction_id: str, boot_token: int | None) -> bool:
        """For a transaction whose connection was lost as it committed. Raises StoreFailed where that stays open."""
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < give_up:
            [(status, token)] = await self._do(_TRANSACTION_STATUS, transaction_id)
            if token != boot_token:
                # The id may have been given to another transaction since.
                raise StoreFailed("the database has crashed or failed over")
            if status == "committed":
                # It may not have reached a synchronous standby. A later commit returns only once it has.
                await self._upkeep.run(*statements.probing(0))
            if status in ("committed", "aborted"):
                return bool(status == "committed")
            await asyncio.sleep(_STATUS_SECONDS)
        raise StoreFailed("a connection was lost, and its transaction has not ended")

    async def write(self, writes: list[Statement]) -> None:
        await self._pool.run(*writes)

    async def purge(self, batch: PurgeBatch) -> None:
        writes: list[Statement] = []
        if batch.handles:
            select, values = batch.handles
            writes.append((f"INSERT INTO sidecar_erased_handles (body) {select}", values))
        if batch.deletes_shared:
            writes.append(("SELECT pg_advisory_xact_lock(?)", (SHARED_CONTENT,)))
        await self.write(writes + batch.deletions)

    async def probe(self) -> None:
        pools = (self._pool, self._upkeep)
        crowded = False
        try:
            # Not through a pool, which would wait for a connection where this should fail at once.
            await self.server.has_restarted_on_new_connection()
        except StoreFailed as error:
            if not (crowded := bool(_CROWDED.search(str(error)))):
                for pool in pools:
                    pool.refuse(str(error))
                raise
        for pool in pools:
            # After a restart of the server, every idle connection is dead. If it is crowded, no new one can be had.
            await pool.resume(reconnect=not crowded)
        await super().probe()

    async def tidy(self) -> None:
        await self._do(
            f"DELETE FROM sidecar_erased_handles WHERE erased_at < clock_timestamp() - interval '{ERASED_SECONDS} s';"
            " DELETE FROM sidecar_holds WHERE held IN"
            f" (SELECT held FROM sidecar_holds WHERE held_until < {NOW} FOR UPDATE SKIP LOCKED)"
        )

    async def close(self) -> None:
        await self._pool.close()
        await self._upkeep.close()

    async def now(self) -> int:
        return int((await self._do(f"SELECT {NOW}"))[0][0])

    async def renew(self, uids: Collection[str]) -> set[str]:
        leases = (
            f"SELECT uid || '/' || epoch, {NOW} + ? FROM sidecar_sessions"
            f" WHERE uid = ANY (?::text[]) AND owner = ? AND NOT {LAPSED} ORDER BY uid"
        )
        renewing = _HOLDING.format(leases) + " RETURNING split_part(held, '/', 1)"
        return {uid for (uid,) in await self._do(renewing, self.lease_ms, list(uids), self.replica)}

    async def release(self) -> int:
        own = "FROM sidecar_sessions WHERE active = 1 AND owner = ?"
        releasing = f"UPDATE sidecar_sessions SET owner = NULL WHERE uid IN (SELECT uid {own} FOR UPDATE SKIP LOCKED)"
        return int((await self._do(f"{releasing}; SELECT count(*) {own}", self.replica, self.replica))[0][0])

    async def claim(self, most: int, clock_jump_ms: int, accounts: list[str] | None = None) -> list[str]:
        # now() holds still within a statement, which lets the indexes serve.
        now = "(extract(epoch FROM now()) * 1000)::bigint"
        paid_by, more = ("AND account = ANY (?::text[])", [accounts]) if accounts else ("", [])
        rows = await self._do(
            f"UPDATE sidecar_sessions SET owner = ?, epoch = epoch + 1, lease_until = {NOW} + ? WHERE uid IN"
            " (SELECT uid FROM sidecar_sessions"
            f" WHERE (active = 1 OR due_at <= {now} OR due_set_at > {now} + ?) {paid_by}"
            f" AND (owner IS NULL OR {LAPSED}) LIMIT ? FOR UPDATE SKIP LOCKED) RETURNING id",
            *(self.replica, self.lease_ms, clock_jump_ms, *more, most),
        )
        return [session_id for (session_id,) in rows]

    async def positions(self, uids: Collection[str]) -> dict[str, int]:
        return dict(
            await self._do("SELECT uid, position FROM sidecar_sessions WHERE uid = ANY (?::text[])", list(uids))
        )

    async def sessions_without_host(self, tools: Collection[str], most: int) -> list[tuple[str, int, list[str]]]:
        return await self._do(
            "SELECT id, position, string_to_array(waiting, ' ') FROM sidecar_sessions"
            " WHERE active = 1 AND waiting IS NOT NULL"
            " AND owner IS DISTINCT FROM ? AND string_to_array(waiting, ' ') && ?::text[] ORDER BY uid LIMIT ?",
            *(self.replica, list(tools), most),
        )

    async def hold(self, ids: Collection[str], for_ms: int) -> None:
        await self._do(_HOLD, sorted(ids), for_ms)

    def offering(self, process: str, offers: Sequence[Offer], for_ms: int) -> list[Statement]:
        if not offers:
            return [(statements.UNREGISTER, ("offers", process))]
        return [(statements.REGISTER, ("offers", process, codec.encode(offers))), (_HOLD, ([process], for_ms))]

    async def drop_lapsed_offers(self) -> None:
        if await self._do(f"SELECT 1 {_LAPSED_OFFERS}"):
            await self._upkeep.run(statements.new_registry_version(), (f"DELETE {_LAPSED_OFFERS}", ()))

    async def held_for(self, invocation_id: str) -> int:
        rows = await self._do(f"SELECT held_until - {NOW} FROM sidecar_holds WHERE held = ?", invocation_id)
        return max(0, int(rows[0][0])) if rows else 0

    async def handle_changes(self, mark: str) -> HandleChanges:
        """A serial column would not do: its values are taken in one order and committed in another."""
        snapshot = "SELECT 0, convert_to(pg_current_snapshot()::text, 'UTF8')"
        changes = (
            f" UNION ALL SELECT 1, body FROM sidecar_handles WHERE {_UNSEEN}"
            f" UNION ALL SELECT 2, body FROM sidecar_erased_handles WHERE {_UNSEEN}"
        )
        rows = await self._pool.run((snapshot + changes, [mark] * 4) if mark else (snapshot, ()))
        (new_mark,), changed, erased = ([body for kind, body in rows if kind == wanted] for wanted in range(3))
        return HandleChanges(new_mark.decode(), decode_views(changed), decode_views(erased))

    async def hint(self, text: str) -> None:
        # Nothing waits for the disk on behalf of a hint.
        await self._do("SET LOCAL synchronous_commit = off; SELECT pg_notify(?, ?)", _CHANNEL, f"{self.replica} {text}")

    async def hints(self) -> AsyncIterator[str]:
        with translated():
            async with await connect(self._url) as connection:
                await connection.execute(f"LISTEN {_CHANNEL}")
                await self._make_lifeline(connection)
                async for notice in connection.notifies():
                    sender, _, text = notice.payload.partition(" ")
                    if sender != self.replica:
                        yield text

    async def _make_lifeline(self, connection: Connection) -> None:
        """Takes an advisory lock that lasts as long as the connection, and tells the other replicas of it."""
        if await _is_direct(connection):
            lock = secrets.randbits(63)
            stale = "DELETE FROM sidecar_lifelines WHERE replica = ? OR server_started <> pg_postmaster_start_time()"
            telling = "INSERT INTO sidecar_lifelines VALUES (?, ?, pg_postmaster_start_time())"
            locking = "SELECT pg_advisory_lock(?)"
            await send(connection, [(locking, (lock,)), (stale, (self.replica,)), (telling, (lock, self.replica))])

    async def closed_lifelines(self) -> list[int]:
        closed = []
        for lock, replica in await self._do(_CLOSED_LIFELINES):
            if replica == self.replica:
                await self._do(_DROP_LIFELINE, lock)
            else:
                closed.append(lock)
        return closed

    async def release_dead(self, lifeline: int) -> None:
        await self._do(
            f"WITH dead AS ({_DROP_LIFELINE} RETURNING replica) UPDATE sidecar_sessions SET owner = NULL WHERE uid IN"
            " (SELECT uid FROM sidecar_sessions WHERE active = 1 AND owner = (SELECT replica FROM dead)"
            " FOR UPDATE SKIP LOCKED)",
            lifeline,
        )

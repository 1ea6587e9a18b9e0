"""The PostgreSQL store. Its transactions, row locks and clock do all the coordinating between replicas.

A step is two messages: BEGIN with the lock, and the writes with COMMIT. The driver quotes the values, so that several
statements fit one message, and nothing outlives a transaction: that suits a transaction pooler, and it leaves a
replica that is paused mid-step idle in its transaction, which the server then ends.
"""

import asyncio
import contextlib
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any, Self

from toolnexus_sidecar.core.definitions import Offer
from toolnexus_sidecar.core.ready import Append
from toolnexus_sidecar.store import accounts, attachments, codec, statements
from toolnexus_sidecar.store.errors import CannotOpen, StoreFailed
from toolnexus_sidecar.store.postgres_link import BEGIN, Connection, connect, connect_migrated, translated
from toolnexus_sidecar.store.postgres_pool import ConnectionLost, Pool, Server
from toolnexus_sidecar.store.purging import PurgeBatch
from toolnexus_sidecar.store.queries import REGISTRY_VERSION, Head, Queries, decode_views
from toolnexus_sidecar.store.shared import ERASED_SECONDS, HandleChanges, SharedStore, SharedTransaction
from toolnexus_sidecar.store.statements import Statement

_NOW = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_CHANNEL = "toolnexus_sidecar"
# An advisory lock, which keeps a definition or an attachment from being erased while a session starts to use it.
_SHARED_CONTENT = int.from_bytes(b"tnxsdefs")
_MESSAGE_BYTES = 256 << 10
_STEP_CONNECTIONS = 16
# Of those, how many may wait for a session's lock. Further steps try again, and hold no connection meanwhile.
_WAITING_CONNECTIONS = 4
_RETRY_SECONDS = 0.005, 0.25
_UPKEEP_CONNECTIONS = 3
_PATIENCE_SECONDS = 10.0
# However short the lease, a step may keep its session locked for this long.
_LEAST_LOCK_MS = 1000
# The driver gives no SQLSTATE for a connection that was refused.
_CROWDED = re.compile("too many (clients|connections)|connection slots are reserved|no more connections")
_LAPSED = (
    f"(lease_until < {_NOW} AND NOT EXISTS"
    f" (SELECT 1 FROM sidecar_holds WHERE held = uid || '/' || epoch AND held_until >= {_NOW}))"
)
# Both begin with the registry's version and the database's time. {} is for the id of a transaction that writes.
_HEAD = (
    f"SELECT ({REGISTRY_VERSION}), {_NOW}, {{}}, uid, position, idle_since, owner, epoch, {_LAPSED}"
    " FROM sidecar_sessions WHERE id = ?"
)
_NO_HEAD = f"SELECT ({REGISTRY_VERSION}), {_NOW}, {{}}, EXISTS (SELECT 1 FROM sidecar_sessions WHERE id = ?)"
_TRANSACTION_STATUS = "SELECT pg_xact_status(?::xid8), (SELECT token FROM sidecar_boot)"
_HOLDING = "INSERT INTO sidecar_holds {} ON CONFLICT (held) DO UPDATE SET held_until = excluded.held_until"
_HOLD = _HOLDING.format(f"SELECT unnest(?::text[]), {_NOW} + ?")
_LAPSED_OFFERS = (
    "FROM sidecar_registry WHERE kind = 'offers'"
    f" AND NOT EXISTS (SELECT 1 FROM sidecar_holds WHERE held = name AND held_until >= {_NOW})"
)
_STAMPED = {
    sql: sql.replace(" SET ", " SET written = pg_current_xact_id(), ") for sql in (statements.HANDLE, statements.VIEW)
}
_UNSEEN = "written >= pg_snapshot_xmin(?::pg_snapshot) AND NOT pg_visible_in_snapshot(written, ?::pg_snapshot)"


class _Transaction(SharedTransaction):
    def __init__(self, store: "PostgresStore", connection: Connection) -> None:
        self._store = store
        self._lock_ms = store.lock_ms
        self._connection: Connection | None = connection
        self._id = ""
        self._boot_token = store.server.boot_token
        self._uid = ""
        self._opened = False
        self._locked = False
        # Some replica has the session's lease, and this replica has it under the epoch that it knows.
        self._leased = False
        self._keeps_lease = False

    @property
    def queries(self) -> Queries:
        return Queries(self._fetch)

    async def _send(self, batch: list[Statement]) -> list[Any]:
        assert self._connection is not None
        return await self._store.steps.send(self._connection, batch)

    async def _fetch(self, sql: str, values: Sequence[Any]) -> list[Any]:
        # A replica that is paused while it receives many rows is not idle, and must lose its lock all the same.
        patience: list[Statement] = [("SET LOCAL tcp_user_timeout = ?", (self._lock_ms,))]
        return await self._send([*(patience if self._locked else ()), (sql, values)])

    async def wait_for_lock(self, session_id: str) -> None:
        lock = ("SELECT 1 FROM sidecar_sessions WHERE id = ? FOR UPDATE", (session_id,))
        await self._send([*self._opening(), lock])

    def _opening(self) -> list[Statement]:
        opened = self._opened
        self._opened = True
        return [] if opened else [(BEGIN, ()), ("SET LOCAL idle_in_transaction_session_timeout = ?", (self._lock_ms,))]

    async def start(self, session_id: str, write: bool, lease_epoch: int, may_claim: bool) -> bool:
        """False where the session is another transaction's for now."""
        own_id = "pg_current_xact_id()::text" if write else "''"
        if write:
            locking = (_HEAD.format(own_id) + " FOR UPDATE SKIP LOCKED", (session_id,))
            rows = await self._send([*self._opening(), locking])
        else:
            rows = await self._send([(_HEAD.format(own_id), (session_id,))])
        self._locked = write
        [row] = rows or await self._send([(_NO_HEAD.format(own_id), (session_id,))])
        self.registry_version, self.database_time, self._id = row[:3]
        if not rows:
            self.head = Head()
            self.lease_epoch = int(write and may_claim)
            exists = row[3]
            return not exists
        self.head = Head(*row[3:6])
        self._uid = self.head.uid
        owner, stored_epoch, lapsed = row[6:]
        self._leased = owner is not None
        mine = owner == self._store.replica
        if mine and lease_epoch == stored_epoch:
            # The row stays locked until the append, so the epoch cannot change in between.
            self.lease_epoch = lease_epoch
            self._keeps_lease = True
        elif write and may_claim and (owner is None or mine or lapsed):
            self.lease_epoch = stored_epoch + 1
        return True

    async def commit(self, append: Append | None, page_body: bytes, *, active: bool, otherwise_idle: bool) -> None:
        if not self._locked:
            return
        writes: list[Statement] = []
        if append:
            self._uid = append.session.uid
            if append.definitions or append.attachments:
                writes.append(("SELECT pg_advisory_xact_lock_shared(?)", (_SHARED_CONTENT,)))
            writes += [(_STAMPED.get(sql, sql), row) for sql, row in statements.appending(append, page_body)]
            writes += attachments.adding(self._uid, append.attachments)
        if active and self.lease_epoch and not self._keeps_lease:
            lease = f"UPDATE sidecar_sessions SET owner = ?, epoch = ?, lease_until = {_NOW} + ? WHERE uid = ?"
            writes.append((lease, (self._store.replica, self.lease_epoch, self._store.lease_ms, self._uid)))
        elif self._leased and not active:
            writes.append(("UPDATE sidecar_sessions SET owner = NULL WHERE uid = ?", (self._uid,)))
        if append and (account_id := append.session.view.account):
            writes += accounts.for_page(account_id, self._uid, append.page)
        await (self.write(writes) if append and append.attachments else self._commit(writes))

    async def write(self, writes: list[Statement]) -> None:
        """These may be megabytes, and the driver takes ten times a message's size to quote it. So they go in parts."""
        message: list[Statement] = []
        size = 0
        for statement in writes:
            if size > _MESSAGE_BYTES:
                await self._send(message)
                message = []
                size = 0
            message.append(statement)
            size += sum(len(value) for value in statement[1] if isinstance(value, bytes | memoryview))
        await self._commit(message)

    async def _commit(self, writes: list[Statement]) -> None:
        try:
            await self._send([*writes, ("COMMIT", ())])
        except ConnectionLost:
            if not await self._store.was_committed(self._id, self._boot_token):
                raise
        await self.close()

    async def close(self) -> None:
        connection = self._connection
        self._connection = None
        if connection:
            await self._store.steps.give_back(connection)


class PostgresStore(SharedStore):
    def __init__(self, url: str, lease_ms: int) -> None:
        self._url = url
        self.server = Server(url)
        self.lease_ms = lease_ms
        # How long a replica that is paused mid-step keeps its row lock, and so how long another step may wait.
        self.lock_ms = max(lease_ms, _LEAST_LOCK_MS)
        self.replica = secrets.token_hex(8)
        self.steps = Pool(self.server, _STEP_CONNECTIONS, self.lock_ms / 1000 + _PATIENCE_SECONDS)
        # Leases are renewed on connections of their own, so that no load of steps can starve them.
        self._upkeep = Pool(self.server, _UPKEEP_CONNECTIONS, _PATIENCE_SECONDS)
        self._waiting_room = asyncio.Semaphore(_WAITING_CONNECTIONS)
        self.queries = Queries(lambda sql, values: self.steps.run((sql, values)))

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
        await store.steps.open()
        await store._upkeep.open()
        return store

    async def _do(self, sql: str, *values: Any) -> list[Any]:
        return await self._upkeep.run((sql, values))

    async def begin(
        self, session_id: str, *, write: bool, want_head: bool, lease_epoch: int = 0, may_claim: bool = False
    ) -> SharedTransaction:
        """Behind a replica that is paused with many locks, steps that waited in the database would use up the pool."""
        give_up = time.monotonic() + self.steps.patience
        pause, longest_pause = _RETRY_SECONDS
        contended = False
        while True:
            transaction = _Transaction(self, await self.steps.borrow())
            try:
                with contextlib.suppress(ConnectionLost):
                    if contended and write and not self._waiting_room.locked():
                        async with self._waiting_room:
                            await transaction.wait_for_lock(session_id)
                    if await transaction.start(session_id, write, lease_epoch, may_claim):
                        return transaction
            except BaseException:
                await transaction.close()
                raise
            await transaction.close()
            if time.monotonic() > give_up:
                raise StoreFailed("a session's row stays locked")
            if contended:
                pause = min(2 * pause, longest_pause)
                await asyncio.sleep(pause)
            contended = True

    async def was_committed(self, transaction_id: str, boot_token: int | None) -> bool:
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
            await asyncio.sleep(_RETRY_SECONDS[0])
        raise StoreFailed("a connection was lost, and its transaction has not ended")

    async def write(self, writes: list[Statement]) -> None:
        await self.steps.run(*writes)

    async def purge(self, batch: PurgeBatch) -> None:
        writes: list[Statement] = []
        if batch.handles:
            select, values = batch.handles
            writes.append((f"INSERT INTO sidecar_erased_handles (body) {select}", values))
        if batch.deletes_shared:
            writes.append(("SELECT pg_advisory_xact_lock(?)", (_SHARED_CONTENT,)))
        await self.write(writes + batch.deletions)

    async def probe(self) -> None:
        pools = (self.steps, self._upkeep)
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
            f" (SELECT held FROM sidecar_holds WHERE held_until < {_NOW} FOR UPDATE SKIP LOCKED)"
        )

    async def close(self) -> None:
        await self.steps.close()
        await self._upkeep.close()

    async def now(self) -> int:
        return int((await self._do(f"SELECT {_NOW}"))[0][0])

    async def renew(self, uids: Collection[str]) -> set[str]:
        leases = (
            f"SELECT uid || '/' || epoch, {_NOW} + ? FROM sidecar_sessions"
            f" WHERE uid = ANY (?::text[]) AND owner = ? AND NOT {_LAPSED} ORDER BY uid"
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
            f"UPDATE sidecar_sessions SET owner = ?, epoch = epoch + 1, lease_until = {_NOW} + ? WHERE uid IN"
            " (SELECT uid FROM sidecar_sessions"
            f" WHERE (active = 1 OR due_at <= {now} OR due_set_at > {now} + ?) {paid_by}"
            f" AND (owner IS NULL OR {_LAPSED}) LIMIT ? FOR UPDATE SKIP LOCKED) RETURNING id",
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
        rows = await self._do(f"SELECT held_until - {_NOW} FROM sidecar_holds WHERE held = ?", invocation_id)
        return max(0, int(rows[0][0])) if rows else 0

    async def handle_changes(self, mark: str) -> HandleChanges:
        """A serial column would not do: its values are taken in one order and committed in another."""
        snapshot = "SELECT 0, convert_to(pg_current_snapshot()::text, 'UTF8')"
        changes = (
            f" UNION ALL SELECT 1, body FROM sidecar_handles WHERE {_UNSEEN}"
            f" UNION ALL SELECT 2, body FROM sidecar_erased_handles WHERE {_UNSEEN}"
        )
        rows = await self.steps.run((snapshot + changes, [mark] * 4) if mark else (snapshot, ()))
        (new_mark,), changed, erased = ([body for kind, body in rows if kind == wanted] for wanted in range(3))
        return HandleChanges(new_mark.decode(), decode_views(changed), decode_views(erased))

    async def hint(self, text: str) -> None:
        # Nothing waits for the disk on behalf of a hint.
        await self._do("SET LOCAL synchronous_commit = off; SELECT pg_notify(?, ?)", _CHANNEL, f"{self.replica} {text}")

    async def hints(self) -> AsyncIterator[str]:
        with translated():
            async with await connect(self._url) as connection:
                await connection.execute(f"LISTEN {_CHANNEL}")
                async for notice in connection.notifies():
                    sender, _, text = notice.payload.partition(" ")
                    if sender != self.replica:
                        yield text

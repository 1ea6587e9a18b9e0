"""Connections to PostgreSQL: how they are made, how the store is migrated, and what their errors mean."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg import AsyncClientCursor, AsyncConnection
from psycopg.conninfo import conninfo_to_dict

from toolnexus_sidecar.store.errors import AccountRefused, AttachmentGone, CannotOpen, Raced, StoreFailed
from toolnexus_sidecar.store.schema import MIGRATIONS, pending_statements
from toolnexus_sidecar.store.statements import Statement

Connection = AsyncConnection[Any]

BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
NOW = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
# Whether the lease in a row of sidecar_sessions has ended.
LAPSED = (
    f"(lease_until < {NOW} AND NOT EXISTS"
    f" (SELECT 1 FROM sidecar_holds WHERE held = uid || '/' || epoch AND held_until >= {NOW}))"
)
# An advisory lock, which keeps a definition or an attachment from being erased while a session starts to use it.
SHARED_CONTENT = int.from_bytes(b"tnxsdefs")
# Another, which replicas that start together take in turn.
_MIGRATING = int.from_bytes(b"tnxsmigr")
_DEFAULTS = {
    "application_name": "toolnexus-sidecar",
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
}


class LockTimedOut(StoreFailed):
    """A statement waited for a lock for longer than `lock_timeout`, and its transaction stored nothing."""


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (psycopg.errors.UniqueViolation, psycopg.errors.DeadlockDetected) as error:
        raise Raced(_reason(error)) from None
    except psycopg.errors.LockNotAvailable as error:
        raise LockTimedOut(_reason(error)) from None
    except psycopg.errors.CheckViolation as error:
        raise AccountRefused(_reason(error)) from None
    except psycopg.errors.NotNullViolation as error:
        # Only the use of an attachment can be NULL where it must not: see `store/attachments.py`.
        raise AttachmentGone(_reason(error)) from None
    except psycopg.Error as error:
        raise StoreFailed(_reason(error)) from None


def _reason(error: psycopg.Error) -> str:
    """Its first line: the rest may quote the statement, with users' content."""
    return str(error).partition("\n")[0][:300] or type(error).__name__


async def send(connection: Connection, batch: Sequence[Statement]) -> list[Any]:
    """Sends the statements as one message, and gives the rows of the last."""
    sql = "; ".join(sql for sql, _ in batch).replace("?", "%s")
    with translated():
        cursor = AsyncClientCursor(connection)
        try:
            await cursor.execute(sql, [value for _, values in batch for value in values])
        except psycopg.Error as error:
            if error.diag.severity_nonlocalized == "FATAL":
                # The server has ended the connection, which the driver may not have noticed yet.
                await connection.close()
            raise
        await cursor.set_result(-1)
        return [] if cursor.rownumber is None else await cursor.fetchall()


def options(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except psycopg.Error:
        raise CannotOpen("store is not a valid PostgreSQL URL") from None
    return {**_DEFAULTS, **given, "client_encoding": "UTF8", "autocommit": True, "prepare_threshold": None}


async def connect(url: str) -> Connection:
    with translated():
        return await AsyncConnection.connect(**options(url))


async def connect_migrated(url: str) -> Connection:
    """A connection to a store of the current format. Replicas that start together migrate it once."""
    try:
        connection = await connect(url)
        try:
            await _migrate(connection)
        except BaseException:
            await connection.close()
            raise
    except (StoreFailed, Raced) as error:
        # A password with a character that should have been escaped can end up in the host's name.
        password = re.search(r"://[^:/]*:(.+)@", url)
        reason = str(error)
        for part in filter(None, re.split(r"[@/]", password[1] if password else "")):
            reason = reason.replace(part, "[redacted]") if len(part) > 3 else reason
        raise CannotOpen(f"cannot open the PostgreSQL store: {reason}") from None
    return connection


async def _migrate(connection: Connection) -> None:
    [(encoding,)] = await send(connection, [("SELECT current_setting('server_encoding')", ())])
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise CannotOpen(f"the PostgreSQL database has the encoding {encoding}, which cannot hold all text: use UTF8")
    locking = [(BEGIN, ()), ("SELECT pg_advisory_xact_lock(?)", (_MIGRATING,))]
    [(exists,)] = await send(connection, [*locking, ("SELECT to_regclass('sidecar_meta') IS NOT NULL", ())])
    found = "SELECT number FROM sidecar_meta WHERE name = 'format'"
    rows = await send(connection, [(found, ())]) if exists else [(0,)]
    migration = pending_statements(rows[0][0], postgres=True, where="the PostgreSQL store")
    stamp = (
        "INSERT INTO sidecar_meta (name, number) VALUES ('format', ?)"
        " ON CONFLICT (name) DO UPDATE SET number = excluded.number"
    )
    writes: list[Statement] = [*((sql, ()) for sql in migration), (stamp, (len(MIGRATIONS),))] if migration else []
    await send(connection, [*writes, ("COMMIT", ())])

"""Moves a SQLite store into PostgreSQL, whole or not at all."""

import contextlib
import os
import secrets
import sqlite3
from pathlib import Path

import psycopg

from toolnexus_sidecar.store import sqlite_file, statements
from toolnexus_sidecar.store.errors import CannotOpen
from toolnexus_sidecar.store.postgres_link import Connection, connect_migrated
from toolnexus_sidecar.store.sqlite_file import Move

_RECEIPT = "SELECT number FROM sidecar_meta WHERE name = 'receipt'"
_NEW_RECEIPT = (
    "INSERT INTO sidecar_meta (name, number) VALUES ('receipt', ?)"
    " ON CONFLICT (name) DO UPDATE SET number = excluded.number"
)
_TABLES = (
    "sessions",
    "journal",
    "handles",
    "labels",
    "definitions",
    "uses",
    "attachments",
    "attachment_uses",
    "snapshots",
    "history",
    "erasing",
    "accounts",
    "spend",
    "registry",
)


async def transfer(path: Path, url: str) -> int:
    """Gives the number of sessions. The file must not be in use, and the database must be unused.

    The file is marked before the database commits, so that no crash leaves both fit to be served.
    """
    if not path.is_file():
        raise CannotOpen(f"there is no store at {path}")
    with contextlib.ExitStack() as held:
        held.callback(os.close, sqlite_file.own(path))
        source = held.enter_context(contextlib.closing(sqlite_file.open_for_writing(path, furthest_move=Move.BEGUN)))
        try:
            async with await connect_migrated(url) as target, target.transaction():
                await target.execute("LOCK TABLE sidecar_sessions IN EXCLUSIVE MODE")
                if not await _has_arrived(source, target):
                    await _copy(source, target)
                    sqlite_file.mark_move(source, Move.BEGUN)
            sqlite_file.mark_move(source, Move.DONE)
        except (psycopg.Error, sqlite3.Error) as error:
            is_in_doubt = sqlite_file.stored_move(source) is Move.BEGUN
            outcome = "the move is unfinished, so run this again" if is_in_doubt else "nothing was moved"
            raise CannotOpen(f"{outcome}: {str(error).splitlines()[0]}") from None
        return int(source.execute("SELECT count(*) FROM sidecar_sessions").fetchone()[0])


async def _has_arrived(source: sqlite3.Connection, target: Connection) -> bool:
    """Whether an earlier try was committed in this database. Each leaves the same random number in both stores."""
    was_begun = sqlite_file.stored_move(source) is Move.BEGUN
    return was_begun and source.execute(_RECEIPT).fetchone() == await (await target.execute(_RECEIPT)).fetchone()


async def _copy(source: sqlite3.Connection, target: Connection) -> None:
    for table in ("sessions", "accounts"):
        if await (await target.execute(f"SELECT 1 FROM sidecar_{table} LIMIT 1")).fetchone():
            raise CannotOpen(f"the PostgreSQL store has {table} already, and nothing was moved; use an empty database")
    sql, values = statements.new_registry_version()
    await target.execute(sql.replace("?", "%s"), values)
    for table in _TABLES:
        rows = source.execute(f"SELECT * FROM sidecar_{table}")
        columns = ", ".join(column[0] for column in rows.description)
        # Hosts may have registered with the new store already. What they registered there is the newer.
        into = "incoming" if table == "registry" else f"sidecar_{table}"
        if table == "registry":
            await target.execute("CREATE TEMPORARY TABLE incoming (LIKE sidecar_registry) ON COMMIT DROP")
        async with target.cursor().copy(f"COPY {into} ({columns}) FROM STDIN") as copy:
            for row in rows:
                await copy.write_row(row)
    await target.execute("INSERT INTO sidecar_registry SELECT * FROM incoming ON CONFLICT DO NOTHING")
    receipt = (secrets.randbits(63),)
    await target.execute(_NEW_RECEIPT.replace("?", "%s"), receipt)
    source.execute(_NEW_RECEIPT, receipt)

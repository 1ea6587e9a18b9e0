"""Opening, migrating and copying a SQLite store."""

import contextlib
import fcntl
import os
import sqlite3
from enum import IntEnum
from pathlib import Path

from toolnexus_sidecar.store.errors import CannotOpen
from toolnexus_sidecar.store.schema import MIGRATIONS, pending_statements

_APPLICATION_ID = int.from_bytes(b"tnxs")
_PRIVATE = 0o600


class Move(IntEnum):
    """How far `migrate` has got with a file. Only one that it has not begun with may be served."""

    NONE = 0
    # PostgreSQL may or may not have committed the copy.
    BEGUN = 1
    DONE = 2


_MOVED = {
    Move.BEGUN: "was being moved to PostgreSQL, and may be there: run `migrate` to that database again",
    Move.DONE: "was moved to PostgreSQL by `migrate`, and its tasks would run twice: point `store` at that database",
}


def lock(path: Path) -> int:
    """Takes `PATH.lock` for as long as the returned descriptor is open. Raises BlockingIOError where it is taken."""
    descriptor = os.open(f"{path}.lock", os.O_CREAT | os.O_RDWR, _PRIVATE)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def own(path: Path) -> int:
    """The lock that makes this process the store's only writer."""
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        return lock(path.resolve())
    except BlockingIOError:
        raise CannotOpen(f"the store {path} is in use by another toolnexus-sidecar") from None
    except OSError as error:
        raise CannotOpen(f"cannot open the store {path}: {error.strerror}") from None


def connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)


def stored_format(connection: sqlite3.Connection, path: Path) -> int:
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    if application != _APPLICATION_ID and connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise CannotOpen(f"{path} is another program's database, not a toolnexus-sidecar store")
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def stored_move(connection: sqlite3.Connection) -> Move:
    row = connection.execute("SELECT number FROM sidecar_meta WHERE name = 'moved'").fetchone()
    return Move(row[0]) if row else Move.NONE


def mark_move(connection: sqlite3.Connection, move: Move) -> None:
    connection.execute("INSERT OR REPLACE INTO sidecar_meta (name, number) VALUES ('moved', ?)", (int(move),))


def open_for_writing(path: Path, *, furthest_move: Move = Move.NONE) -> sqlite3.Connection:
    try:
        # SQLite gives its other files the mode of this one.
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, _PRIVATE))
        # Read-only, since even closing a connection that may write would change a store that is then refused.
        with contextlib.closing(connect(path, "ro")) as reader:
            found = stored_format(reader, path)
            migration = pending_statements(found, postgres=False, where=f"the store {path}")
            if found and (move := stored_move(reader)) > furthest_move:
                raise CannotOpen(f"the store {path} {_MOVED[move]}")
        connection = connect(path)
        if migration:
            # It takes effect only in a file that has no tables yet.
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
        for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON", "temp_store = MEMORY"):
            connection.execute(f"PRAGMA {pragma}")
        if migration:
            stamps = [f"PRAGMA application_id = {_APPLICATION_ID}", f"PRAGMA user_version = {len(MIGRATIONS)}"]
            for statement in ["BEGIN IMMEDIATE", *migration, *stamps, "COMMIT"]:
                connection.execute(statement)
    except (OSError, sqlite3.Error) as error:
        raise CannotOpen(f"cannot open the store {path}: {getattr(error, 'strerror', None) or error}") from None
    return connection


def backup(path: Path, copy: Path) -> None:
    """Writes a consistent copy of a store that a daemon may be using. The copy appears whole or not at all."""
    if not path.is_file():
        raise CannotOpen(f"there is no store at {path}")
    if copy.exists():
        raise CannotOpen(f"{copy} exists already; name a new file")
    partial = copy.with_name(f".{copy.name}.{os.getpid()}.partial")
    try:
        os.close(os.open(partial, os.O_CREAT | os.O_EXCL | os.O_WRONLY, _PRIVATE))
        with contextlib.closing(connect(path, "ro")) as source, contextlib.closing(connect(partial)) as target:
            stored_format(source, path)
            source.backup(target)
        partial.rename(copy)
    except (OSError, sqlite3.Error) as error:
        raise CannotOpen(f"cannot copy {path} to {copy}: {getattr(error, 'strerror', None) or error}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()

"""SQLite's one writer, with one fsync for all the commits that wait together."""

import asyncio
import contextlib
import queue
import sqlite3
import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from toolnexus_sidecar.store.errors import AccountRefused, AttachmentGone, StoreFailed
from toolnexus_sidecar.store.statements import Statement

# How long a commit waits for another program's lock on the file.
_BUSY_SECONDS = 2.0
# A commit that takes longer than this has hung.
HUNG_SECONDS = 5.0
_HUNG = f"the disk has not finished a commit within {HUNG_SECONDS:g} s"
# The longest that an idle event loop stands still for a commit.
_QUICK_SECONDS = 0.004
# Up to this many bytes of pages, a group's statements run on the event loop: see `Writer`.
_LIGHT_BYTES = 256 << 10
# A commit costs much the same however many writes it has. So for each other session that was just writing, groups
# start this much further apart. A session that has the store to itself never waits.
_GATHER_SECONDS = 0.002
_LONGEST_GATHER_SECONDS = 0.015
# The two constraints that a sound write may break: see `store/attachments.py` and `store/accounts.py`.
_VIOLATIONS = {sqlite3.SQLITE_CONSTRAINT_NOTNULL: AttachmentGone, sqlite3.SQLITE_CONSTRAINT_CHECK: AccountRefused}


class _Write(NamedTuple):
    statements: list[Statement]
    done: asyncio.Future[None]
    erases: bool
    # The bytes that it adds. None where it may take long whatever its size.
    size: int | None


def _held_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock


@dataclass(slots=True)
class _Group:
    """The writes of one commit."""

    writes: list[_Write]
    # Its statements have run, and only the COMMIT is left.
    is_staged: bool
    # The thread releases this once it has set `errors`.
    finished: threading.Lock = field(default_factory=_held_lock)
    # For each write, why it failed, or None.
    errors: list[Exception | None] = field(default_factory=list)
    # Set where the event loop has gone on to other work, and must be woken at the end.
    watchdog: asyncio.TimerHandle | None = None


def _is_light(writes: list[_Write]) -> bool:
    sizes = [write.size for write in writes if write.size is not None]
    return len(sizes) == len(writes) and sum(sizes) <= _LIGHT_BYTES


def _translated(error: Exception) -> Exception:
    return _VIOLATIONS.get(getattr(error, "sqlite_errorcode", 0), StoreFailed)(str(error))


class Writer:
    """Group commit. A thread waits for the disk, while the writes that arrive meanwhile gather as the next group.

    Only the thread writes to the disk, so a sync that hangs cannot stop the event loop. But sqlite3 gives up the GIL at
    every statement, and a thread must then win it back from a busy loop. So a light group's statements, which only
    change the page cache, run on the loop, and leave the thread just the COMMIT.
    """

    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.execute("PRAGMA busy_timeout = 0")
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._waiting: list[_Write] = []
        self._busy = False
        self._hung = False
        self._group_started = 0.0
        self._last_commit_seconds = 0.0
        self._groups: queue.SimpleQueue[_Group | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="sqlite-writer", daemon=True)
        self._thread.start()
        # Erased content is still in the write-ahead log. It may be after a crash, too.
        self.log_has_erased = True

    def write(
        self, writes: list[Statement], size: int | None = None, *, erases: bool = False, otherwise_idle: bool = False
    ) -> asyncio.Future[None]:
        """`otherwise_idle` says that the event loop has nothing else to do until this is stored."""
        if self._hung:
            raise StoreFailed(_HUNG)
        done = self._loop.create_future()
        self._waiting.append(_Write(writes, done, erases, size))
        if not self._busy:
            self._busy = True
            if otherwise_idle and self._last_commit_seconds < _QUICK_SECONDS:
                self._start_group(wait_for_disk=True)
            else:
                self._loop.call_soon(self._start_group)
        return done

    def spare_connection(self) -> sqlite3.Connection | None:
        """Its connection, whose cache is warm, where the event loop may read from it now."""
        return None if self._busy else self._connection

    def close(self) -> None:
        self._groups.put(None)
        if not self._hung:
            self._thread.join(HUNG_SECONDS)

    # On the event loop

    def _start_group(self, *, wait_for_disk: bool = False) -> None:
        if not self._waiting:
            self._busy = False
            return
        writes, self._waiting = self._waiting, []
        self._group_started = time.monotonic()
        group = _Group(writes, _is_light(writes) and self._stage_on_loop(writes))
        self._groups.put(group)
        # Standing still for a quick disk costs the loop less than being woken by the thread.
        if wait_for_disk and group.finished.acquire(timeout=_QUICK_SECONDS):
            self._end_group(group)
        else:
            # The thread looks at this after it has finished. If it finished before, the next line notices.
            group.watchdog = self._loop.call_later(HUNG_SECONDS, self._give_up, group)
            self._end_group_if_finished(group)

    def _stage_on_loop(self, writes: list[_Write]) -> bool:
        """The thread tries again whatever fails here: it may wait for a lock, and can tell whose fault it is."""
        try:
            self._connection.execute("BEGIN IMMEDIATE")
            self._execute(writes)
        except Exception:
            return False
        return True

    def _execute(self, writes: list[_Write]) -> None:
        execute = self._connection.execute
        for write in writes:
            for sql, values in write.statements:
                execute(sql, values)

    def _give_up(self, group: _Group) -> None:
        """The commit may yet take effect, which StoreFailed allows for. Until it ends, every write fails at once."""
        self._hung = True
        for write in (*group.writes, *self._waiting):
            if not write.done.done():
                write.done.set_exception(StoreFailed(_HUNG))
        self._waiting = []

    def _end_group_if_finished(self, group: _Group) -> None:
        if group.finished.acquire(blocking=False):
            self._end_group(group)

    def _end_group(self, group: _Group) -> None:
        if group.watchdog:
            group.watchdog.cancel()
            group.watchdog = None
        self._hung = False
        for write, error in zip(group.writes, group.errors, strict=True):
            if write.done.done():
                continue
            if error:
                write.done.set_exception(_translated(error))
            else:
                write.done.set_result(None)
        pause = min((len(group.writes) + len(self._waiting) - 1) * _GATHER_SECONDS, _LONGEST_GATHER_SECONDS)
        if (left := self._group_started + pause - time.monotonic()) > 0:
            self._loop.call_later(left, self._start_group)
        else:
            self._start_group()

    # On the thread

    def _serve(self) -> None:
        while group := self._groups.get():
            self._commit_group(group)
            group.finished.release()
            if group.watchdog:
                # The loop is closed where the daemon stopped while the disk hung.
                with contextlib.suppress(RuntimeError):
                    self._loop.call_soon_threadsafe(self._end_group_if_finished, group)
            del group
        self._connection.close()

    def _commit_group(self, group: _Group) -> None:
        began = time.monotonic()
        error = self._commit(group.writes, is_staged=group.is_staged)
        self._last_commit_seconds = time.monotonic() - began
        group.errors = [error] * len(group.writes)
        if error and not isinstance(error, sqlite3.OperationalError) and len(group.writes) > 1:
            # The fault may be that of one write, and must not fail the others.
            group.errors = [self._commit([write], is_staged=False) for write in group.writes]
        if error or any(write.erases for write in group.writes):
            self._empty_log()

    def _commit(self, writes: list[_Write], *, is_staged: bool) -> Exception | None:
        try:
            if not is_staged:
                self._connection.rollback()
                self._begin()
                self._execute(writes)
            self._connection.execute("COMMIT")
        except Exception as error:
            with contextlib.suppress(sqlite3.Error):
                self._connection.rollback()
            return error
        return None

    def _begin(self) -> None:
        give_up = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() >= give_up:
                    raise
                time.sleep(0.005)
            else:
                return

    def _empty_log(self) -> None:
        """Gives freed pages back, and leaves no old page in the log. A long reader, such as a backup, defers it."""
        self.log_has_erased = True
        with contextlib.suppress(sqlite3.Error):
            self._connection.executescript("PRAGMA incremental_vacuum")
        with contextlib.suppress(sqlite3.Error):
            self._connection.execute("PRAGMA busy_timeout = 20")
            try:
                self.log_has_erased = bool(self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0])
            finally:
                self._connection.execute("PRAGMA busy_timeout = 0")

"""A throwaway PostgreSQL server on loopback."""

import contextlib
import glob
import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support.contract import eventually
from tests.support.daemon import free_port

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def _program(name):
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    if not found:
        raise RuntimeError(f"{name} was not found: install PostgreSQL 13 or newer")
    return found


def query(url, sql, *values):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql, values or None)
        return cursor.fetchall() if cursor.description else []


def waits_to_read(url, table):
    """Whether a SELECT is held up by a lock on the table. Other waits, such as for a session's row, come and go."""
    waiting = (
        "SELECT 1 FROM pg_locks WHERE NOT granted AND mode = 'AccessShareLock' AND relation = %s::regclass"
        " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    )
    return bool(query(url, waiting, table))


def dump(url):
    """The database as plain SQL that psycopg can run, without psql's commands or the settings of this server."""
    command = [_program("pg_dump"), "--no-owner", "--no-privileges", "--rows-per-insert=1000", url]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\", "SET ", "SELECT ")))


class Postgres:
    def __init__(self, options=""):
        self._options = options
        self.folder, self.port = Path(tempfile.mkdtemp(prefix="sidecar-pg-")), free_port()
        # The server refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run(
            "initdb", "-D", self.folder, "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"
        )
        self.start()

    def _run(self, name, *arguments):
        subprocess.run([_program(name), *arguments], user=self._user, cwd=self.folder, check=True, capture_output=True)

    def start(self):
        options = (
            f"-c listen_addresses=127.0.0.1 -p {self.port} -k {self.folder} -c max_connections=300 {self._options}"
        )
        self._run("pg_ctl", "start", "-w", "-D", self.folder, "-l", self.folder / "log", "-o", options)

    def stop(self, mode="immediate"):
        """By default as in a crash: the next start recovers from the log."""
        self._run("pg_ctl", "stop", "-w", "-D", self.folder, "-m", mode)

    @contextlib.contextmanager
    def forgetting(self):
        """Afterwards it has gone back to where the block began, as after a failover to a standby that lags."""
        self.stop()
        subprocess.run(["cp", "-a", self.folder, standby := self.folder.with_suffix(".standby")], check=True)
        self.start()
        try:
            yield
        finally:
            self.stop()
            shutil.rmtree(self.folder)
            standby.rename(self.folder)
            self.start()

    def pids(self):
        """The first process, and then those that it has started."""
        first = int((self.folder / "postmaster.pid").read_text().split()[0])
        children = subprocess.run(["pgrep", "-P", str(first)], capture_output=True, text=True, check=True).stdout
        return [first, *map(int, children.split())]

    @contextlib.contextmanager
    def paused(self):
        """Its connections stay open, and nothing answers."""
        os.kill(self.pids()[0], signal.SIGSTOP)
        pids = self.pids()
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in reversed(pids):
                os.kill(pid, signal.SIGCONT)

    @contextlib.contextmanager
    def pooled(self, url):
        """Gives the URL of the same database through a pooler in transaction mode."""
        port = free_port()
        (settings := self.folder / f"pgbouncer{port}.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\ndefault_pool_size = 4\n"
        )
        pooled = url.replace(f":{self.port}/", f":{port}/")

        def answers():
            with contextlib.suppress(psycopg.OperationalError):
                return query(pooled, "SELECT 1")

        with subprocess.Popen([PGBOUNCER, "-q", settings], user=self._user, cwd=self.folder) as pooler:
            try:
                eventually(answers)
                yield pooled
            finally:
                pooler.kill()

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Gives its URL."""
        name = f"d{uuid.uuid4().hex}"
        query(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def close(self):
        if (self.folder / "postmaster.pid").exists():
            self.stop()
        shutil.rmtree(self.folder)

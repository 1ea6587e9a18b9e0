"""Measures a figure on each store."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from benchmarks.rig import Rig, Samples

STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


@dataclass(frozen=True)
class PostgresServer:
    # Of the first process, from which all the others descend.
    pid: int
    # Gives the new database's URL.
    new_database: Callable[[], str]


@contextmanager
def throwaway_postgres() -> Iterator[PostgresServer | None]:
    """Where no server can be started, it says why and gives None."""
    try:
        # Only the development environment has what this imports.
        from tests.support.postgres import Postgres

        server = Postgres()
    except (ImportError, RuntimeError) as error:
        print(f"  PostgreSQL is left out: {error}", file=sys.stderr)
        yield None
        return
    with closing(server):
        yield PostgresServer(int((server.folder / "postmaster.pid").read_text().split()[0]), server.new_database)


def on_both_stores(rig: Rig, measure: Callable[[Rig, str], Samples]) -> Samples:
    """`measure` gets the store's key in STORES."""
    samples = measure(rig, "sqlite")
    with throwaway_postgres() as server:
        if server:
            samples |= measure(replace(rig, postgres=server.new_database(), database_pid=server.pid), "postgres")
    return samples

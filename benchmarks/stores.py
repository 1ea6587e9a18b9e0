"""Measures a figure on each store."""

import sys
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

from benchmarks.rig import Rig, Samples

STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}


def on_both_stores(rig: Rig, measure: Callable[[Rig, str], Samples]) -> Samples:
    """`measure` gets the store's key in STORES."""
    samples = measure(rig, "sqlite")
    try:
        # Only the development environment has what this imports.
        from tests.support.postgres import Postgres

        server = Postgres()
    except (ImportError, RuntimeError) as error:
        print(f"  PostgreSQL is left out: {error}", file=sys.stderr)
        return samples
    with closing(server):
        pid = int((server.folder / "postmaster.pid").read_text().split()[0])
        return samples | measure(replace(rig, postgres=server.new_database(), database_pid=pid), "postgres")

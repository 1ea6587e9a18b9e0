"""Runs SQL on either store, beside the daemon."""

import contextlib
import sqlite3

from tests.support.postgres import query


def execute(store, sql):
    if not store.startswith("sqlite"):
        return query(store, sql)
    with contextlib.closing(sqlite3.connect(store.removeprefix("sqlite:///"), isolation_level=None)) as connection:
        return connection.execute(sql).fetchall()

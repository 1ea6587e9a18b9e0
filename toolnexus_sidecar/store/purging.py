"""Deletes the rows of erased sessions a few at a time, so that no commit keeps other sessions waiting for long."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from toolnexus_sidecar.core.values import HandleView
from toolnexus_sidecar.store.queries import Queries, decode_views, marks
from toolnexus_sidecar.store.statements import Statement

_ROWS_AT_ONCE = 500
_BYTES_AT_ONCE = 1 << 20
_DEFINITION_SIZE = "coalesce((SELECT length(body) FROM sidecar_definitions d WHERE d.digest = sidecar_uses.digest), 0)"
# Each table with its key and the size of a row. The snapshot goes first, so that nobody reads a part of its history.
_TABLES = (
    ("sidecar_snapshots", "uid, position", "length(body)"),
    ("sidecar_handles", "uid, ordinal", "length(body)"),
    ("sidecar_history", "uid, item", "length(body)"),
    ("sidecar_journal", "uid, sequence, position", "length(body)"),
    ("sidecar_uses", "uid, digest", _DEFINITION_SIZE),
    ("sidecar_attachment_uses", "uid, digest", "size"),
)
# For each table of uses, the table of what sessions share through it.
_SHARED = {"sidecar_uses": "sidecar_definitions", "sidecar_attachment_uses": "sidecar_attachments"}


class PurgeBatch(NamedTuple):
    deletions: list[Statement]
    # What selects the rows of sidecar_handles that it deletes. None where it deletes none.
    handles: Statement | None
    # It may delete definitions or attachments, which another session may be about to use.
    deletes_shared: bool
    is_last: bool


async def next_batch(queries: Queries, uids: Sequence[str]) -> PurgeBatch:
    deletions: list[Statement] = []
    handles = None
    deletes_shared = False
    of_sessions = f"uid IN ({marks(uids)})"
    rows_left = _ROWS_AT_ONCE
    bytes_left = _BYTES_AT_ONCE
    for table, key, size in _TABLES:
        select = f"SELECT {size}, {key} FROM {table} WHERE {of_sessions} ORDER BY {key} LIMIT ?"
        taken: list[Sequence[Any]] = []
        for row_size, *row_key in await queries.fetch(select, (*uids, rows_left)):
            taken.append(row_key)
            rows_left -= 1
            bytes_left -= row_size
            if bytes_left <= 0:
                break
        if taken:
            rows = f"FROM {table} WHERE {of_sessions} AND ({key}) <= ({marks(taken[-1])})"
            deletions.append((f"DELETE {rows}", (*uids, *taken[-1])))
            if table == "sidecar_handles":
                handles = (f"SELECT body {rows}", (*uids, *taken[-1]))
            elif table in _SHARED:
                deletions.append(_unused(_SHARED[table], table, [digest for _, digest in taken]))
                deletes_shared = True
        if rows_left <= 0 or bytes_left <= 0:
            return PurgeBatch(deletions, handles, deletes_shared, is_last=False)
    deletions.append((f"DELETE FROM sidecar_erasing WHERE {of_sessions}", uids))
    return PurgeBatch(deletions, handles, deletes_shared, is_last=True)


def _unused(table: str, uses: str, digests: Sequence[str]) -> Statement:
    """An inline definition or an attachment is its session's content too, unless another session has the same one."""
    used = f"SELECT 1 FROM {uses} u WHERE u.digest = {table}.digest"
    return f"DELETE FROM {table} WHERE digest IN ({marks(digests)}) AND NOT EXISTS ({used})", digests


async def views_in(queries: Queries, batch: PurgeBatch) -> list[HandleView]:
    """The last views of the handles that the batch will delete."""
    return decode_views(body for (body,) in await queries.fetch(*batch.handles)) if batch.handles else []

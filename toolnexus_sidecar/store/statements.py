"""Writes as SQL that both databases take, with `?` for its values."""

import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from toolnexus_sidecar.core.definitions import Agent, ToolSpec
from toolnexus_sidecar.core.ready import Append, HandleRow, SessionRow
from toolnexus_sidecar.store import codec

Statement = tuple[str, Sequence[Any]]

_NEW_SESSION = (
    "INSERT INTO sidecar_sessions"
    " (position, sequence, waiting, body, updated_at, active, due_at, due_set_at, idle_since, uid, id, account)"
    " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
)
# SQLite rewrites the entry of every index whose column is set, changed or not. Most steps need only these.
_BUSY_SESSION = "UPDATE sidecar_sessions SET position = ?, sequence = ?, waiting = ?, body = ? WHERE uid = ?"
_SESSION = (
    "UPDATE sidecar_sessions SET position = ?, sequence = ?, waiting = ?, body = ?,"
    " updated_at = ?, active = ?, due_at = ?, due_set_at = ?, idle_since = ? WHERE uid = ?"
)
_PAGE = "INSERT INTO sidecar_journal (uid, sequence, position, body) VALUES (?, ?, ?, ?)"
VIEW = (
    "UPDATE sidecar_handles SET requests = ?, asked_at = ?, last_status = ?, updated_at = ?, body = ?"
    " WHERE uid = ? AND ordinal = ?"
)
HANDLE = (
    "INSERT INTO sidecar_handles (requests, asked_at, last_status, updated_at, body, uid, ordinal, agent, state)"
    " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (uid, ordinal) DO UPDATE"
    " SET state = excluded.state, requests = excluded.requests, asked_at = excluded.asked_at,"
    " last_status = excluded.last_status, updated_at = excluded.updated_at, body = excluded.body"
)
_LABEL = "INSERT INTO sidecar_labels (uid, label) VALUES (?, ?)"
_NO_LABELS = "DELETE FROM sidecar_labels WHERE uid = ?"
_DEFINITION = "INSERT INTO sidecar_definitions (digest, body) VALUES (?, ?) ON CONFLICT DO NOTHING"
_USE = "INSERT INTO sidecar_uses (uid, digest) VALUES (?, ?) ON CONFLICT DO NOTHING"


def appending(append: Append, page_body: bytes) -> list[Statement]:
    """One step on SQLite. `postgres_writes.py` writes the same rows for many steps at once."""
    session = append.session
    position = append.page.position
    statements = [_session_row(session, position)]
    if session.was_relabeled:
        if position > 1:
            statements.append((_NO_LABELS, (session.uid,)))
        statements += [(_LABEL, (session.uid, codec.label_key(*label))) for label in session.view.labels.items()]
    statements.append((_PAGE, (session.uid, session.sequence, position, page_body)))
    for definition in append.definitions:
        statements += [(_DEFINITION, (definition.digest, definition.encoded)), (_USE, (session.uid, definition.digest))]
    statements += map(_handle_row, append.handles)
    return statements


def _session_row(session: SessionRow, position: int) -> Statement:
    waiting = " ".join(session.waiting_tools) or None
    always = (position, session.sequence, waiting, codec.encode(session.view))
    if session.active and session.was_active and not session.was_updated:
        return _BUSY_SESSION, (*always, session.uid)
    times = (session.due_at, session.due_set_at, session.idle_since)
    row = (*always, session.view.update_time, int(session.active), *times, session.uid)
    return (_NEW_SESSION, (*row, session.id, session.view.account or None)) if position == 1 else (_SESSION, row)


def handle_values(row: HandleRow) -> tuple[Any, ...]:
    """In the order of the columns of `HANDLE`."""
    view = row.view
    changing = (row.open_requests, row.asked_time, view.last_status and view.last_status.value, view.update_time)
    return *changing, codec.encode(view), view.session_uid, view.ordinal, view.agent, view.state.value


def _handle_row(row: HandleRow) -> Statement:
    values = handle_values(row)
    return (HANDLE, values) if row.state_changed else (VIEW, values[:-2])


def erasing(uid: str, last_rows: Iterable[HandleRow]) -> list[Statement]:
    """The handles get their last views, which is how those who watch them see them go."""
    return [
        ("DELETE FROM sidecar_sessions WHERE uid = ?", (uid,)),
        (_NO_LABELS, (uid,)),
        ("INSERT INTO sidecar_erasing (uid) VALUES (?)", (uid,)),
        *map(_handle_row, last_rows),
    ]


def new_registry_version() -> Statement:
    """It goes first in each change of the registry: its row lock puts those of all replicas in one order.

    It is random: after a failover to a standby that lags, a count would repeat itself.
    """
    return "UPDATE sidecar_meta SET number = ? WHERE name = 'registry'", (secrets.randbits(63),)


REGISTER = (
    "INSERT INTO sidecar_registry (kind, name, body) VALUES (?, ?, ?)"
    " ON CONFLICT (kind, name) DO UPDATE SET body = excluded.body"
)
UNREGISTER = "DELETE FROM sidecar_registry WHERE kind = ? AND name = ?"


def _registry_key(entry: Agent | ToolSpec) -> tuple[str, str]:
    return "agent" if isinstance(entry, Agent) else "tool", entry.name


def registering(entries: Iterable[Agent | ToolSpec]) -> list[Statement]:
    return [(REGISTER, (*_registry_key(entry), codec.encode(entry))) for entry in entries]


def unregistering(entry: Agent | ToolSpec) -> Statement:
    return UNREGISTER, _registry_key(entry)


def probing(size: int) -> list[Statement]:
    return [("UPDATE sidecar_meta SET number = number + 1, padding = ? WHERE name = 'probe'", (bytes(size),))]

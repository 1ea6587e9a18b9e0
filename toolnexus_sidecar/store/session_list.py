"""Lists sessions from their rows, with the one that was updated last first."""

from collections.abc import Mapping
from typing import Any

from toolnexus_sidecar.core.values import END_OF_TIME, SessionView
from toolnexus_sidecar.store import codec
from toolnexus_sidecar.store.errors import Unreadable
from toolnexus_sidecar.store.queries import Queries
from toolnexus_sidecar.store.statements import Statement

# A session's update_time and its uid. A listing goes on with the sessions before it.
SessionKey = tuple[int, str]
FIRST_SESSION: SessionKey = (END_OF_TIME, "")


def _with_labels(labels: Mapping[str, str]) -> tuple[str, list[Any]]:
    """The start of a query from FROM on, which a further condition must follow. The first label's index leads."""
    keys = [codec.label_key(*label) for label in labels.items()]
    if not keys:
        return "FROM sidecar_sessions s WHERE", []
    others = "EXISTS (SELECT 1 FROM sidecar_labels x WHERE x.uid = s.uid AND x.label = ?) AND " * (len(keys) - 1)
    return f"FROM sidecar_labels l CROSS JOIN sidecar_sessions s WHERE l.label = ? AND s.uid = l.uid AND {others}", keys


async def page(
    queries: Queries, labels: Mapping[str, str], account: str, before: SessionKey, most: int
) -> list[tuple[SessionKey, SessionView]]:
    source, values = _with_labels(labels)
    if account:
        source += " s.account = ? AND"
        values.append(account)
    rows = await queries.fetch(
        f"SELECT s.updated_at, s.uid, s.id, s.body {source} (s.updated_at, s.uid) < (?, ?)"
        " ORDER BY s.updated_at DESC, s.uid DESC LIMIT ?",
        [*values, *before, most],
    )
    return [((updated_at, uid), _view(session_id, uid, body)) for updated_at, uid, session_id, body in rows]


def _view(session_id: str, uid: str, body: bytes) -> SessionView:
    """A damaged session is listed by its id all the same, so that it can be found and erased."""
    try:
        return codec.decode(codec.SESSION_VIEW, body)
    except Unreadable:
        return SessionView(session_id, uid, {})


async def without_view(queries: Queries, labels: Mapping[str, str], most: int) -> list[tuple[str, str]]:
    """The ids and uids of sessions from format 1, whose rows have yet to get what a listing reads."""
    source, values = _with_labels(labels)
    return await queries.fetch(f"SELECT s.id, s.uid {source} s.updated_at IS NULL LIMIT ?", [*values, most])


def giving_view(view: SessionView) -> Statement:
    """It never overwrites what a step has written since the view was made."""
    return (
        "UPDATE sidecar_sessions SET updated_at = ?, body = coalesce(body, ?) WHERE uid = ? AND updated_at IS NULL",
        (view.update_time, codec.encode(view), view.uid),
    )

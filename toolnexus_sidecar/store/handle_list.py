"""Lists and counts the handles of all sessions from their rows."""

import contextlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core.values import HandleView, State, Status
from toolnexus_sidecar.store import codec
from toolnexus_sidecar.store.base import Store
from toolnexus_sidecar.store.errors import Raced, Unreadable
from toolnexus_sidecar.store.queries import BYTES_AT_ONCE, Queries, decode_views, marks
from toolnexus_sidecar.store.statements import Statement

# Open Requests can make a view megabytes long. Views past this size are read one at a time, to bound what is held.
_SMALL_BODY = f"CASE WHEN length(h.body) <= {8 << 10} THEN h.body END"
_FILLED_AT_ONCE = 200

# A session's uid and a handle's ordinal. Listings are in this order, which is that of creation.
HandleKey = tuple[str, int]
FIRST_HANDLE: HandleKey = ("", 0)


class HandleFilter(NamedTuple):
    session_id: str
    agent: str
    # Empty: every state but closed.
    states: frozenset[State]
    labels: dict[str, str]
    # Empty: any.
    last_statuses: frozenset[Status] = frozenset()
    updated_after: int | None = None

    def could_match(self, view: HandleView) -> bool:
        """By what never changes in a handle."""
        return self.session_id in ("", view.session_id) and self.agent in ("", view.agent)

    def matches_now(self, view: HandleView) -> bool:
        """By what may change."""
        has_state = view.state in self.states if self.states else view.state is not State.CLOSED
        has_status = not self.last_statuses or view.last_status in self.last_statuses
        is_recent = self.updated_after is None or view.update_time > self.updated_after
        return has_state and has_status and is_recent and self.labels.items() <= view.labels.items()


class StoredCounts(NamedTuple):
    handles: dict[State, int]
    open_requests: int
    # How long ago the oldest of those was opened. Zero where none is open.
    oldest_request_seconds: float


class _Selection(NamedTuple):
    """The parts of a query for the rows `h` that match a filter."""

    source: str
    where: str
    values: list[Any]
    # The column of session uids that gives the rows in order.
    order: str


def _selection(wanted: HandleFilter, after: HandleKey) -> _Selection:
    source, order = "sidecar_handles h", "h.uid"
    terms: list[str] = []
    values: list[Any] = []
    labels = [codec.label_key(*label) for label in wanted.labels.items()]
    if labels and not wanted.session_id:
        # The first label's index leads, and gives the sessions in order.
        source, order = "sidecar_labels l CROSS JOIN sidecar_handles h", "l.uid"
        terms += ["l.label = ?", "l.uid >= ?", "h.uid = l.uid"]
        values += [labels.pop(), after[0]]
    terms.append("(h.uid, h.ordinal) > (?, ?)")
    values += after
    if wanted.session_id:
        terms.append("h.uid = (SELECT uid FROM sidecar_sessions WHERE id = ?)")
        values.append(wanted.session_id)
    if wanted.agent:
        terms.append("h.agent = ?")
        values.append(wanted.agent)
    # Several states are selected with NOT IN. With IN, the database would use their index and sort all the rows.
    if len(wanted.states) == 1:
        operator, states = "IN", set(wanted.states)
    elif wanted.states:
        operator, states = "NOT IN", set(State) - wanted.states
    else:
        operator, states = "NOT IN", {State.CLOSED}
    if states:
        terms.append(f"h.state {operator} ({marks(states)})")
        values += map(str, states)
    if wanted.last_statuses:
        terms.append(f"h.last_status IN ({marks(wanted.last_statuses)})")
        values += map(str, wanted.last_statuses)
    if wanted.updated_after is not None:
        terms.append("h.updated_at > ?")
        values.append(wanted.updated_after)
    terms += ["EXISTS (SELECT 1 FROM sidecar_labels x WHERE x.uid = h.uid AND x.label = ?)"] * len(labels)
    return _Selection(source, " AND ".join(terms), [*values, *labels], order)


async def page(
    store: Store, wanted: HandleFilter, after: HandleKey, most: int
) -> tuple[list[HandleView], HandleKey | None]:
    """The next views, as of their sessions' newest sequence, and where to go on if there may be more."""
    await _fill_in_for(store, wanted)
    source, where, values, order = _selection(wanted, after)
    rows = await store.queries.fetch(
        f"SELECT h.uid, h.ordinal, s.sequence, s.body, {_SMALL_BODY} FROM {source} CROSS JOIN sidecar_sessions s"
        f" WHERE s.uid = h.uid AND {where} ORDER BY {order}, h.ordinal LIMIT ?",
        [*values, most + 1],
    )
    views: list[HandleView] = []
    size = 0
    for taken, (uid, ordinal, sequence, session_body, body) in enumerate(rows):
        if taken == most or size > BYTES_AT_ONCE:
            return views, (rows[taken - 1][0], rows[taken - 1][1])
        if body is None:
            bodies = await _large_body(store.queries, uid, ordinal)
            views += filter(wanted.matches_now, _as_of(sequence, session_body, bodies))
            size += sum(map(len, bodies))
        else:
            views += _as_of(sequence, session_body, [body])
    return views, None


async def _large_body(queries: Queries, uid: str, ordinal: int) -> list[bytes]:
    """It is empty where the row has just been deleted."""
    rows = await queries.fetch("SELECT body FROM sidecar_handles WHERE uid = ? AND ordinal = ?", (uid, ordinal))
    return [body for (body,) in rows]


def _as_of(sequence: int, session_body: bytes | None, bodies: Iterable[bytes]) -> list[HandleView]:
    views = [replace(view, sequence=max(sequence, view.sequence)) for view in decode_views(bodies)]
    if session_body and views and views[0].state is State.CLOSED:
        # The row of a closed handle is not written again when its session's labels change.
        with contextlib.suppress(Unreadable):
            return [replace(views[0], labels=codec.decode(codec.SESSION_VIEW, session_body).labels)]
    return views


async def count(store: Store, wanted: HandleFilter) -> int:
    await _fill_in_for(store, wanted)
    source, where, values, _ = _selection(wanted, FIRST_HANDLE)
    is_kept = "NOT EXISTS (SELECT 1 FROM sidecar_erasing e WHERE e.uid = h.uid)"
    return int((await store.queries.fetch(f"SELECT count(*) FROM {source} WHERE {where} AND {is_kept}", values))[0][0])


async def stored_counts(store: Store, now: int) -> StoredCounts:
    await _fill_in(store, "AND h.state IN ('running', 'suspended')")
    by_state = await store.queries.fetch("SELECT state, count(*) FROM sidecar_handles GROUP BY state", ())
    [(requests, oldest)] = await store.queries.fetch(
        "SELECT sum(requests), min(asked_at) FROM sidecar_handles WHERE state IN ('running', 'suspended')", ()
    )
    handles = dict.fromkeys(State, 0) | {State(state): number for state, number in by_state}
    return StoredCounts(handles, int(requests or 0), max(now - oldest, 0) / 1000 if oldest else 0)


async def _fill_in_for(store: Store, wanted: HandleFilter) -> None:
    if wanted.last_statuses or wanted.updated_after is not None:
        await _fill_in(store)


async def _fill_in(store: Store, condition: str = "") -> None:
    """Gives the rows of format 1 the columns that it did not have. `condition` is SQL that narrows the rows down."""
    unfilled = f"SELECT uid, ordinal, {_SMALL_BODY} FROM sidecar_handles h WHERE updated_at IS NULL {condition}"
    while rows := await store.queries.fetch(f"{unfilled} ORDER BY uid, ordinal LIMIT ?", (_FILLED_AT_ONCE,)):
        writes = []
        for uid, ordinal, body in rows:
            views = decode_views([body] if body else await _large_body(store.queries, uid, ordinal))
            writes.append(_filling(uid, ordinal, views[0] if views else None))
        with contextlib.suppress(Raced):
            await store.write(writes)


def _filling(uid: str, ordinal: int, view: HandleView | None) -> Statement:
    """It never overwrites what a step has written since. Without a view, the row is damaged and matches nothing.

    Format 1 did not store when a Request was opened. The handle's last change is the latest that it can have been.
    """
    status, time = (view.last_status and view.last_status.value, view.update_time) if view else (None, 0)
    return (
        "UPDATE sidecar_handles SET last_status = ?, updated_at = ?, asked_at = CASE WHEN requests > 0 THEN ? END"
        " WHERE uid = ? AND ordinal = ? AND updated_at IS NULL",
        (status, time, time, uid, ordinal),
    )

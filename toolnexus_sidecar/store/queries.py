"""Every read that both databases share."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, cast

import structlog
from msgspec.structs import replace

from toolnexus_sidecar.core.definitions import Agent, Offer, Toolset, ToolSpec
from toolnexus_sidecar.core.records import Page
from toolnexus_sidecar.core.values import HandleView, State
from toolnexus_sidecar.store import codec
from toolnexus_sidecar.store.errors import Unreadable

Fetch = Callable[[str, Sequence[Any]], Awaitable[list[Any]]]

REGISTRY_VERSION = "SELECT number FROM sidecar_meta WHERE name = 'registry'"

_log = structlog.get_logger()
_PAGES_AT_ONCE = 256
ROWS_AT_ONCE = 64
_BYTES_AT_ONCE = 2 << 20
# Open Requests can make a view megabytes long. Views past this size are read one at a time, to bound what is held.
_SMALL_VIEW = 8 << 10


class Head(NamedTuple):
    """How a session stands in the store. It has no uid where there is no such session."""

    uid: str = ""
    position: int = 0
    # Set where retention applies.
    idle_since: int | None = None


class Registered(NamedTuple):
    version: int
    agents: dict[str, Agent]
    tools: dict[str, ToolSpec]
    # What the streams of each replica serve.
    offers: dict[str, list[Offer]]


class HandleFilter(NamedTuple):
    session_id: str
    agent: str
    # Empty: every state but closed.
    states: frozenset[State]
    labels: dict[str, str]

    def could_match(self, view: HandleView) -> bool:
        """By what never changes in a handle."""
        return self.session_id in ("", view.session_id) and self.agent in ("", view.agent)

    def matches_now(self, view: HandleView) -> bool:
        """By what may change: its state, and its session's labels."""
        has_state = view.state in self.states if self.states else view.state is not State.CLOSED
        return has_state and self.labels.items() <= view.labels.items()


# A session's uid and a handle's ordinal. Listings are in this order, which is that of creation.
HandleKey = tuple[str, int]
FIRST_HANDLE: HandleKey = ("", 0)


def marks(values: Collection[Any]) -> str:
    return ", ".join("?" * len(values))


def decode_views(bodies: Iterable[bytes]) -> list[HandleView]:
    """A damaged row is left out, so that it hides no other."""
    views = []
    for body in bodies:
        try:
            views.append(codec.decode(codec.VIEW, body))
        except Unreadable as error:
            _log.error("a handle is left out of the listing", error=str(error))
    return views


def small_body(column: str) -> str:
    """SQL for a column that is NULL where it is large. Such rows are then read one at a time, to bound what is held."""
    return f"CASE WHEN length({column}) <= {_BYTES_AT_ONCE // ROWS_AT_ONCE} THEN {column} END"


class Queries:
    def __init__(self, fetch: Fetch) -> None:
        self.fetch = fetch

    async def head(self, session_id: str) -> Head:
        rows = await self.fetch("SELECT uid, position, idle_since FROM sidecar_sessions WHERE id = ?", (session_id,))
        return Head(*rows[0]) if rows else Head()

    async def page_bodies(self, uid: str, sequence: int, position: int, last_position: int) -> AsyncIterator[bytes]:
        """The encoded pages after the one with this sequence and position, up to `last_position`."""
        while position < last_position:
            rows = await self.fetch(
                f"SELECT sequence, position, {small_body('body')} FROM sidecar_journal"
                " WHERE uid = ? AND (sequence, position) > (?, ?) ORDER BY sequence, position LIMIT ?",
                (uid, sequence, position, min(ROWS_AT_ONCE, last_position - position)),
            )
            if not rows:
                return
            for sequence, position, body in rows:
                yield await self._page_body(uid, sequence, position) if body is None else body

    async def _page_body(self, uid: str, sequence: int, position: int) -> bytes:
        one = "SELECT body FROM sidecar_journal WHERE uid = ? AND sequence = ? AND position = ?"
        if not (rows := await self.fetch(one, (uid, sequence, position))):
            raise Unreadable(f"page {position} is missing")
        return cast(bytes, rows[0][0])

    async def pages_after(self, uid: str, sequence: int) -> list[Page]:
        """The next few pages with events past `sequence`. Their sizes are read first, to bound what is held."""
        where = "FROM sidecar_journal WHERE uid = ? AND sequence > ? ORDER BY sequence, position LIMIT ?"
        count = total = 0
        for (size,) in await self.fetch(f"SELECT length(body) {where}", (uid, sequence, _PAGES_AT_ONCE)):
            if count and total + size > _BYTES_AT_ONCE:
                break
            count = count + 1
            total = total + size
        rows = await self.fetch(f"SELECT body {where}", (uid, sequence, count))
        return [codec.decode(codec.PAGE, body) for (body,) in rows]

    async def definition(self, digest: str) -> Agent | Toolset:
        rows = await self.fetch("SELECT body FROM sidecar_definitions WHERE digest = ?", (digest,))
        if not rows:
            raise Unreadable(f"the definition {digest} is missing")
        return codec.decode(codec.DEFINITION, rows[0][0])

    async def registry_version(self) -> int:
        return int((await self.fetch(REGISTRY_VERSION, ()))[0][0])

    async def registered(self) -> Registered:
        # The version is read first, so that it is never newer than the entries.
        registered = Registered(await self.registry_version(), {}, {}, {})
        for kind, name, body in await self.fetch("SELECT kind, name, body FROM sidecar_registry", ()):
            try:
                if kind == "agent":
                    registered.agents[name] = codec.decode(codec.AGENT, body)
                elif kind == "offers":
                    registered.offers[name] = codec.decode(codec.OFFERS, body)
                else:
                    registered.tools[name] = codec.decode(codec.TOOL, body)
            except Unreadable as error:
                _log.error("a damaged registration is ignored", kind=kind, name=name, error=str(error))
        return registered

    async def session_id(self, uid: str) -> str | None:
        rows = await self.fetch("SELECT id FROM sidecar_sessions WHERE uid = ?", (uid,))
        return str(rows[0][0]) if rows else None

    async def has_work(self, uid: str) -> bool:
        """Whether any task of the session is unsettled."""
        rows = await self.fetch(
            "SELECT 1 FROM sidecar_sessions WHERE uid = ? AND active = 1 UNION ALL"
            " SELECT 1 FROM sidecar_handles WHERE state = 'suspended' AND uid = ? LIMIT 1",
            (uid, uid),
        )
        return bool(rows)

    async def active_sessions(self) -> list[str]:
        return await self._ids("active = 1", ())

    async def due_sessions(self, now: int, future: int, most: int) -> list[str]:
        """Those with a timer that is due, or that was set later than `future`, by a clock that has since gone back."""
        rows = await self.fetch(
            "SELECT id FROM sidecar_sessions WHERE due_at <= ?"
            " UNION ALL SELECT id FROM sidecar_sessions WHERE due_set_at > ? LIMIT ?",
            (now, future, most),
        )
        return [session_id for (session_id,) in rows]

    async def idle_sessions(self, since: int, most: int) -> list[str]:
        return await self._ids("idle_since <= ? ORDER BY idle_since LIMIT ?", (since, most))

    async def _ids(self, where: str, values: Sequence[Any]) -> list[str]:
        return [id_ for (id_,) in await self.fetch(f"SELECT id FROM sidecar_sessions WHERE {where}", values)]

    async def erased_sessions(self, most: int) -> list[str]:
        """The uids of those that still have rows to purge."""
        return [uid for (uid,) in await self.fetch("SELECT uid FROM sidecar_erasing ORDER BY uid LIMIT ?", (most,))]

    async def count_handles(self) -> dict[State, int]:
        rows = await self.fetch("SELECT state, count(*) FROM sidecar_handles GROUP BY state", ())
        return dict.fromkeys(State, 0) | {State(state): count for state, count in rows}

    async def count_open_requests(self) -> int:
        rows = await self.fetch("SELECT sum(requests) FROM sidecar_handles WHERE state IN ('running', 'suspended')", ())
        return int(rows[0][0] or 0)

    async def handles(
        self, wanted: HandleFilter, after: HandleKey, most: int
    ) -> tuple[list[HandleView], HandleKey | None]:
        """The next views, as of their sessions' newest sequence, and where to go on if there may be more."""
        source, order = "sidecar_handles h", "h.uid"
        values: list[Any] = []
        labels = [codec.label_key(*label) for label in wanted.labels.items()]
        if labels and not wanted.session_id:
            # The first label's index leads, and gives the sessions in order.
            source, order = "sidecar_labels l CROSS JOIN sidecar_handles h", "l.uid"
            terms = ["l.label = ?", "l.uid >= ?", "h.uid = l.uid"]
            values += [labels.pop(), after[0]]
        else:
            terms = []
        terms += ["s.uid = h.uid", "(h.uid, h.ordinal) > (?, ?)"]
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
        terms += ["EXISTS (SELECT 1 FROM sidecar_labels x WHERE x.uid = h.uid AND x.label = ?)"] * len(labels)
        rows = await self.fetch(
            f"SELECT h.uid, h.ordinal, s.sequence, s.body, CASE WHEN length(h.body) <= {_SMALL_VIEW} THEN h.body END"
            f" FROM {source} CROSS JOIN sidecar_sessions s"
            f" WHERE {' AND '.join(terms)} ORDER BY {order}, h.ordinal LIMIT ?",
            [*values, *labels, most + 1],
        )
        views: list[HandleView] = []
        size = 0
        for taken, (uid, ordinal, sequence, session_body, body) in enumerate(rows):
            if taken == most or size > _BYTES_AT_ONCE:
                return views, (rows[taken - 1][0], rows[taken - 1][1])
            if body is None:
                one = "SELECT body FROM sidecar_handles WHERE uid = ? AND ordinal = ?"
                bodies = [large for (large,) in await self.fetch(one, (uid, ordinal))]
                views += filter(wanted.matches_now, _as_of(sequence, session_body, bodies))
                size += sum(map(len, bodies))
            else:
                views += _as_of(sequence, session_body, [body])
        return views, None


def _as_of(sequence: int, session_body: bytes | None, bodies: Iterable[bytes]) -> list[HandleView]:
    views = [replace(view, sequence=max(sequence, view.sequence)) for view in decode_views(bodies)]
    if session_body and views and views[0].state is State.CLOSED:
        # The row of a closed handle is not written again when its session's labels change.
        with contextlib.suppress(Unreadable):
            return [replace(views[0], labels=codec.decode(codec.SESSION_VIEW, session_body).labels)]
    return views

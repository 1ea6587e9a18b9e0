"""Every read that both databases share."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple, cast

import structlog

from toolnexus_sidecar.core.definitions import Agent, Offer, Toolset, ToolSpec
from toolnexus_sidecar.core.records import Page
from toolnexus_sidecar.core.values import HandleView
from toolnexus_sidecar.store import codec
from toolnexus_sidecar.store.errors import Unreadable

Fetch = Callable[[str, Sequence[Any]], Awaitable[list[Any]]]

REGISTRY_VERSION = "SELECT number FROM sidecar_meta WHERE name = 'registry'"

_log = structlog.get_logger()
_PAGES_AT_ONCE = 256
ROWS_AT_ONCE = 64
BYTES_AT_ONCE = 2 << 20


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
    return f"CASE WHEN length({column}) <= {BYTES_AT_ONCE // ROWS_AT_ONCE} THEN {column} END"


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
            if count and total + size > BYTES_AT_ONCE:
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

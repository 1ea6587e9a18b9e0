"""Finds the sessions that have an unsettled task or a schedule, without loading any."""

import contextlib
from collections.abc import AsyncIterator

from toolnexus_sidecar.core.values import SessionView
from toolnexus_sidecar.store import codec
from toolnexus_sidecar.store.errors import Unreadable
from toolnexus_sidecar.store.queries import Queries, marks

_UIDS = (
    "SELECT uid FROM sidecar_sessions WHERE active = 1 UNION SELECT uid FROM sidecar_sessions WHERE due_at IS NOT NULL"
    " UNION SELECT uid FROM sidecar_handles WHERE state = 'suspended'"
)
_VIEWS_AT_ONCE = 200


async def definitions(queries: Queries) -> list[str]:
    """The digests of all that they have ever used."""
    rows = await queries.fetch(f"SELECT DISTINCT digest FROM sidecar_uses WHERE uid IN ({_UIDS})", ())
    return [digest for (digest,) in rows]


async def ids_using(queries: Queries, digest: str) -> list[str]:
    uses = "EXISTS (SELECT 1 FROM sidecar_uses u WHERE u.uid = s.uid AND u.digest = ?)"
    rows = await queries.fetch(f"SELECT id FROM sidecar_sessions s WHERE uid IN ({_UIDS}) AND {uses}", (digest,))
    return [session_id for (session_id,) in rows]


async def views(queries: Queries) -> AsyncIterator[SessionView]:
    """Without those of format 1 that have no view yet, and those whose view is damaged."""
    uids = [uid for (uid,) in await queries.fetch(_UIDS, ())]
    for start in range(0, len(uids), _VIEWS_AT_ONCE):
        some = uids[start : start + _VIEWS_AT_ONCE]
        where = f"uid IN ({marks(some)}) AND body IS NOT NULL"
        for (body,) in await queries.fetch(f"SELECT body FROM sidecar_sessions WHERE {where}", some):
            with contextlib.suppress(Unreadable):
                yield codec.decode(codec.SESSION_VIEW, body)

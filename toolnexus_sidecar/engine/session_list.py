"""Lists sessions. One that format 1 stored has no view in its row, and gets it from the first listing that wants it."""

import asyncio
import contextlib
from collections.abc import Mapping

from toolnexus_sidecar.core.errors import Code, Refusal
from toolnexus_sidecar.core.reads import InspectSession
from toolnexus_sidecar.core.values import SessionView
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.session_cache import SessionCache
from toolnexus_sidecar.engine.visit import Visit
from toolnexus_sidecar.store import session_list
from toolnexus_sidecar.store.errors import Raced
from toolnexus_sidecar.store.session_list import SessionKey

_LOADED_AT_ONCE = 32


async def list_sessions(
    context: Context, sessions: SessionCache, labels: Mapping[str, str], account: str, before: SessionKey, most: int
) -> list[tuple[SessionKey, SessionView]]:
    queries = context.store.queries
    while unlisted := await session_list.without_view(queries, labels, _LOADED_AT_ONCE):
        views = await asyncio.gather(*(_load_view(context, sessions, *each) for each in sorted(unlisted)))
        with contextlib.suppress(Raced):
            await context.store.write([session_list.giving_view(view) for view in views])
    return await session_list.page(queries, labels, account, before, most)


async def _load_view(context: Context, sessions: SessionCache, session_id: str, uid: str) -> SessionView:
    with Visit(context, sessions, session_id) as visit:
        try:
            return await visit.read(InspectSession())
        except Refusal as refusal:
            if refusal.code not in (Code.NOT_FOUND, Code.INTERNAL):
                raise
    # It has just been erased, or its journal is damaged. It must still be listed, so that it can be erased.
    return SessionView(session_id, uid, {})

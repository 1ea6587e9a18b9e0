"""Warns of each model that stored work needs and that the config does not have."""

import contextlib
from collections.abc import AsyncIterator

import structlog

from toolnexus_sidecar.core.definitions import Agent
from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.reads import FindNeededModels
from toolnexus_sidecar.core.values import State
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.session_cache import SessionCache
from toolnexus_sidecar.engine.visit import Visit
from toolnexus_sidecar.store import handle_list
from toolnexus_sidecar.store.errors import Unreadable
from toolnexus_sidecar.store.handle_list import FIRST_HANDLE, HandleFilter, HandleKey

_log = structlog.get_logger()
_WARNING = "stored work needs a model that is not in the config"
_VIEWS_AT_ONCE = 200


async def warn_of_missing_models(context: Context, sessions: SessionCache) -> None:
    """Each model gets one line for the agents that hosts have put, and one that names a session as an example."""
    known = context.models.keys()
    agents: dict[str, list[str]] = {}
    for agent in context.registry.catalog.agents.values():
        for model in agent.model_names - known:
            agents.setdefault(model, []).append(agent.name)
    for model, names in agents.items():
        _log.warning(_WARNING, model=model, agents=sorted(names)[:20])
    warned = set(known)
    async for session_id, suspected in _suspects(context, warned):
        # A session may have used a model only for work that has ended, so its state has the last word.
        if suspected - warned:
            with contextlib.suppress(Refusal), Visit(context, sessions, session_id) as visit:
                for model in await visit.read(FindNeededModels()) - warned:
                    _log.warning(_WARNING, model=model, session_id=session_id)
                    warned.add(model)


async def _suspects(context: Context, settled: set[str]) -> AsyncIterator[tuple[str, set[str]]]:
    """Sessions with unfinished work, each with models that it has used. Those in `settled` are of no interest."""
    queries = context.store.queries
    for digest in await queries.definitions_of_unfinished_work():
        with contextlib.suppress(Unreadable):
            agent = await queries.definition(digest)
            if isinstance(agent, Agent) and agent.model_names - settled:
                for session_id in await queries.unfinished_sessions_using(digest):
                    yield session_id, agent.model_names
    # A model that a run chose is in no definition.
    for state in (State.RUNNING, State.SUSPENDED):
        wanted = HandleFilter("", "", frozenset([state]), {})
        after: HandleKey | None = FIRST_HANDLE
        while after:
            views, after = await handle_list.page(context.store, wanted, after, _VIEWS_AT_ONCE)
            for view in views:
                if view.model:
                    yield view.session_id, {view.model}

"""Warns of each model that stored work needs and that the config does not have."""

import contextlib
from collections.abc import AsyncIterator

import structlog

from toolnexus_sidecar.core.definitions import Agent
from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.reads import FindNeededModels
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.session_cache import SessionCache
from toolnexus_sidecar.engine.visit import Visit
from toolnexus_sidecar.store import unfinished
from toolnexus_sidecar.store.errors import Unreadable

_log = structlog.get_logger()
_WARNING = "stored work needs a model that is not in the config"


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


async def _suspects(context: Context, ignored: set[str]) -> AsyncIterator[tuple[str, set[str]]]:
    """Sessions with unfinished work, each with models that it may need, unless all of those are in `ignored`."""
    queries = context.store.queries
    for digest in await unfinished.definitions(queries):
        with contextlib.suppress(Unreadable):
            agent = await queries.definition(digest)
            if isinstance(agent, Agent) and agent.model_names - ignored:
                for session_id in await unfinished.ids_using(queries, digest):
                    yield session_id, agent.model_names
    # A model that a run chose is in no definition.
    async for view in unfinished.views(queries):
        if chosen := set(view.chosen_models) - ignored:
            yield view.id, chosen

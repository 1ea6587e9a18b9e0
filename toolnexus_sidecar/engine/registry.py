"""The agents and tools that exist: from the config, from hosts and from sources."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from toolnexus_sidecar.core.catalog import Catalog
from toolnexus_sidecar.core.definitions import Agent, ToolSpec
from toolnexus_sidecar.core.errors import Code, Refusal, quoted
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.store.base import Store
from toolnexus_sidecar.store.queries import Queries, Registered

# They are all held in memory.
_MOST_ENTRIES = 20_000
# Brings in what other processes have registered.
_Refresh = Callable[[], Awaitable[None]]


class Registry:
    def __init__(
        self, store: Store, agents: Mapping[str, Agent], models: Mapping[str, Model], review_waits: Callable[[], None]
    ) -> None:
        """`review_waits` is called after each change that may end a task's wait for a source."""
        self._store = store
        self._configured = agents
        self._review_waits = review_waits
        self._registered = Registered(-1, {}, {})
        self._source_tools: Mapping[str, ToolSpec] = {}
        self._reads_begun = self._read_taken = 0
        self._writing = asyncio.Lock()
        windows = {name: tokens for name, model in models.items() if (tokens := model.config.context_tokens)}
        self.catalog = Catalog(agents, {}, frozenset(models), context_tokens=windows)

    def _renew_catalog(self, awaited: frozenset[str], down: Mapping[str, str]) -> None:
        was_awaiting = bool(self.catalog.awaited)
        # What the operator configured wins over what a host registered earlier.
        agents = {**self._registered.agents, **self._configured}
        tools = {**self._registered.tools, **self._source_tools}
        self.catalog = Catalog(agents, tools, self.catalog.models, awaited, down, self.catalog.context_tokens)
        if was_awaiting:
            self._review_waits()

    def _set_registered(self, registered: Registered) -> None:
        self._registered = registered
        self._renew_catalog(self.catalog.awaited, self.catalog.down)

    def set_source_tools(self, tools: Mapping[str, ToolSpec], awaited: frozenset[str], down: Mapping[str, str]) -> None:
        self._source_tools = tools
        self._renew_catalog(awaited, down)

    async def catch_up(self, queries: Queries, version: int) -> None:
        """Versions have no order, since a database that fails over may go back. The read that began last wins."""
        if version != self._registered.version:
            self._reads_begun = read = self._reads_begun + 1
            registered = await queries.registered()
            if read > self._read_taken:
                self._read_taken = read
                self._set_registered(registered)

    async def refresh(self) -> None:
        await self.catch_up(self._store.queries, await self._store.queries.registry_version())

    async def put_agent(self, agent: Agent, refresh: _Refresh) -> None:
        if agent.name in self._configured:
            message = f"the agent {quoted(agent.name)} is defined in the config file, and can be changed only there"
            raise Refusal(Code.FORBIDDEN, message, field="agent.name")
        await asyncio.shield(self._put([agent], [], refresh))

    async def put_tools(self, tools: Sequence[ToolSpec], refresh: _Refresh) -> None:
        for tool in tools:
            if other := self._source_tools.get(tool.name):
                message = f"the tool {quoted(tool.name)} already comes from the source {other.source}"
                raise Refusal(Code.CONFLICT, message, field="tools")
        await asyncio.shield(self._put([], tools, refresh))

    async def _put(self, agents: Sequence[Agent], tools: Sequence[ToolSpec], refresh: _Refresh) -> None:
        async with self._writing:
            await refresh()
            version, known_agents, known_tools = self._registered
            agents = [agent for agent in agents if known_agents.get(agent.name) != agent]
            tools = [tool for tool in tools if known_tools.get(tool.name) != tool]
            if not agents and not tools:
                return
            known_agents = known_agents | {agent.name: agent for agent in agents}
            known_tools = known_tools | {tool.name: tool for tool in tools}
            if max(len(known_agents), len(known_tools)) > _MOST_ENTRIES:
                raise Refusal(Code.OVERLOADED, f"at most {_MOST_ENTRIES} agents, and as many tools, can be registered")
            await self._store.register([*agents, *tools])
            if self._registered.version == version:
                self._set_registered(Registered(version, known_agents, known_tools))
            await refresh()

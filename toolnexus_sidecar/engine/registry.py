"""The agents and tools that exist: from the config, from hosts and from sources.

A host's tool is what the newest of the streams that serve it says, on any replica. The store keeps the spec that was in
force last, for the time when no stream serves it.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from toolnexus_sidecar.core.catalog import Catalog
from toolnexus_sidecar.core.definitions import Agent, Offer, ToolSpec
from toolnexus_sidecar.core.errors import Code, Refusal, quoted
from toolnexus_sidecar.engine.served_tools import ServedTools
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.store import statements
from toolnexus_sidecar.store.base import Store
from toolnexus_sidecar.store.queries import Queries, Registered
from toolnexus_sidecar.store.statements import Statement

# They are all held in memory.
_MOST_ENTRIES = 20_000


class Peers(Protocol):
    """The other processes that use the store, if there are any. See Cluster."""

    async def refresh_registry(self) -> None: ...

    def sharing(self, offers: Sequence[Offer]) -> list[Statement]: ...


class Registry:
    def __init__(
        self,
        store: Store,
        agents: Mapping[str, Agent],
        models: Mapping[str, Model],
        process: str,
        review_waits: Callable[[], None],
    ) -> None:
        """`process` names this one among its peers. `review_waits` is called when a wait for a source may be over."""
        self._store = store
        self._process = process
        self._review_waits = review_waits
        self._registered = Registered(-1, {}, {}, {})
        self._source_tools: Mapping[str, ToolSpec] = {}
        self._served_by_sources: Sequence[ToolSpec] = ()
        # What each stream of this process offers, by its id, oldest first.
        self._streams: dict[str, list[Offer]] = {}
        # For each name that some stream serves, the offer that is in force.
        self._in_force: dict[str, Offer] = {}
        # The store may not have what this process's streams offer, or the specs that are in force.
        self.has_unsaved = False
        self._reads_begun = self._read_taken = 0
        self._writing = asyncio.Lock()
        self.served = ServedTools()
        self.catalog = Catalog({}, {}, frozenset())
        self.configure(agents, models)

    def configure(self, agents: Mapping[str, Agent], models: Mapping[str, Model]) -> None:
        """Takes the config's agents and models, for the tasks that start from now on."""
        self._configured = agents
        windows = {name: tokens for name, model in models.items() if (tokens := model.config.context_tokens)}
        self.catalog = replace(self.catalog, models=frozenset(models), context_tokens=windows)
        self._renew_catalog()

    @property
    def has_streams(self) -> bool:
        return bool(self._streams)

    def _own_offers(self) -> list[Offer]:
        """Each spec once, at the rank of the newest stream that has it."""
        return list({offer.tool: offer for offers in self._streams.values() for offer in offers}.values())

    def _renew_catalog(self) -> None:
        by_process = self._registered.offers | {self._process: self._own_offers()}
        offers = [offer for process in sorted(by_process) for offer in by_process[process]]
        self._in_force = {offer.tool.name: offer for offer in sorted(offers, key=lambda offer: offer.rank)}
        self.served.update([*(offer.tool for offer in offers), *self._served_by_sources])
        self.has_unsaved = True
        # What the operator configured wins over what a host registered earlier.
        agents = {**self._registered.agents, **self._configured}
        live = {name: offer.tool for name, offer in self._in_force.items()}
        tools = {**self._registered.tools, **live, **self._source_tools}
        self.catalog = replace(self.catalog, agents=agents, tools=tools)
        if self.catalog.awaited:
            self._review_waits()

    def set_source_tools(
        self,
        tools: Mapping[str, ToolSpec],
        served: Sequence[ToolSpec],
        awaited: frozenset[str],
        down: Mapping[str, str],
    ) -> None:
        """`served` are the tools of the sources that are up."""
        self._source_tools = tools
        self._served_by_sources = served
        was_awaiting = bool(self.catalog.awaited)
        self.catalog = replace(self.catalog, awaited=awaited, down=down)
        self._renew_catalog()
        if was_awaiting and not awaited:
            self._review_waits()

    # Reading the store

    async def catch_up(self, queries: Queries, version: int) -> None:
        """Versions have no order, since a database that fails over may go back. The read that began last wins."""
        if version != self._registered.version:
            self._reads_begun = read = self._reads_begun + 1
            registered = await queries.registered()
            if read > self._read_taken:
                self._read_taken = read
                self._registered = registered
                self._renew_catalog()

    async def refresh(self) -> None:
        await self.catch_up(self._store.queries, await self._store.queries.registry_version())

    async def _write(self, writes: list[Statement], after: Registered, peers: Peers) -> None:
        """`after` is what the store will have, unless a peer writes too."""
        await self._store.write([statements.new_registry_version(), *writes])
        if self._registered.version == after.version:
            self._registered = after
            self._renew_catalog()
        await peers.refresh_registry()

    # Agents

    async def put_agent(self, agent: Agent, peers: Peers) -> bool:
        """Whether that changed anything."""
        self._check_not_configured("agent.name", agent.name)
        async with self._writing:
            await peers.refresh_registry()
            known = self._registered
            if known.agents.get(agent.name) != agent:
                agents = known.agents | {agent.name: agent}
                _check_count(len(agents))
                await self._write(statements.registering([agent]), known._replace(agents=agents), peers)
            return known.agents.get(agent.name) != agent

    async def delete_agent(self, name: str, peers: Peers) -> None:
        self._check_not_configured("name", name)
        async with self._writing:
            await peers.refresh_registry()
            known = self._registered
            if name not in known.agents:
                raise Refusal(Code.NOT_FOUND, f"no agent {quoted(name)}", field="name")
            agents = {key: agent for key, agent in known.agents.items() if key != name}
            await self._write([statements.unregistering(known.agents[name])], known._replace(agents=agents), peers)

    def _check_not_configured(self, field: str, name: str) -> None:
        if name in self._configured:
            message = f"the agent {quoted(name)} is defined in the config file, and can be changed only there"
            raise Refusal(Code.FORBIDDEN, message, field=field)

    # The tools of hosts

    def add_stream(self, stream_id: str, tools: Sequence[ToolSpec]) -> None:
        """Its tools are in force from now on. The registry must be fresh, and is to be saved afterwards."""
        for tool in tools:
            if other := self._source_tools.get(tool.name):
                message = f"the tool {quoted(tool.name)} already comes from the source {other.source}"
                raise Refusal(Code.CONFLICT, message, field="tools")
        _check_count(len({*self._registered.tools, *self._in_force, *(tool.name for tool in tools)}))
        rank = 1 + max((offer.rank for offer in self._in_force.values()), default=0)
        self._streams[stream_id] = [Offer(tool, rank) for tool in tools]
        self._renew_catalog()

    def remove_stream(self, stream_id: str) -> None:
        if self._streams.pop(stream_id, None):
            self._renew_catalog()

    async def save(self, peers: Peers) -> None:
        """Stores what this process's streams offer, and those of their specs that are in force."""
        async with self._writing:
            self.has_unsaved = False
            known = self._registered
            own = self._own_offers()
            in_force = (offer.tool for offer in own if self._in_force[offer.tool.name] is offer)
            changed = {tool.name: tool for tool in in_force if known.tools.get(tool.name) != tool}
            writes = statements.registering(changed.values())
            if own != known.offers.get(self._process, []):
                writes += peers.sharing(own)
            if writes:
                self.has_unsaved = True
                after = known._replace(tools=known.tools | changed, offers=known.offers | {self._process: own})
                await self._write(writes, after, peers)

    async def delete_tool(self, name: str, peers: Peers) -> None:
        async with self._writing:
            await peers.refresh_registry()
            known = self._registered
            if tool := self._source_tools.get(name):
                message = f"the tool {quoted(name)} comes from the source {tool.source}, in the config file"
                raise Refusal(Code.FORBIDDEN, message, field="name")
            if name in self._in_force:
                raise Refusal(Code.BUSY, f"a host serves the tool {quoted(name)}", field="name")
            if name not in known.tools:
                raise Refusal(Code.NOT_FOUND, f"no tool {quoted(name)}", field="name")
            tools = {key: tool for key, tool in known.tools.items() if key != name}
            await self._write([statements.unregistering(known.tools[name])], known._replace(tools=tools), peers)


def _check_count(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise Refusal(Code.OVERLOADED, f"at most {_MOST_ENTRIES} agents, and as many tools, can be registered")

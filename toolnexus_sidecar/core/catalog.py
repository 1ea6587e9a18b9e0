"""The agents, tools and models that exist now, and what an agent's names resolve to."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from toolnexus_sidecar.core import texts
from toolnexus_sidecar.core.definitions import (
    DEFAULT_AGENT,
    PLAIN_ASSISTANT,
    TASK_TOOL,
    Agent,
    Toolset,
    ToolSpec,
    matches,
    overlap,
)
from toolnexus_sidecar.core.errors import Code, Refusal, invalid, quoted

_TASK_SCHEMA = (
    '{"type":"object","properties":{"agent":{"type":"string"},"prompt":{"type":"string"}},'
    '"required":["agent","prompt"]}'
)
_CACHED_TOOLSETS = 256


@dataclass(frozen=True)
class Catalog:
    """It never changes: any registration, or news from a source, makes a new one."""

    agents: Mapping[str, Agent]
    tools: Mapping[str, ToolSpec]
    models: frozenset[str]
    # The name prefixes of the sources that have not listed their tools yet, and that tasks still wait for.
    awaited: frozenset[str] = frozenset()
    # The sources that are down: their names, by their prefixes.
    down: Mapping[str, str] = field(default_factory=dict)
    # The windows of the models for which the config gives one.
    context_tokens: Mapping[str, int] = field(default_factory=dict)
    _toolsets: dict[str, Toolset] = field(default_factory=dict, init=False, compare=False)

    def agent(self, name: str, *, or_plain: bool = False) -> Agent:
        if agent := self.agents.get(name):
            return agent
        if or_plain and name == DEFAULT_AGENT:
            return PLAIN_ASSISTANT
        raise _unknown("agent", name, self.agents, "agent")

    def toolset(self, agent: Agent) -> Toolset:
        """Refuses where the agent names something that does not exist."""
        toolset = self._toolsets.get(agent.digest)
        if toolset is None:
            toolset = self._resolve(agent)
            if len(self._toolsets) >= _CACHED_TOOLSETS:
                self._toolsets.clear()
            self._toolsets[agent.digest] = toolset
        return toolset

    def check(self, agent: Agent) -> None:
        """Refuses an agent that could not start. Its tools are left for its start where a source is still awaited."""
        if self.awaits_source(agent):
            self._check_model(agent)
            self._check_team(agent)
        else:
            self.toolset(agent)

    def awaits_source(self, agent: Agent) -> bool:
        """Whether the agent may name a tool of a source that is still awaited."""
        if not self.awaited:
            return False
        names = [*agent.tools, *filter(None, (agent.guard, agent.completion.verifier))]
        unknown = [name for name in names if name not in self.tools]
        return any(overlap(f"{prefix}*", name) for prefix in self.awaited for name in unknown)

    def _check_model(self, agent: Agent) -> None:
        if agent.model_name not in self.models:
            raise _unknown("model", agent.model_name, self.models, "model")
        if (writer := agent.compaction.model) and writer not in self.models:
            raise _unknown("model", writer, self.models, "compaction.model")

    def _check_team(self, agent: Agent) -> None:
        for name in agent.team:
            if name not in self.agents:
                raise _unknown("team member", name, self.agents, "team")

    def _resolve(self, agent: Agent) -> Toolset:
        self._check_model(agent)
        hidden = (agent.guard, agent.completion.verifier)
        tools: dict[str, ToolSpec] = {}
        for pattern in agent.tools:
            if pattern.endswith("*"):
                names = sorted(name for name in self.tools if matches(pattern, name) and name not in hidden)
                tools.update((name, self.tools[name]) for name in names)
            elif pattern not in hidden and not (pattern == TASK_TOOL and agent.team):
                tools[pattern] = self._tool(pattern, "tools")
        if agent.team:
            self._check_team(agent)
            description = texts.task_description(self.agents[name] for name in set(agent.team))
            tools[TASK_TOOL] = ToolSpec(TASK_TOOL, description, _TASK_SCHEMA, source="builtin")
        for where, patterns in agent.requirements:
            for pattern in patterns:
                if not any(matches(pattern, name) for name in tools):
                    raise unmatched_pattern(where, pattern)
        guard = self._tool(agent.guard, "guard") if agent.guard else None
        verifier = self._tool(hidden[1], "completion.verifier") if hidden[1] else None
        return Toolset(tuple(tools.values()), guard, verifier)

    def _tool(self, name: str, where: str) -> ToolSpec:
        if name not in self.tools:
            for prefix, source in self.down.items():
                if prefix and name.startswith(prefix):
                    message = f"unknown tool {quoted(name)}: the source {quoted(source)} is down; ListTools says why"
                    raise Refusal(Code.NOT_FOUND, message, field=where)
            raise _unknown("tool", name, self.tools, where)
        return self.tools[name]


def unmatched_pattern(where: str, pattern: str) -> Refusal:
    return invalid(where, f"has {quoted(pattern)}, which matches none of the agent's tools")


def _unknown(what: str, name: str, known: Iterable[str], where: str) -> Refusal:
    names = sorted(known)
    listed = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return Refusal(Code.NOT_FOUND, f"unknown {what} {quoted(name)} (known: {listed or 'none'})", field=where)

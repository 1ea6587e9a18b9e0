"""Agents and tools as they are defined. The store keeps each Agent and Toolset once, under its digest."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cached_property

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from toolnexus_sidecar.core.values import NO_BUDGET, NO_SETTINGS, Budget, ModelSettings, Value, utf8_size

TASK_TOOL = "task"
HOST_SOURCE = "host"
DEFAULT_AGENT = "assistant"
DEFAULT_MODEL = "default"
DEFAULT_TOOL_TIMEOUT_MS = 60_000


def model_name_or_default(given: str) -> str:
    return DEFAULT_MODEL if given in ("", "inherit") else given


class Bounds(Value, frozen=True):
    max_tool_result_bytes: int | None = None
    max_evidence_bytes: int | None = None
    max_response_bytes: int | None = None
    stop_on_tool_error: bool = False

    @property
    def result_cap(self) -> int:
        return 256 << 10 if self.max_tool_result_bytes is None else self.max_tool_result_bytes

    @property
    def evidence_cap(self) -> int:
        return 2 << 20 if self.max_evidence_bytes is None else self.max_evidence_bytes

    @property
    def response_cap(self) -> int:
        return 1 << 20 if self.max_response_bytes is None else self.max_response_bytes


class Completion(Value, frozen=True):
    verifier: str = ""
    output_schema_json: str = ""
    max_attempts: int | None = None

    @property
    def attempts(self) -> int:
        return 3 if self.max_attempts is None else self.max_attempts


class Compaction(Value, frozen=True):
    disabled: bool = False
    at_tokens: int | None = None
    keep_tokens: int | None = None
    model: str = ""
    instructions: str = ""


DEFAULT_COMPACTION = Compaction()


class ToolSpec(Value, frozen=True):
    name: str
    description: str = ""
    input_schema_json: str = ""
    idempotent: bool = False
    timeout_ms: int | None = None
    source: str = HOST_SOURCE
    # Added to the system prompt of an agent that has the tool.
    instructions: str = ""
    version: str = ""

    @property
    def time_limit_ms(self) -> int:
        """How long a call may wait for a host, and then again how long it may run."""
        return DEFAULT_TOOL_TIMEOUT_MS if self.timeout_ms is None else self.timeout_ms


class Offer(Value, frozen=True):
    """A tool as a host's stream serves it. Of those with one name, the one with the highest rank is the newest."""

    tool: ToolSpec
    rank: int


class Blob(Struct, frozen=True, array_like=True, dict=True, weakref=True):
    @cached_property
    def encoded(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @cached_property
    def digest(self) -> str:
        return hashlib.blake2b(self.encoded, digest_size=16).hexdigest()


class Agent(Blob, frozen=True, tag="agent"):
    name: str
    does: str = ""
    soul: str = ""
    model: str = ""
    tools: tuple[str, ...] = ()
    team: tuple[str, ...] = ()
    budget: Budget = NO_BUDGET
    bounds: Bounds = Bounds()
    require_approval: tuple[str, ...] = ()
    guard: str = ""
    completion: Completion = Completion()
    approval_timeout_ms: int | None = None
    settings: ModelSettings = NO_SETTINGS
    compaction: Compaction = DEFAULT_COMPACTION
    require_outcome: tuple[str, ...] = ()

    @property
    def requirements(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        """Each field that requires something of some of its tools, with the patterns in it."""
        return ("require_approval", self.require_approval), ("require_outcome", self.require_outcome)

    @property
    def model_name(self) -> str:
        return model_name_or_default(self.model)

    @cached_property
    def digest_without_settings(self) -> str:
        """Settings are no part of a prompt, so two agents that differ only in them have the same one."""
        plain = replace(self, settings=NO_SETTINGS, compaction=DEFAULT_COMPACTION)
        return self.digest if plain == self else plain.digest

    @cached_property
    def prompt_bytes(self) -> int:
        """About how much it adds to each request."""
        return utf8_size(self.soul) + utf8_size(self.completion.output_schema_json)

    @property
    def model_names(self) -> set[str]:
        """All that its tasks may ask, without fallbacks."""
        return {self.model_name, self.compaction.model or self.model_name}

    def on_model(self, name: str) -> "Agent":
        """The same agent on the model that a run chose. An empty name leaves it on its own."""
        return replace(self, model=name) if name else self


class Toolset(Blob, frozen=True, tag="toolset"):
    """An agent's tools as they stood when a task started."""

    tools: tuple[ToolSpec, ...] = ()
    guard: ToolSpec | None = None
    verifier: ToolSpec | None = None

    @cached_property
    def by_name(self) -> dict[str, ToolSpec]:
        return {tool.name: tool for tool in self.tools}

    @cached_property
    def prompt_bytes(self) -> int:
        """About how much it adds to each request."""
        texts = (tool.name + tool.description + tool.input_schema_json + tool.instructions for tool in self.tools)
        return sum(map(utf8_size, texts))

    def renewed(self, newer: Mapping[str, ToolSpec]) -> "Toolset":
        """With the specs in `newer` in place of those of the same names."""
        guard, verifier = (newer.get(spec.name, spec) if spec else None for spec in (self.guard, self.verifier))
        return Toolset(tuple(newer.get(tool.name, tool) for tool in self.tools), guard, verifier)


PLAIN_ASSISTANT = Agent(DEFAULT_AGENT)


def matches(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


def matches_any(patterns: Iterable[str], name: str) -> bool:
    return any(matches(pattern, name) for pattern in patterns)


def overlap(one: str, other: str) -> bool:
    """Whether some tool name could match both patterns."""
    return matches(one, other.removesuffix("*")) or matches(other, one.removesuffix("*"))

"""The `agents` section: the contract's Agent message, with `soul_file` beside `soul`."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from toolnexus_sidecar.config.document import ConfigError, read_text
from toolnexus_sidecar.config.reader import Problem
from toolnexus_sidecar.core.definitions import Agent, Bounds, Compaction, Completion
from toolnexus_sidecar.core.errors import invalid
from toolnexus_sidecar.core.validation import LARGE, check_agent, check_size
from toolnexus_sidecar.core.values import Budget, ModelSettings
from toolnexus_sidecar.schemas.validate import schema_problem


def _check_int32(settings: Any, *wide: str) -> None:
    for key, number in asdict(settings).items():
        if isinstance(number, int) and key not in wide and number >= 1 << 31:
            raise Problem(key, f"must be at most {(1 << 31) - 1}")


@dataclass
class BudgetSettings:
    max_turns: int | None = None
    max_tokens: int | None = None
    max_tool_calls: int | None = None
    max_wall_ms: int | None = None
    max_children: int | None = None
    max_concurrent: int | None = None
    max_depth: int | None = None

    def __post_init__(self) -> None:
        _check_int32(self, "max_tokens", "max_wall_ms")


@dataclass
class BoundsSettings:
    max_tool_result_bytes: int | None = None
    max_evidence_bytes: int | None = None
    max_response_bytes: int | None = None
    stop_on_tool_error: bool = False

    def __post_init__(self) -> None:
        _check_int32(self)


@dataclass
class CompletionSettings:
    verifier: str = ""
    # JSON text, or the schema itself.
    output_schema_json: str | dict[str, Any] | None = None
    max_attempts: int | None = None

    def __post_init__(self) -> None:
        _check_int32(self)


@dataclass
class AgentModelSettings:
    temperature: float | None = None
    max_output_tokens: int | None = None
    reasoning_effort: str = ""

    def __post_init__(self) -> None:
        _check_int32(self)


@dataclass
class CompactionSettings:
    disabled: bool = False
    at_tokens: int | None = None
    keep_tokens: int | None = None
    model: str = ""
    instructions: str = ""

    def __post_init__(self) -> None:
        _check_int32(self)


@dataclass
class AgentSettings:
    name: str = ""
    does: str = ""
    soul: str = ""
    soul_file: Path | None = None
    model: str = ""
    tools: tuple[str, ...] = ()
    team: tuple[str, ...] = ()
    budget: BudgetSettings = field(default_factory=BudgetSettings)
    bounds: BoundsSettings = field(default_factory=BoundsSettings)
    require_approval: tuple[str, ...] = ()
    require_outcome: tuple[str, ...] = ()
    guard: str = ""
    completion: CompletionSettings = field(default_factory=CompletionSettings)
    approval_timeout_ms: int | None = None
    settings: AgentModelSettings = field(default_factory=AgentModelSettings)
    compaction: CompactionSettings = field(default_factory=CompactionSettings)

    def __post_init__(self) -> None:
        if self.soul_file and self.soul:
            raise Problem("soul_file", "may not be given beside soul")
        if self.soul_file:
            try:
                self.soul, self.soul_file = read_text(self.soul_file), None
            except ConfigError as error:
                raise Problem("soul_file", str(error)) from None

    def definition(self, name: str) -> Agent:
        """Raises a Refusal whose field is the place in the config."""
        place, schema = f"agents.{name}", self.completion.output_schema_json or ""
        if self.name not in ("", name):
            raise invalid(f"{place}.name", "must be the same as the agent's key")
        schema = schema if isinstance(schema, str) else json.dumps(schema)
        agent = Agent(
            name=name,
            does=self.does,
            soul=self.soul,
            model=self.model,
            tools=self.tools,
            team=self.team,
            budget=Budget(**asdict(self.budget)),
            bounds=Bounds(**asdict(self.bounds)),
            require_approval=self.require_approval,
            require_outcome=self.require_outcome,
            guard=self.guard,
            completion=Completion(self.completion.verifier, schema, self.completion.max_attempts),
            approval_timeout_ms=self.approval_timeout_ms,
            settings=ModelSettings(**asdict(self.settings)),
            compaction=Compaction(**asdict(self.compaction)),
        )
        check_size(place, len(agent.encoded), LARGE)
        check_agent(place, agent)
        if schema and (problem := schema_problem(schema)):
            raise invalid(f"{place}.completion.output_schema_json", problem)
        return agent

"""The contract's rules for names, sizes and numbers. Each check raises INVALID_REQUEST, naming the field."""

import math
import re
from collections.abc import Mapping

from msgspec.structs import asdict

from toolnexus_sidecar.core.catalog import unmatched_pattern
from toolnexus_sidecar.core.definitions import TASK_TOOL, Agent, ToolSpec, overlap
from toolnexus_sidecar.core.errors import invalid, quoted
from toolnexus_sidecar.core.values import Budget, ModelSettings, utf8_size

LARGE = 1 << 20
MEDIUM = 64 << 10
SMALL = 4 << 10

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PATTERN = re.compile(r"[A-Za-z0-9_-]{1,64}|[A-Za-z0-9_-]{0,64}\*")
_ADDRESS = re.compile(r"[A-Za-z0-9_./:@-]{1,256}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def check_size(field: str, size: int, cap: int) -> None:
    if size > cap:
        raise invalid(field, f"has {size} bytes, and may have at most {cap}")


def pairs_size(pairs: Mapping[str, str]) -> int:
    return sum(utf8_size(key) + utf8_size(value) for key, value in pairs.items())


def check_pairs(field: str, pairs: Mapping[str, str]) -> None:
    check_size(field, pairs_size(pairs), SMALL)


def check_name(field: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise invalid(field, f"must match {_NAME.pattern}, and is {quoted(name)}")


def check_address(field: str, address: str) -> None:
    if not _ADDRESS.fullmatch(address):
        raise invalid(field, f"must match {_ADDRESS.pattern}, and is {quoted(address)}")


def check_session_id(field: str, session_id: str) -> None:
    if not session_id:
        raise invalid(field, "is required")
    check_size(field, utf8_size(session_id), 256)
    if _CONTROL.search(session_id):
        raise invalid(field, "has a control character")


def check_at_least(field: str, number: int | None, least: int = 0) -> None:
    if number is not None and number < least:
        raise invalid(field, f"must be at least {least}, and is {number}")


def check_budget(field: str, budget: Budget) -> None:
    for name, number in asdict(budget).items():
        check_at_least(f"{field}.{name}", number)


def check_settings(field: str, settings: ModelSettings) -> None:
    if settings.temperature is not None and not 0 <= settings.temperature < math.inf:
        raise invalid(f"{field}.temperature", f"must be a finite number, zero or more, and is {settings.temperature}")
    check_at_least(f"{field}.max_output_tokens", settings.max_output_tokens, 1)
    if settings.reasoning_effort:
        check_name(f"{field}.reasoning_effort", settings.reasoning_effort)


def check_agent(field: str, agent: Agent) -> None:
    """All but whether the output schema is a JSON Schema."""
    check_name(f"{field}.name", agent.name)
    check_budget(f"{field}.budget", agent.budget)
    check_settings(f"{field}.settings", agent.settings)
    for name, number in asdict(agent.bounds).items():
        check_at_least(f"{field}.bounds.{name}", number)
    check_at_least(f"{field}.completion.max_attempts", agent.completion.max_attempts, 1)
    check_at_least(f"{field}.approval_timeout_ms", agent.approval_timeout_ms)
    check_at_least(f"{field}.compaction.at_tokens", agent.compaction.at_tokens, 1)
    check_at_least(f"{field}.compaction.keep_tokens", agent.compaction.keep_tokens)
    check_size(f"{field}.compaction.instructions", utf8_size(agent.compaction.instructions), MEDIUM)
    check_size(f"{field}.completion.output_schema_json", utf8_size(agent.completion.output_schema_json), MEDIUM)
    for name, tool in (("guard", agent.guard), ("completion.verifier", agent.completion.verifier)):
        if tool:
            check_name(f"{field}.{name}", tool)
    for member in agent.team:
        check_name(f"{field}.team", member)
    for name, patterns in (("tools", agent.tools), *agent.requirements):
        for pattern in patterns:
            if not _PATTERN.fullmatch(pattern):
                raise invalid(f"{field}.{name}", f"has {quoted(pattern)}, which is no tool name or prefix with a *")
        if len(patterns) > 1024:
            raise invalid(f"{field}.{name}", f"has {len(patterns)} entries, and may have at most 1024")
    tools = {*agent.tools, TASK_TOOL} if agent.team else set(agent.tools)
    for name, patterns in agent.requirements:
        for pattern in patterns:
            if pattern not in tools and not any(overlap(pattern, tool) for tool in tools):
                raise unmatched_pattern(f"{field}.{name}", pattern)


def check_tool(field: str, tool: ToolSpec) -> None:
    """All but whether the input schema is a JSON Schema."""
    check_name(f"{field}.name", tool.name)
    if tool.name == TASK_TOOL:
        raise invalid(f"{field}.name", f'may not be "{TASK_TOOL}", which is reserved for delegation')
    check_size(f"{field}.input_schema_json", utf8_size(tool.input_schema_json), MEDIUM)
    check_size(f"{field}.description", utf8_size(tool.description), LARGE)
    check_size(f"{field}.version", utf8_size(tool.version), SMALL)
    check_at_least(f"{field}.timeout_ms", tool.timeout_ms, 1)

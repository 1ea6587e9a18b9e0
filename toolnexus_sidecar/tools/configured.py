"""The sources that a config names."""

import os
from importlib.util import find_spec
from pathlib import Path

import httpx

from toolnexus_sidecar.config.document import ConfigError
from toolnexus_sidecar.config.files import skills_stamp
from toolnexus_sidecar.config.load import Config
from toolnexus_sidecar.config.mcp import McpServer, mcp_servers
from toolnexus_sidecar.config.secrets import KeyRing
from toolnexus_sidecar.config.settings import Settings
from toolnexus_sidecar.core.definitions import TASK_TOOL
from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.validation import check_name
from toolnexus_sidecar.tools.http import HttpTools
from toolnexus_sidecar.tools.library.a2a import RemoteAgent
from toolnexus_sidecar.tools.library.builtins import Builtins
from toolnexus_sidecar.tools.library.skills import SKILL_TOOL, Skills
from toolnexus_sidecar.tools.mcp.source import McpSource
from toolnexus_sidecar.tools.names import names_for
from toolnexus_sidecar.tools.redaction import credentials_in
from toolnexus_sidecar.tools.source import Source
from toolnexus_sidecar.transport import BadEnvironment, transport_for


def configured_sources(config: Config, keys: KeyRing) -> list[Source]:
    """Checks their settings and starts nothing. Raises ConfigError. They redact whatever `keys` has at the time."""
    settings = config.settings
    servers = mcp_servers(settings.mcp, config.folder, os.environ) if settings.mcp else []
    _check_extras(settings, servers)
    _check_places(settings, servers)
    for name in settings.a2a.keys() & {server.name for server in servers}:
        raise ConfigError(f"a2a.{name}: an MCP server has the same name")
    names = names_for([*(server.name for server in servers), *settings.a2a], _fixed_names(settings))
    sources: list[Source] = [McpSource(server, names[server.name], keys) for server in servers]
    sources += [RemoteAgent(name, agent, names[name], keys) for name, agent in settings.a2a.items()]
    if settings.skills:
        sources.append(Skills(settings.skills, [config.stamps[folder, skills_stamp] for folder in settings.skills]))
    if settings.http_tools:
        sources.append(HttpTools(settings.http_tools, keys))
    if settings.builtins.tools:
        sources.append(Builtins(settings.builtins, keys))
    return sources


def _check_extras(settings: Settings, servers: list[McpServer]) -> None:
    used = {"mcp": servers, "skills": settings.skills, "a2a": settings.a2a, "builtins": settings.builtins.tools}
    for key in filter(used.get, used):
        if not find_spec(extra := "mcp" if key == "mcp" else "toolnexus"):
            raise ConfigError(f'{key}: this needs an extra: in a checkout, run pip install ".[{extra}]"')


def _check_places(settings: Settings, servers: list[McpServer]) -> None:
    folders: list[tuple[str, Path | None]] = [("skills", folder) for folder in settings.skills]
    for key, folder in (*folders, ("builtins.base_dir", settings.builtins.base_dir)):
        if folder and not os.path.isdir(folder):
            raise ConfigError(f"{key}: {folder} is not a folder")
    urls = {f"mcp.{server.name}.url": server.url for server in servers if server.url}
    urls |= {f"http_tools.{name}.url": tool.url for name, tool in settings.http_tools.items()}
    urls |= {f"a2a.{name}.card": agent.card for name, agent in settings.a2a.items()}
    for key, url in urls.items():
        try:
            transport_for(httpx.URL(url))
        except (httpx.InvalidURL, ValueError):
            raise ConfigError(f"{key}: must be an http:// or https:// URL") from None
        except BadEnvironment as error:
            raise ConfigError(f"{key}: {error}") from None


def _fixed_names(settings: Settings) -> set[str]:
    taken = {TASK_TOOL, *settings.builtins.tools, *([SKILL_TOOL] if settings.skills else [])}
    for name in settings.http_tools:
        try:
            check_name("http_tools: a name", name)
        except Refusal as refusal:
            raise ConfigError(refusal.message) from None
        if name in taken:
            raise ConfigError(f"http_tools.{name}: another tool has this name")
    return taken | set(settings.http_tools)


def remember_own_keys(settings: Settings, keys: KeyRing) -> None:
    """No source is given these, but a tool that reads files may come across them. Each model adds its own key."""
    for index, token in enumerate(settings.auth.tokens):
        keys.at(f"auth.tokens[{index}]").add(token.token)
    for name, model in settings.models.items():
        keys.at(f"headers of {name}").add(*credentials_in(model.headers, [model.base_url]))

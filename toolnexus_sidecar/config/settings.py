"""The config file's shape. docs/config.md describes each key."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from toolnexus_sidecar.config.agents import AgentSettings
from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.config.reader import Problem
from toolnexus_sidecar.config.secrets import read_secret
from toolnexus_sidecar.config.sources import SourceSettings
from toolnexus_sidecar.config.telemetry import TelemetrySettings
from toolnexus_sidecar.core.accounts import Account, Period

Scope = Literal["watch", "read", "operate", "control"]
_LONGEST_NAME = 128


@dataclass
class Token:
    scopes: tuple[Scope, ...]
    # With a file, it is what the file had when the config was read.
    token: str = field(default="", repr=False)
    token_file: Path | None = None
    name: str = ""

    def __post_init__(self) -> None:
        if self.token_file and self.token:
            raise Problem("token_file", "may not be given beside token")
        self.token = read_secret("token_file", self.token_file) if self.token_file else self.token.strip()
        if not self.token:
            raise Problem("token", "must be given and not empty, or else a token_file")
        if not re.fullmatch(r"[\x21-\x7e]+", self.token):
            key = "token_file" if self.token_file else "token"
            raise Problem(key, "must be printable ASCII without spaces")
        if not self.scopes:
            raise Problem("scopes", "must have at least one of watch, read, operate, control")
        self.name = self.name.strip()
        if len(self.name) > _LONGEST_NAME or not self.name.isprintable():
            raise Problem("name", f"must be at most {_LONGEST_NAME} printable characters")
        if self.name == self.token:
            raise Problem("name", "is logged, so it may not be the token itself")


@dataclass
class Auth:
    tokens: tuple[Token, ...] = ()


@dataclass
class Tls:
    cert: Path
    key: Path
    # With it, every client must show a certificate that it signed.
    client_ca: Path | None = None


@dataclass
class Limits:
    inbox_cap: int = 8
    queued_tasks: int = 64
    close_grace_ms: int = 200
    host_grace_ms: int = 10_000
    drain_ms: int = 20_000
    lease_ms: int = 15_000
    retention_days: float = 7
    running_tasks: int = 10_000
    bytes_in_flight: int = 256 << 20
    streams: int = 10_000
    calls: int = 20_000
    handles_per_session: int = 100_000

    def __post_init__(self) -> None:
        for key in ("running_tasks", "bytes_in_flight", "streams", "calls", "handles_per_session"):
            if not getattr(self, key):
                raise Problem(key, "must be at least 1")
        if not 100 <= self.lease_ms <= 86_400_000:
            raise Problem("lease_ms", "must be from 100 to 86400000")


@dataclass
class DefaultAccount:
    max_cost_micros: int | None = None
    max_tokens: int | None = None
    period: Literal["day", "month"] | None = None

    @property
    def ceilings(self) -> Account:
        """As an account without an id."""
        return Account("", self.max_cost_micros, self.max_tokens, Period(self.period or Period.EVER))


@dataclass
class Settings(SourceSettings, TelemetrySettings):
    listen: str = "127.0.0.1:7411"
    socket_mode: str = "600"
    store: str = field(default="sqlite:///sidecar.db", repr=False)
    models: dict[str, ModelConfig] = field(default_factory=dict)
    agents: dict[str, AgentSettings] = field(default_factory=dict)
    default_account: DefaultAccount | None = None
    auth: Auth = field(default_factory=Auth)
    tls: Tls | None = None
    limits: Limits = field(default_factory=Limits)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(0o?)?[0-7]{3}", self.socket_mode):
            raise Problem("socket_mode", "must be three octal digits, such as 660")

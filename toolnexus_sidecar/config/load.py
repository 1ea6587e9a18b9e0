"""The whole config: the file, under flags and TOOLNEXUS_* variables, checked."""

import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

import httpx
from yaml import MappingNode

from toolnexus_sidecar.config.addresses import TcpAddress, listen_address, store_address, tcp_address
from toolnexus_sidecar.config.document import ConfigError, compose, read_text
from toolnexus_sidecar.config.files import Stamps, file_stamp, skills_stamp
from toolnexus_sidecar.config.overrides import Overrides as Overrides
from toolnexus_sidecar.config.overrides import apply, mapping
from toolnexus_sidecar.config.reader import FLAGS, Problem, Reader
from toolnexus_sidecar.config.settings import Settings, Tls, Token
from toolnexus_sidecar.core.definitions import Agent
from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.transport import BadEnvironment, transport_for

_T = TypeVar("_T")


class Certificates(NamedTuple):
    """What the files under `tls` had, as PEM."""

    key: bytes
    chain: bytes
    client_ca: bytes | None


@dataclass(frozen=True)
class Config:
    settings: Settings
    # Where relative paths start.
    folder: Path
    listen: TcpAddress | Path
    http_listen: TcpAddress | None
    store: Path | str = field(repr=False)
    agents: dict[str, Agent] = field(repr=False)
    certificates: Certificates | None = field(repr=False)
    # What it was read from, so that it can be read again.
    path: Path | None
    overrides: Overrides
    stamps: Stamps = field(repr=False, compare=False)
    # Makes an error of a problem at one of its places, with that place's line.
    error: Callable[[str, str], ConfigError] = field(repr=False, compare=False)


def load(
    path: Path | None, overrides: Overrides, environment: Mapping[str, str], stamps: Stamps | None = None
) -> Config:
    """`stamps` gets the files that it comes across, even where it then fails."""
    reader = Reader(path or FLAGS, environment, {} if stamps is None else stamps)
    settings = _read(reader, path, overrides)
    if not settings.models:
        raise reader.error(
            "", "no model is configured: give `models` in a --config file, or --model and a provider key"
        )
    _check_transports(reader, settings)
    _check_fallbacks(reader, settings)
    folder = path.absolute().parent if path else Path.cwd()

    def parsed(key: str, parse: Callable[[str, Path], _T]) -> _T:
        try:
            return parse(getattr(settings, key), Path.cwd() if getattr(overrides, key) else folder)
        except ValueError as error:
            raise reader.error(key, str(error)) from None

    listen = parsed("listen", listen_address)
    guarded = settings.auth.tokens or (settings.tls and settings.tls.client_ca) or overrides.allow_unauthenticated
    if isinstance(listen, TcpAddress) and not listen.is_loopback and not guarded:
        remedy = "set auth.tokens or tls.client_ca, or pass --allow-unauthenticated"
        raise reader.error("listen", f"{listen} is not a loopback address, so anyone could call it; {remedy}")
    certificates = _certificates(reader, settings.tls) if settings.tls else None
    http_listen = parsed("http_listen", lambda text, _: tcp_address(text)) if settings.http_listen else None
    store = parsed("store", store_address)
    agents = _agents(reader, settings)
    reader.stamps |= {(skills, skills_stamp): skills_stamp(skills) for skills in settings.skills}
    return Config(
        settings, folder, listen, http_listen, store, agents, certificates, path, overrides, reader.stamps, reader.error
    )


def load_store(path: Path | None, override: str | None, environment: Mapping[str, str]) -> Path | str:
    """The store alone, for commands that should not need the variables which the rest of the file names."""
    root = compose(path, read_text(path)) if path and not override else None
    members = [pair for pair in root.value if pair[0].value == "store"] if isinstance(root, MappingNode) else []
    reader = Reader(path or FLAGS, environment)
    store = override or reader.read(mapping(members), Settings).store
    try:
        return store_address(store, path.absolute().parent if path and not override else Path.cwd())
    except ValueError as error:
        raise reader.error("store", str(error)) from None


def _read(reader: Reader, path: Path | None, overrides: Overrides) -> Settings:
    if path:
        reader.stamps[path, file_stamp] = file_stamp(path)
    root = (compose(path, read_text(path)) if path else None) or mapping()
    apply(root, overrides, reader.environment)
    settings = reader.read(root, Settings)
    if overrides.auth_token is not None:
        try:
            settings.auth.tokens += (Token(("control",), overrides.auth_token),)
        except Problem as problem:
            raise ConfigError(f"TOOLNEXUS_AUTH_TOKEN: the {problem}") from None
    return settings


def _agents(reader: Reader, settings: Settings) -> dict[str, Agent]:
    agents = {}
    for name, entry in settings.agents.items():
        try:
            agents[name] = agent = entry.definition(name)
        except Refusal as refusal:
            place = refusal.metadata["field"]
            raise reader.error(place, refusal.message.removeprefix(f"{place} ")) from None
        _check_model_exists(reader, settings, f"agents.{name}.model", agent.model_name)
        if agent.compaction.model:
            _check_model_exists(reader, settings, f"agents.{name}.compaction.model", agent.compaction.model)
    return agents


def _check_model_exists(reader: Reader, settings: Settings, place: str, name: str) -> None:
    if name not in settings.models:
        raise reader.error(place, f'the model "{name}" is not under models ({", ".join(settings.models)})')


def _check_transports(reader: Reader, settings: Settings) -> None:
    for name, model in settings.models.items():
        try:
            if model.style != "scripted":
                transport_for(httpx.URL(model.endpoint))
        except BadEnvironment as error:
            raise reader.error(f"models.{name}", str(error)) from None


def _check_fallbacks(reader: Reader, settings: Settings) -> None:
    for name, model in settings.models.items():
        for index, other in enumerate(model.fallback):
            place = f"models.{name}.fallback"
            _check_model_exists(reader, settings, place, other)
            if other in (name, *model.fallback[:index]):
                raise reader.error(place, f'the model "{other}" would be tried twice')


def _certificates(reader: Reader, tls: Tls) -> Certificates:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    for key in ("cert", "key", "client_ca"):
        if (path := getattr(tls, key)) and not path.is_file():
            raise reader.error(f"tls.{key}", f"there is no file {path}")
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
        if tls.client_ca:
            context.load_verify_locations(tls.client_ca)
        client_ca = tls.client_ca.read_bytes() if tls.client_ca else None
        return Certificates(tls.key.read_bytes(), tls.cert.read_bytes(), client_ca)
    except OSError as error:
        raise reader.error("tls", f"these are not PEM certificates and their unencrypted key: {error}") from None

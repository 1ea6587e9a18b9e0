"""How a config differs from the one in force, and whether a running daemon can take it."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from toolnexus_sidecar.config.load import Config


def check_needs_no_restart(old: Config, new: Config) -> None:
    """Raises a ConfigError that names every key which only a restart can change."""
    places = list(_differing(_fixed_at_start(old), _fixed_at_start(new)))
    if places:
        others = f", as does the change of {', '.join(places[1:])}" if places[1:] else ""
        raise new.error(places[0], f"this change needs a restart{others}")
    if old.settings.auth.tokens and not new.settings.auth.tokens:
        # Whoever revokes the last token does not mean to let everyone in.
        raise new.error("auth.tokens", "without a token anyone could call, so removing the last one needs a restart")


def _fixed_at_start(config: Config) -> dict[str, object]:
    settings = config.settings
    return {
        "listen": config.listen,
        "socket_mode": int(settings.socket_mode, 8),
        "http_listen": config.http_listen,
        "store": config.store,
        # The files may change. Whether there is TLS, and whether clients must show a certificate, may not.
        "tls": bool(settings.tls),
        "tls.client_ca": bool(settings.tls and settings.tls.client_ca),
    } | {f"limits.{key}": value for key, value in asdict(settings.limits).items()}


def changed_places(old: Config, new: Config) -> list[str]:
    """Those of the models, agents and other keys that a reload changes. Sources of tools are not among them."""
    return list(_differing(_reloadable(old), _reloadable(new)))


def _reloadable(config: Config) -> dict[str, object]:
    settings = config.settings
    return {
        **{f"models.{name}": model for name, model in settings.models.items()},
        **{f"agents.{name}": agent for name, agent in config.agents.items()},
        "auth.tokens": settings.auth.tokens,
        "tls": config.certificates,
        "default_account": settings.default_account,
        "log_level": settings.log_level,
    }


def _differing(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    return (place for place in {**old, **new} if old.get(place) != new.get(place))

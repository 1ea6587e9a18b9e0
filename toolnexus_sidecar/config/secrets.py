"""Keys and tokens: how one is read from a file, and which the daemon has had."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from toolnexus_sidecar.config.document import ConfigError, read_text
from toolnexus_sidecar.config.reader import Problem

# Each costs a search of every reply, and a cloud's token is replaced every hour.
_REMEMBERED = 16
# A shorter key is a placeholder such as "ollama", which a reply may well hold as an ordinary word.
_REAL_KEY = 16


def read_secret(key: str, path: Path) -> str:
    """`key` is the config's key that names the file."""
    try:
        secret = read_text(path).strip()
    except ConfigError as error:
        raise Problem(key, str(error)) from None
    if not secret:
        raise Problem(key, f"{path} is empty")
    if not (secret.isascii() and secret.isprintable()):
        raise Problem(key, f"{path} must have one line of printable ASCII, and nothing else")
    return secret


class KeyHistory:
    """The latest values of one secret, newest first. One that was rotated may still be valid, so it stays redacted."""

    def __init__(self, *keys: str) -> None:
        self.keys: tuple[str, ...] = ()
        # Those that no text holds by chance.
        self.real: tuple[str, ...] = ()
        self.real_utf8: tuple[bytes, ...] = ()
        self.add(*keys)

    def add(self, *keys: str) -> None:
        self.keys = tuple(filter(None, dict.fromkeys((*keys, *self.keys))))[: len(keys) + _REMEMBERED]
        # The longest first, so that a key which contains another goes whole.
        self.real = tuple(sorted((key for key in self.keys if len(key) >= _REAL_KEY), key=len, reverse=True))
        self.real_utf8 = tuple(key.encode() for key in self.real)


class KeyRing:
    """The histories of all the daemon's secrets, by their places in the config. It outlives reloads."""

    def __init__(self) -> None:
        self._histories = defaultdict[str, KeyHistory](KeyHistory)

    def at(self, place: str) -> KeyHistory:
        return self._histories[place]

    def __iter__(self) -> Iterator[str]:
        return (key for history in self._histories.values() for key in history.keys)

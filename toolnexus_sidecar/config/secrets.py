"""Keys and tokens: how one is read from a file, and which the daemon has had."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from toolnexus_sidecar.config.document import ConfigError, read_text
from toolnexus_sidecar.config.reader import Problem

# Replies and tools' outputs are searched for every remembered value, and a cloud's token is replaced every hour.
_REMEMBERED = 16
# A shorter key is a placeholder such as "ollama", which a reply may well hold as an ordinary word.
_REAL_KEY = 16


def read_secret(key: str, path: Path) -> str:
    """`key` is the config's key that names the file."""
    if not os.path.exists(path):
        # The path is not shown, since it may be the secret itself, given under the wrong key.
        raise Problem(key, "names no file that can be found")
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

    keys: tuple[str, ...] = ()
    # Those that are too long to be an ordinary word, and so are redacted from replies too.
    real: tuple[str, ...] = ()
    real_utf8: tuple[bytes, ...] = ()

    def __init__(self, *keys: str, ring: Iterable[str] = ()) -> None:
        # All the daemon's own secrets.
        self.ring = ring
        self.add(*keys)

    def add(self, *keys: str) -> None:
        self.keys = tuple(filter(None, dict.fromkeys((*keys, *self.keys))))[: max(len(keys), 1) * _REMEMBERED]
        # The longest first, so that a key which contains another goes whole.
        self.real = tuple(sorted((key for key in self.keys if len(key) >= _REAL_KEY), key=len, reverse=True))
        self.real_utf8 = tuple(key.encode() for key in self.real)


class KeyRing:
    """The histories of all secrets, by their places in the config. It outlives reloads, which add to it on a thread."""

    def __init__(self) -> None:
        self._own: dict[str, KeyHistory] = {}
        self._of_sources: dict[str, KeyHistory] = {}

    def own(self, place: str) -> KeyHistory:
        """That of a model's key or of a token."""
        return self._own.setdefault(place, KeyHistory(ring=self))

    def of_source(self, place: str) -> KeyHistory:
        """Only that source redacts these, since one source's password may be a word of another's data."""
        return self._of_sources.setdefault(place, KeyHistory())

    def __iter__(self) -> Iterator[str]:
        """The daemon's own."""
        return (key for history in list(self._own.values()) for key in history.keys)

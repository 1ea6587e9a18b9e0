"""Names for the tools of servers and remote agents: `{source}_{tool}`, with a hash where that is too long or taken.

A name never depends on which source answered first, so it means the same tool after a restart and on any replica.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence

_LONGEST, _HASH = 64, 8
_STEM = _LONGEST - _HASH - 1
_MOST_REMEMBERED = 20_000


def sanitized(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _hashed(stem: str, *identity: str) -> str:
    digest = hashlib.sha256("\0".join(identity).encode(errors="surrogatepass")).hexdigest()
    return f"{stem[:_STEM]}_{digest[:_HASH]}"


class Names:
    """One source's."""

    def __init__(self, start: str, reserved: Collection[str], others: Iterable[str]) -> None:
        self._start, self._reserved = start, reserved
        # What begins like the tools of a source with a longer name is left to that source.
        self._yields_to = tuple(other for other in others if other != start and other.startswith(start))
        self._originals: dict[str, str] = {}
        self.prefix = start[:_STEM]

    @property
    def rules(self) -> object:
        """All that the names which it gives depend on, beside the source's own."""
        return self._start, {name for name in self._reserved if name.startswith(self.prefix)}, set(self._yields_to)

    def original(self, name: str) -> str:
        return self._originals[name]

    def assign(self, tools: Iterable[str]) -> dict[str, str]:
        """By the source's own names. A name that was given once is not given to another tool."""
        if len(self._originals) > _MOST_REMEMBERED:
            self._originals.clear()
        given = {tool: name for name, tool in self._originals.items()}
        names = {}
        for tool in sorted(tools, key=lambda tool: (sanitized(tool) != tool, tool)):
            name = given.get(tool) or self._start + sanitized(tool)
            if tool not in given and (len(name) > _LONGEST or name.startswith(self._yields_to) or self._taken(name)):
                name = _hashed(name, self._start, tool)
            while tool not in given and self._taken(name):
                name = _hashed(name, name, tool)
            self._originals[name], names[tool] = tool, name
        return names

    def _taken(self, name: str) -> bool:
        return name in self._originals or name in self._reserved


def names_for(sources: Sequence[str], reserved: Collection[str]) -> dict[str, Names]:
    """For sources with distinct names. `reserved` has the tools that the config itself names."""
    starts: dict[str, str] = {}
    for source in sorted(sources, key=lambda source: (sanitized(source) != source, source)):
        start = sanitized(source) + "_"
        starts[source] = _hashed(start[:-1], source) + "_" if start in starts.values() else start
    return {source: Names(start, reserved, starts.values()) for source, start in starts.items()}

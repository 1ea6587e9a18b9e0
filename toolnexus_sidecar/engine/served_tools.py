"""Which versions of each tool are being served, by sources and by the hosts of any replica, and since when."""

import time
from collections.abc import Iterable

from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.tools.broker import Need


class ServedTools:
    def __init__(self) -> None:
        self._specs: dict[str, set[ToolSpec]] = {}
        # For each name, when its specs last changed, on the monotonic clock.
        self._since: dict[str, float] = {}

    def update(self, served: Iterable[ToolSpec]) -> None:
        specs: dict[str, set[ToolSpec]] = {}
        for spec in served:
            specs.setdefault(spec.name, set()).add(spec)
        now = time.monotonic()
        self._since = {name: self._since[name] if self._specs.get(name) == specs[name] else now for name in specs}
        self._specs = specs

    def has_only_others(self, need: Need, for_seconds: float) -> bool:
        """Whether the tool is served, and has for this long been served only in versions that do not meet the need."""
        name = need.spec.name
        if name not in self._specs or time.monotonic() - self._since[name] < for_seconds:
            return False
        return not any(map(need.is_same_tool, self._specs[name]))

"""A reply's text as watchers get it while it arrives, without a key that comes in pieces."""

import re
from collections.abc import Callable

from toolnexus_sidecar.config.secrets import KeyHistory
from toolnexus_sidecar.core.values import utf8_size
from toolnexus_sidecar.models.redaction import MARK
from toolnexus_sidecar.schemas.json_text import valid_unicode

# Text waits for the next piece once it ends with this much of the key. With less, ordinary words would wait too.
_TELLING = 8


class LiveText:
    def __init__(self, keys: KeyHistory, on_text: Callable[[str, int], None]) -> None:
        """`on_text` gets each piece of text, and the byte offset at which it starts."""
        self._keys = keys
        self._on_text = on_text
        self._parts: list[str] = []
        self._offset = 0
        # The end of the text in which a key may have begun, and how many of its characters were passed on.
        self._tail, self._passed = "", 0

    @property
    def so_far(self) -> str:
        return "".join(self._parts)

    def add(self, text: str) -> None:
        self._pass_on(self._safe_part(text) if self._keys.real else text)

    def finish(self) -> None:
        self._pass_on(self._tail[self._passed :])
        self._tail, self._passed = "", 0

    def _safe_part(self, text: str) -> str:
        rest, passed, safe, held = self._tail + text, self._passed, "", 0
        keys = [key for key in self._keys.real if key[:_TELLING] in rest]
        if keys:
            *before, rest = re.split("|".join(map(re.escape, keys)), rest)
            if before:
                safe, passed = MARK.join([before[0][passed:], *before[1:], ""]), 0
            held = max(_begun(key, rest) for key in keys)
        end = max(passed, len(rest) - held)
        self._tail = rest[-(held or _TELLING - 1) :]
        self._passed = len(self._tail) - (len(rest) - end)
        return safe + rest[passed:end]

    def _pass_on(self, text: str) -> None:
        if text:
            self._parts.append(text)
            self._on_text(text, self._offset)
            self._offset += utf8_size(text)


def _begun(key: str, text: str) -> int:
    """How much of the key the text ends with, or zero where that is too little to tell."""
    return next((length for length in range(len(key), _TELLING - 1, -1) if text.endswith(key[:length])), 0)


def hold_half_pair(text: str) -> tuple[str, str]:
    """The text as valid Unicode, and apart from it a last half of a surrogate pair, which the next piece completes."""
    if "\ud800" <= text[-1:] <= "\udbff":
        return valid_unicode(text[:-1]), text[-1]
    return valid_unicode(text), ""

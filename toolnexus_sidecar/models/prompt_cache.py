"""Where a request asks for its prefix to be cached. Claude caches only up to a marker, and takes four at most."""

from typing import Any

from toolnexus_sidecar.config.models import PromptCache
from toolnexus_sidecar.models.rendered import Items

_MARKERS = {"5m": {"type": "ephemeral"}, "1h": {"type": "ephemeral", "ttl": "1h"}}


def marked(content: str | list[dict[str, Any]], lifetime: PromptCache) -> list[dict[str, Any]]:
    """The content as blocks, with a marker on the last."""
    *others, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*others, last | {"cache_control": _MARKERS[lifetime]}]


def mark_messages(messages: Items, lifetime: PromptCache) -> None:
    """Marks the end of this request, and that of the one before.

    A marker finds an earlier cache entry only within about twenty blocks, and one turn with many calls has more. Both
    ends are on the user's side, so no marker lands on thinking, which takes none.
    """
    ends_left, at_an_end = 2, True
    for message in reversed(messages):
        if not isinstance(message, dict):
            # This part is rendered already. Both ends should come after it, and a missed marker only costs money.
            return
        if message["role"] == "assistant":
            at_an_end = True
        elif at_an_end:
            message["content"] = marked(message["content"], lifetime)
            ends_left, at_an_end = ends_left - 1, False
            if not ends_left:
                return

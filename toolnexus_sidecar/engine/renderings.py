"""What was made of the transcripts in recent use for their last model request, which the next one goes on from."""

from collections import OrderedDict
from dataclasses import dataclass, field

from toolnexus_sidecar.core.prompts import Walked
from toolnexus_sidecar.models.rendered import RenderedHistory

_CACHE_BYTES = 24 << 20
# A text is held as JSON, and as a string of up to four bytes a character.
_BYTES_PER_TEXT_BYTE = 5
_MESSAGE_BYTES = 600


@dataclass(slots=True)
class Rendering:
    """One handle's messages, and their JSON for the model that they last went to."""

    walked: Walked = field(default_factory=Walked)
    history: RenderedHistory = field(default_factory=RenderedHistory)
    size: int = 0


class Renderings:
    def __init__(self) -> None:
        # By the session's uid and the handle's id, with the session that was used longest ago first.
        self._sessions: OrderedDict[str, dict[str, Rendering]] = OrderedDict()
        self._size = 0

    def take(self, uid: str, handle_id: str) -> Rendering:
        rendering = self._sessions.get(uid, {}).pop(handle_id, None) or Rendering()
        self._size -= rendering.size
        return rendering

    def keep(self, uid: str, handle_id: str, rendering: Rendering, messages: int, text_bytes: int) -> None:
        """`text_bytes` leaves out what a provider wants echoed, which the size of the last request's JSON has."""
        rendering.size = messages * _MESSAGE_BYTES + max(text_bytes, rendering.history.size) * _BYTES_PER_TEXT_BYTE
        if rendering.size <= _CACHE_BYTES:
            self._sessions.setdefault(uid, {})[handle_id] = rendering
            self._sessions.move_to_end(uid)
            self._size += rendering.size
            while self._size > _CACHE_BYTES:
                self.forget(next(iter(self._sessions)))

    def forget(self, uid: str) -> None:
        self._size -= sum(rendering.size for rendering in self._sessions.pop(uid, {}).values())

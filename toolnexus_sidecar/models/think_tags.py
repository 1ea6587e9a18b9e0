"""Open models often put their reasoning in the text, between <think> and </think> at its very start."""

from enum import Enum, auto

_OPENING, _CLOSING = "<think>", "</think>"


class _Place(Enum):
    START = auto()
    THINKING = auto()
    # The blank lines after the closing tag belong to neither part.
    AFTER_THINKING = auto()
    TEXT = auto()


class ThinkTags:
    """Splits a reply as it arrives. What may yet turn out to be a tag is held back until the next piece."""

    def __init__(self) -> None:
        self._place = _Place.START
        self._leading_space: list[str] = []
        self._held = ""
        # From here on all is text, so the caller need not ask.
        self.passed = False

    def split(self, piece: str) -> tuple[str, str]:
        """The reasoning and the text that this piece settles."""
        rest, self._held, reasoning = self._held + piece, "", ""
        if self._place is _Place.START:
            rest = self._past_start(rest)
        if self._place is _Place.THINKING:
            reasoning, closing, rest = rest.partition(_CLOSING)
            if closing:
                self._place = _Place.AFTER_THINKING
            elif (start := reasoning.rfind("<")) >= 0 and _CLOSING.startswith(reasoning[start:]):
                reasoning, self._held = reasoning[:start], reasoning[start:]
        if self._place is _Place.AFTER_THINKING and (rest := rest.lstrip()):
            self._place = _Place.TEXT
        self.passed = self._place is _Place.TEXT
        return reasoning, rest

    def _past_start(self, text: str) -> str:
        words = text.lstrip()
        self._leading_space.append(text[: len(text) - len(words)])
        if words.startswith(_OPENING):
            self._place = _Place.THINKING
            return words.removeprefix(_OPENING)
        if _OPENING.startswith(words):
            self._held = words
            return ""
        self._place = _Place.TEXT
        return "".join(self._leading_space) + words

    def finish(self) -> tuple[str, str]:
        """The reasoning and the text that were still held when the reply ended."""
        held, place = self._held, self._place
        self._held, self._place = "", _Place.TEXT
        return ("", "".join(self._leading_space) + held) if place is _Place.START else (held, "")

"""Text from models, tools and hosts, made harmless for a terminal. What would act or hide is shown as its escape."""

import json
import re
import shlex
import unicodedata
from collections.abc import Callable

_NOT_PLAIN_ASCII = re.compile(r"[^\x20-\x7e]")
# Controls, format characters (bidi, zero-width, tags), surrogates, and line and paragraph separators.
_UNSAFE_CATEGORIES = frozenset(("Cc", "Cf", "Cs", "Zl", "Zp"))
# Persian, the Indic scripts and emoji need the two joiners.
_SAFE_IN_PROSE = "\n\t\u200c\u200d"


def _python_escape(character: str) -> str:
    return character.encode("unicode_escape").decode()


def _escaped(text: str, keep: str, escape: Callable[[str], str] = _python_escape) -> str:
    def shown(match: re.Match[str]) -> str:
        character = match[0]
        if character in keep or unicodedata.category(character) not in _UNSAFE_CATEGORIES:
            return character
        return escape(character)

    return _NOT_PLAIN_ASCII.sub(shown, text)


def line(text: str) -> str:
    """For ids, names and labels: one line, without even a zero-width joiner."""
    return _escaped(text, "")


def prose(text: str) -> str:
    """Keeps newlines and tabs."""
    return _escaped(text, _SAFE_IN_PROSE)


def json_text(text: str) -> str:
    """For a JSON document, which still parses to the same value afterwards."""
    return _escaped(text, _SAFE_IN_PROSE, lambda character: json.dumps(character)[1:-1])


def shell_word(text: str) -> str:
    """What a shell reads back as exactly `text`."""
    if line(text) == text:
        return shlex.quote(text)
    return "$'" + "".join(chr(b) if 32 <= b < 127 and b not in b"'\\!" else f"\\x{b:02x}" for b in text.encode()) + "'"

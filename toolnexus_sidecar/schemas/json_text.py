"""Strict JSON. Text that two parsers could read differently is refused: a tool must get what its approver saw."""

import json
import math
import re
from typing import Any

MAX_DEPTH = 64

_SURROGATE = re.compile("[\ud800-\udfff]")
# An escaped backslash, an escaped pair, or (group 1) an escaped surrogate that stands alone.
_ESCAPES = re.compile(r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE)


class BadJson(ValueError):
    """Its message continues a sentence whose subject is the text."""


class Written(float):
    """A number with the digits that a float would lose."""

    def __init__(self, text: str) -> None:
        self.text = text


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else ""


def object_of(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def list_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) != len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise BadJson(f"has the key {json.dumps(key[:100])} twice")
            seen.add(key)
    return members


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise BadJson(f"has the number {text[:40]}, which is not finite")
    return number


_DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
_TOO_DEEP = f"nests deeper than {MAX_DEPTH}"


def parse(text: str) -> Any:
    try:
        value = _DECODER.decode(text)
    except BadJson:
        raise
    except RecursionError:
        raise BadJson(_TOO_DEEP) from None
    except ValueError as error:
        raise BadJson(f"is not valid JSON: {str(error)[:200]}") from None
    if text.count("[") + text.count("{") > MAX_DEPTH and _too_deep(value):
        raise BadJson(_TOO_DEEP)
    return value


def parse_object(text: str) -> dict[str, Any]:
    value = parse(text)
    if not isinstance(value, dict):
        raise BadJson("is not a JSON object")
    return value


def parse_as_written(text: str) -> Any:
    """As strict as `parse`. `as_written` gives the value's numbers back with their own digits."""
    parse(text)
    return json.loads(text, parse_float=Written)


def to_json(value: Any) -> str:
    """Compact JSON text without lone surrogates."""
    return valid_unicode(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def as_written(value: Any) -> str:
    """As `to_json`, with each Written number in its own digits."""
    if isinstance(value, dict):
        return "{" + ",".join([f"{to_json(key)}:{as_written(each)}" for key, each in value.items()]) + "}"
    if isinstance(value, list):
        return "[" + ",".join([as_written(each) for each in value]) + "]"
    return value.text if isinstance(value, Written) else to_json(value)


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (node.values() if isinstance(node, dict) else node for node in level if isinstance(node, dict | list))
        level = [child for children in members for child in children if isinstance(child, dict | list)]
        if not level:
            return False
    return True


def valid_unicode(text: str) -> str:
    """Joins surrogate pairs, and turns lone surrogates, which protobuf and providers refuse, into U+FFFD."""
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def valid_unicode_json(text: str) -> str:
    """The same for JSON text, where a lone surrogate may also be written as an escape."""
    text = valid_unicode(text)
    return _ESCAPES.sub(lambda match: "\\ufffd" if match[1] else match[0], text) if "\\u" in text else text

"""What the text of a reply without calls holds: a typed value among prose, or a call that was written out."""

import contextlib
import re
from collections.abc import Collection

from toolnexus_sidecar.schemas.json_text import BadJson, object_of, parse, text_of, valid_unicode_json

_OPENING_FENCE = re.compile(r"```(json\w*)?", re.IGNORECASE)
# How the chat templates of open models begin a call. A server that lacks the template's parser passes it on as text.
_CALL_MARKER = re.compile(
    r"^[ \t]*(?:<(?:\w+:)?(?:tool_calls?|function_calls?|tool_use)>|<function=|<invoke name=|\[TOOL_CALLS\]"
    r"|<\|(?:python_tag|tool_call\w*)\|?>|<\uff5c(?:tool\u2581call|DSML)|```tool_(?:code|call))",
    re.MULTILINE,
)
_CALL_ENDINGS = (">", "}", "]", ")", "```")
_NAME = re.compile(r"[A-Za-z0-9_-]+")
_KEYS_OF_A_CALL = {"name", "arguments", "parameters", "type", "id"}


def typed_answer(text: str) -> str:
    """The JSON of an answer: the whole text or, where that is not JSON, what its one code fence holds."""
    text = valid_unicode_json(text.strip())
    opening = _OPENING_FENCE.search(text)
    if opening is None or _is_json(text):
        return text
    inside, closing, after = text[opening.end() :].rpartition("```")
    # With two fenced values this spans both and is no JSON, so neither is taken for the answer.
    return (inside if closing else after).strip()


def _is_json(text: str) -> bool:
    with contextlib.suppress(BadJson):
        parse(text)
        return True
    return False


def is_call_as_text(text: str, tools: Collection[str]) -> bool:
    """Whether the text is a call, or words that lead up to a call of one of these tools and end with it."""
    text = text.strip()
    if not tools or not text.endswith(_CALL_ENDINGS):
        return False
    if marker := _CALL_MARKER.search(text):
        in_a_code_fence = text.count("```", 0, marker.start()) % 2
        names_a_tool = any(name in tools for name in _NAME.findall(text, marker.end(), marker.end() + 200))
        return marker.start() == 0 or (names_a_tool and not in_a_code_fence)
    if not text.startswith(("{", "[", "```")):
        return False
    try:
        value = parse(typed_answer(text))
    except BadJson:
        return False
    call = object_of(value[0] if isinstance(value, list) and value else value)
    has_arguments = "arguments" in call or "parameters" in call
    return has_arguments and call.keys() <= _KEYS_OF_A_CALL and text_of(call.get("name")) in tools

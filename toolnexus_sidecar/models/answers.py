"""What the text of a reply without calls holds: a typed value among prose, or a call that was written out."""

import contextlib
import re
from collections.abc import Collection

from toolnexus_sidecar.schemas.json_text import BadJson, object_of, parse, text_of, valid_unicode_json

_OPENING_FENCE = re.compile(r"```(json\w*)?", re.IGNORECASE)
# How the chat templates of open models begin a call, and how it then ends. A server that lacks the template's parser
# passes the call on as text.
_CALL_FORMS = (
    (r"<(?:\w+:)?(?:tool_?calls?|function_calls?|tool_use|tools)>\s*(?:[{\[<]|[\w.-]+\s*[({<])", (">", "}", "]")),
    (r"<function=|<invoke name=|<\uff5c(?:tool\u2581call|DSML)", (">", "}")),
    (r"\[TOOL_CALLS\]|functools\[", ("]", "}")),
    (r"<\|(?:python_tag|tool_call\w*)\|?>", (">", "}", "]", ")")),
    (r"(?:<\|start\|>assistant)?<\|channel\|>\w+ to=", (">", "}")),
    (r"```tool_(?:code|call)", ("```",)),
)
# A call begins a line, or follows a whole sentence.
_CALLS = [(re.compile(rf"(?:^|(?<=[.!]))[ \t]?(?:{start})", re.I | re.M), ends) for start, ends in _CALL_FORMS]
_PYTHON_CALL = re.compile(r"\[([\w-]+)\((?:\w+=.*)?\)\]", re.DOTALL)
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
    if not tools or not text.endswith((">", "}", "]", ")", "```")):
        return False
    for opening, endings in _CALLS:
        if text.endswith(endings) and (marker := opening.search(text)):
            in_a_code_fence = text.count("```", 0, marker.start()) % 2
            names_a_tool = any(name in tools for name in _NAME.findall(text, marker.start(), marker.end() + 200))
            if marker.start() == 0 or (names_a_tool and not in_a_code_fence):
                return True
    if call := _PYTHON_CALL.fullmatch(text):
        return call[1] in tools
    # Several calls in bare JSON stand on a line each.
    candidates = (typed_answer(text), text.partition("\n")[0]) if text.startswith(("{", "[", "```")) else ()
    return any(_is_call_as_json(candidate, tools) for candidate in candidates)


def _is_call_as_json(text: str, tools: Collection[str]) -> bool:
    try:
        value = parse(text)
    except BadJson:
        return False
    call = object_of(value[0] if isinstance(value, list) and value else value)
    call = object_of(call.get("function")) or call
    has_arguments = "arguments" in call or "parameters" in call
    return has_arguments and call.keys() <= _KEYS_OF_A_CALL and text_of(call.get("name")) in tools

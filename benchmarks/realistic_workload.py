"""The agent of the realistic figure. The Go programs read it from a file, and the mock looks for its markers."""

import json
import random
import zlib
from pathlib import Path
from typing import Any

_TOOL_COUNT = 20
_TOOL_BYTES = 1024
_SOUL_BYTES = 4096
_RECORD_BYTES = 4096
_RECORD_CLOSING = "[/record]"
_WORDS = (
    "the order parcel customer refund invoice carrier address is was has must may not and or before after when for"
    " with of to a delivered delayed returned paid checked confirmed warehouse account policy number status"
)
_random = random.Random(0)


def _prose(length: int) -> str:
    return " ".join(_random.choices(_WORDS.split(), k=length))[:length]


def _tool(number: int) -> dict[str, Any]:
    properties = {
        "key": {"type": "string", "description": _prose(100)},
        "detail": {"type": "string", "enum": ["brief", "full"], "description": _prose(100)},
        "limit": {"type": "integer", "minimum": 1, "maximum": 100, "description": _prose(100)},
    }
    parameters = {"type": "object", "properties": properties, "required": [*properties], "additionalProperties": False}
    tool = {"name": f"lookup_{number:02}", "description": "[/tool]", "parameters": parameters}
    padding = _TOOL_BYTES - len(json.dumps(tool, separators=(",", ":")))
    return tool | {"description": _prose(padding) + "[/tool]"}


def _row() -> str:
    return json.dumps({"id": f"{_random.getrandbits(48):012x}", "cents": _random.randrange(10**5), "note": _prose(80)})


SOUL = _prose(_SOUL_BYTES - len("[/policy]")) + "[/policy]"
TOOLS = [_tool(number) for number in range(_TOOL_COUNT)]
# The tools' results are cut from these lines of JSON, so that they differ and cost next to nothing to make.
_RECORDS = "\n".join(_row() for _ in range(2000))


def write_agent(path: Path) -> None:
    path.write_text(json.dumps({"soul": SOUL, "tools": TOOLS, "records": _RECORDS}, separators=(",", ":")))


def question(key: str, turn: int, interval_ms: int) -> str:
    """The mock reads from it which turn this is, counted from one, and how far apart to send the answer's chunks."""
    return f"[question {key} {turn} {interval_ms}] Where is my order now, and when will the fee be refunded?"


async def lookup(key: str, detail: str, limit: int) -> str:
    """Every one of the tools does this."""
    opening = f"[record {key}]"
    start = zlib.crc32(key.encode()) % (len(_RECORDS) - _RECORD_BYTES)
    return opening + _RECORDS[start : start + _RECORD_BYTES - len(opening) - len(_RECORD_CLOSING)] + _RECORD_CLOSING


def check(key: str, answer: str) -> None:
    """The mock gives this answer only to a request that has the whole conversation, with the tool's result."""
    if not (answer.startswith(f"[answer {key}] ") and answer.endswith(" [/answer]")):
        raise ValueError(f"the question {key} got the wrong answer: {answer!r}")

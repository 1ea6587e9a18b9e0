"""The stored form of a replay: what a provider wants sent back with a reply or a call, such as signed reasoning."""

import json
from typing import Any

from toolnexus_sidecar.schemas.json_text import BadJson, parse, to_json


def encode(value: Any) -> bytes:
    """Returns no bytes for a value that is not strict JSON, since it could not be sent back."""
    text = to_json(value)
    try:
        parse(text)
    except BadJson:
        return b""
    return text.encode()


def decode(stored: bytes) -> Any:
    """The value that `encode` stored. `stored` must not be empty."""
    return json.loads(stored)

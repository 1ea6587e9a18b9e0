"""What a provider sent, in the form in which it is stored to be sent again."""

from typing import Any

from toolnexus_sidecar.core.values import ModelCall
from toolnexus_sidecar.schemas.json_text import (
    BadJson,
    as_written,
    parse,
    parse_object,
    to_json,
    valid_unicode,
    valid_unicode_json,
)


def echo(value: Any) -> bytes:
    """What a provider wants back, as it is stored. Empty where it could not be sent again."""
    text = to_json(value)
    try:
        parse(text)
    except BadJson:
        return b""
    return text.encode()


def arguments_text(given: Any) -> str:
    """Arguments, or a piece of them, whether they came as JSON text or as a value."""
    if isinstance(given, str):
        return given
    return "" if given is None else as_written(given)


def model_call(name: str, arguments: str, provider_id: str, replay: bytes = b"") -> ModelCall:
    arguments = valid_unicode_json(arguments) if arguments.strip() else "{}"
    try:
        parse_object(arguments)
        well_formed = True
    except BadJson:
        well_formed = False
    return ModelCall(valid_unicode(name[:256]), arguments, well_formed, valid_unicode(provider_id[:256]), replay)

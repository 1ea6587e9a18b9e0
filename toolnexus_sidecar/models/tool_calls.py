"""Builds a ModelCall from the name, id and arguments that a provider sent, in any style."""

from typing import Any

from toolnexus_sidecar.core.values import ModelCall
from toolnexus_sidecar.schemas.json_text import BadJson, as_written, parse_object, valid_unicode, valid_unicode_json


def arguments_text(given: Any) -> str:
    """The text of a call's arguments, or of a piece of them, whether they came as JSON text or as a value."""
    if isinstance(given, str):
        return given
    return "" if given is None else as_written(given)


def model_call(name: str, arguments: str, provider_id: str, replay: bytes = b"") -> ModelCall:
    """Blank arguments become `{}`. Others that are not a JSON object are kept, and the call is marked as malformed."""
    arguments = valid_unicode_json(arguments) if arguments.strip() else "{}"
    try:
        parse_object(arguments)
        well_formed = True
    except BadJson:
        well_formed = False
    return ModelCall(valid_unicode(name[:256]), arguments, well_formed, valid_unicode(provider_id[:256]), replay)

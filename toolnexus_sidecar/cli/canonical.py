"""The contract's messages with its strings in place of enum names, for people and for `--json`."""

import base64
import functools
import json
import re
from typing import Any

import click
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from toolnexus_sidecar.v1 import vocabulary_pb2


@functools.cache
def _spelling(enum: Any, number: int) -> str:
    if not number:
        return ""
    if (value := enum.values_by_number.get(number)) is None:
        # From a newer daemon.
        return str(number)
    prefix = re.sub("(?<=.)(?=[A-Z])", "_", enum.name).upper()
    bare: str = value.name.removeprefix(f"{prefix}_")
    # An error code is spelled as the reason of an ErrorInfo.
    return value.GetOptions().Extensions[vocabulary_pb2.canonical] or (bare if prefix == "ERROR_CODE" else bare.lower())


def word(message: Message, name: str) -> str:
    """An enum field's string, or several joined. Empty where it is unspecified."""
    field, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
    return ", ".join(_spelling(field.enum_type, number) for number in ([value] if isinstance(value, int) else value))


def fields(message: Message) -> dict[str, Any]:
    """Unlike protobuf's own JSON, this has zero values, and 64-bit integers as numbers."""
    found: dict[str, Any] = {}
    descriptor: Any = message.DESCRIPTOR
    for field in descriptor.fields:
        value = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            found[field.name] = dict(sorted(value.items()))
        elif field.is_repeated:
            found[field.name] = [_value(field, item) for item in value]
        elif not field.has_presence or message.HasField(field.name):
            found[field.name] = _value(field, value)
    return found


def _value(field: Any, value: Any) -> Any:
    if field.enum_type:
        return _spelling(field.enum_type, value) or None
    if isinstance(value, Timestamp):
        return value.ToJsonString()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return fields(value) if isinstance(value, Message) else value


def print_json(message: Message | None = None, /, **more: Any) -> None:
    """All ASCII, so that the text is exact and still cannot act on a terminal."""
    click.echo(json.dumps(({} if message is None else fields(message)) | more, separators=(",", ":")))

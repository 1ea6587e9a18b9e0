"""JSON Schema validation. It may take any time: see `checker` for the way that is safe on the event loop."""

import contextlib
import json
from functools import lru_cache

import jsonschema_rs

from toolnexus_sidecar.schemas.json_text import BadJson, parse, parse_object, valid_unicode_json
from toolnexus_sidecar.schemas.structure import draft_of

# The keywords whose cost can grow faster than the size of the schema times that of the value.
_COSTLY = ('Ref"', '"$ref"', '"pattern', '"unevaluated', '"uniqueItems"', '"content')
_MESSAGE = 500


def _mentions(schema: str, keywords: tuple[str, ...]) -> bool:
    spelled_out = json.dumps(parse(schema))
    return any(keyword in spelled_out for keyword in keywords)


@lru_cache(maxsize=512)
def is_tame(schema: str) -> bool:
    try:
        return not _mentions(schema, _COSTLY) and len(schema) <= 16 << 10
    except BadJson:
        return True


def cheap_value_problem(schema: str, text: str) -> str | None:
    """For a tame schema. None for a failure under branches, whose reason holds every error of every branch."""
    with contextlib.suppress(ValueError):
        if _branches(schema):
            return "" if _validator(schema).is_valid(parse(text)) else None
    return value_problem(schema, text)


@lru_cache(maxsize=512)
def _branches(schema: str) -> bool:
    return _mentions(schema, ('"anyOf"', '"oneOf"'))


@lru_cache(maxsize=512)
def _validator(schema: str) -> jsonschema_rs.Validator:
    root = parse_object(valid_unicode_json(schema))
    return jsonschema_rs.validator_for({"$schema": draft_of(root)} | root, offline=True)


def schema_problem(schema: str) -> str:
    """Empty for a JSON Schema that stands alone. Otherwise it continues a sentence whose subject is the schema."""
    try:
        _validator(schema)
    except BadJson as error:
        return str(error)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        reason = getattr(error, "message", str(error))[:_MESSAGE]
        return f"is not a JSON Schema that stands alone (a $ref is never fetched): {reason}"
    return ""


def value_problem(schema: str, text: str) -> str:
    """Empty where the JSON text fits the schema."""
    try:
        _validator(schema).validate(parse(text))
    except jsonschema_rs.ValidationError as error:
        place = "/".join(map(str, error.instance_path))[:_MESSAGE]
        message = error.message if len(error.message) <= _MESSAGE else f"...{error.message[-_MESSAGE:]}"
        return f"{place}: {message}" if place else message
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return str(error)[:_MESSAGE]
    return ""


def object_schema_problem(schema: str) -> str:
    """For a tool's schema that has passed `schema_problem`."""
    return "" if parse_object(schema).get("type", "object") == "object" else 'must have the type "object"'

"""Records, definitions and views as they are stored: MessagePack."""

import hashlib
from typing import TypeVar

import msgspec

from toolnexus_sidecar.core.definitions import Agent, Offer, Toolset, ToolSpec
from toolnexus_sidecar.core.records import Page
from toolnexus_sidecar.core.values import HandleView, SessionView
from toolnexus_sidecar.store.errors import Unreadable

_T = TypeVar("_T")

encode = msgspec.msgpack.Encoder().encode
PAGE = msgspec.msgpack.Decoder(Page)
DEFINITION: msgspec.msgpack.Decoder[Agent | Toolset] = msgspec.msgpack.Decoder(Agent | Toolset)
AGENT = msgspec.msgpack.Decoder(Agent)
TOOL = msgspec.msgpack.Decoder(ToolSpec)
OFFERS = msgspec.msgpack.Decoder(list[Offer])
VIEW = msgspec.msgpack.Decoder(HandleView)
SESSION_VIEW = msgspec.msgpack.Decoder(SessionView)


def decode(decoder: msgspec.msgpack.Decoder[_T], body: bytes, damaged: type[Unreadable] = Unreadable) -> _T:
    try:
        return decoder.decode(body)
    except (ValueError, TypeError) as error:
        raise damaged(f"a stored row cannot be decoded ({type(error).__name__})") from None


def label_key(name: str, value: str) -> bytes:
    """A label as it is indexed. Any text can be one, which not every database allows in a text column."""
    return hashlib.blake2b(encode((name, value)), digest_size=16).digest()

"""The body of a response, in pieces of any size, as the events or the one object that a style's assembler takes."""

import codecs
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import msgspec

from toolnexus_sidecar.core.values import Finish, ModelCall
from toolnexus_sidecar.models.draft import Draft
from toolnexus_sidecar.models.errors import classify, cut_off, transient
from toolnexus_sidecar.models.sse import SseReader
from toolnexus_sidecar.schemas.json_text import Written

_decode = msgspec.json.Decoder(float_hook=Written).decode
_MOST_BYTES_PER_CHARACTER = 4
_NOT_CONTENT = (b"error", b"ping")
_COMMENTS = re.compile(rb"\A(?::[^\r\n]*+[\r\n]\s*+)++")


class Assembler(ABC):
    """Builds a reply from what one style's endpoint sends."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.model = ""
        self.request_id = ""
        # Why the model stopped; empty until the provider says so.
        self.reason = ""
        # The stream's last event has come.
        self.ended = False

    @abstractmethod
    def piece_in(self, data: bytes) -> tuple[Any, str] | None:
        """A short cut for the events that most of a stream is made of, which only add a piece to a text, to reasoning
        or to a call's arguments. It gives where the piece goes, and the piece. Any other event goes to `add_event`.
        """

    @abstractmethod
    def add_piece(self, place: Any, text: str) -> None:
        """`text` may be several pieces that followed each other, with the same effect as each in turn."""

    @abstractmethod
    def add_event(self, name: bytes, event: dict[str, Any]) -> None: ...

    @abstractmethod
    def add_whole(self, body: dict[str, Any]) -> None:
        """A reply that was not streamed."""

    @abstractmethod
    def conclude(self) -> tuple[Finish, tuple[ModelCall, ...], bytes]:
        """How it finished, its calls, and what the endpoint wants echoed."""


class BodyReader:
    """Feeds an assembler with a body that is either events or plain JSON, whatever was asked for or declared."""

    def __init__(self, assembler: Assembler, redact: Callable[[bytes], bytes]) -> None:
        self._assembler, self._redact = assembler, redact
        self._events: SseReader | None = None
        self._whole = bytearray()
        self._plain = False
        self.event_count = 0
        # JSON may spell a byte with six.
        self._most = 6 * assembler.draft.cap + (2 << 20)

    def feed(self, chunk: bytes) -> bool:
        """Whether any data came."""
        if self._events is None:
            self._whole += chunk
            if len(self._whole) > self._most:
                raise self._assembler.draft.too_large()
            if self._plain:
                return True
            start = bytes(self._whole).lstrip().removeprefix(codecs.BOM_UTF8).lstrip()
            if start.startswith(b":"):
                # Comments that keep the connection alive may come ahead of plain JSON too.
                start = _COMMENTS.sub(b"", start, count=1)
            self._whole = bytearray(start)
            if codecs.BOM_UTF8.startswith(start) or start.startswith(b":"):
                return False
            if start[:1] in b"{[<":
                self._plain = True
                return True
            self._events, self._whole, chunk = SseReader(), bytearray(), start
        came = self._add_all(self._events.feed(chunk))
        if self._events.held > self._most:
            raise self._assembler.draft.too_large()
        return came

    def finish(self) -> None:
        if self._whole.startswith(b"<"):
            page = classify(self._whole[: 64 << 10].decode(errors="replace"))
            raise transient(f"a web page came in place of a reply, so check base_url; {page.message}")
        if self._plain:
            self._assembler.add_whole(_checked(parse(self._redact(bytes(self._whole)))))
        elif self._events:
            for name, data in self._events.finish():
                # What was cut after the finish reason can only have been the usage.
                if not self._assembler.reason or isinstance(parse(data), dict):
                    self._add_all([(name, data)])

    def _add_all(self, events: list[tuple[bytes, bytes]]) -> bool:
        """Pieces that follow each other to one place go there as one."""
        assembler = self._assembler
        self.event_count += len(events)
        came = False
        place = None
        pieces: list[str] = []
        for name, written in events:
            data = self._redact(written)
            piece = None if assembler.ended or name in _NOT_CONTENT else assembler.piece_in(data)
            if pieces and (piece is None or piece[0] != place):
                self._add_pieces(place, pieces)
                pieces = []
            if piece:
                place, text = piece
                pieces.append(text)
                came = True
            else:
                came |= self._add(name, data.strip())
        if pieces:
            self._add_pieces(place, pieces)
        return came

    def _add_pieces(self, place: Any, pieces: list[str]) -> None:
        """Where they may pass the cap they go one by one, so that the draft keeps those that fit."""
        draft, joined = self._assembler.draft, "".join(pieces)
        for text in pieces if draft.size + _MOST_BYTES_PER_CHARACTER * len(joined) > draft.cap else (joined,):
            self._assembler.add_piece(place, text)

    def _add(self, name: bytes, data: bytes) -> bool:
        assembler = self._assembler
        if assembler.ended:
            return False
        if name == b"error":
            raise classify(parse(data))
        if data == b"[DONE]":
            assembler.ended = True
        elif data and name != b"ping":
            assembler.add_event(name, _checked(parse(data)))
        return bool(data)


def parse(data: bytes) -> Any:
    """The JSON value or, where there is none, the text."""
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        # The fast parser refuses lone surrogates and broken UTF-8.
        text = data.decode(errors="replace")
    try:
        return json.loads(text, strict=False, parse_float=Written)
    except (ValueError, RecursionError):
        return text


def _checked(value: Any) -> dict[str, Any]:
    if isinstance(value, dict) and value.get("status") == "failed" and "output" in value:
        # A failed response of the Responses style, whose assembler counts its usage before it raises its error.
        return value
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict) and (first.get("error") or "error" in (first.get("type"), first.get("object"))):
        raise classify(first)
    if not isinstance(value, dict):
        raise cut_off("the provider sent something that is not a JSON object")
    return value

"""Pages of a listing, and the tokens that continue it."""

import base64
from collections.abc import Iterable
from typing import Any, Generic, TypeVar, cast

import msgspec
from google.protobuf.message import Message

from toolnexus_sidecar.core.errors import invalid
from toolnexus_sidecar.core.validation import check_at_least

_T = TypeVar("_T")
_M = TypeVar("_M", bound=Message)
LARGEST_PAGE = 1000
# Clients receive 4 MiB by default.
PAGE_BYTES = (4 << 20) - (128 << 10)


def page_size(given: int) -> int:
    check_at_least("page_size", given)
    return min(given or LARGEST_PAGE, LARGEST_PAGE)


def token(listing: str, place: Any) -> str:
    return "" if place is None else base64.urlsafe_b64encode(msgspec.json.encode([listing, place])).decode()


def place(listing: str, given: str, kind: Any, first: _T) -> _T:
    if not given:
        return first
    try:
        name, value = msgspec.json.decode(base64.urlsafe_b64decode(given[:2000]), type=tuple[str, Any])
        if name == listing:
            return cast(_T, msgspec.convert(value, kind))
    except (ValueError, RecursionError):
        pass
    raise invalid("page_token", "is not one that this listing gave")


class ListingPage(Generic[_T, _M]):
    def __init__(self, most: int) -> None:
        self.messages: list[_M] = []
        # The place of the first message that did not fit.
        self.rest: _T | None = None
        self._most = most
        self._size = 0

    def add(self, items: Iterable[tuple[_T, _M]]) -> None:
        """Takes messages, each with its place in the listing, until it is full."""
        for where, message in items:
            self._size += message.ByteSize() + 8
            if self.messages and (len(self.messages) == self._most or self._size > PAGE_BYTES):
                self.rest = where
                return
            self.messages.append(message)


def fill(items: Iterable[tuple[_T, _M]], most: int) -> tuple[list[_M], _T | None]:
    """The messages of one page, and the place of the first that is left."""
    page = ListingPage[_T, _M](most)
    page.add(items)
    return page.messages, page.rest

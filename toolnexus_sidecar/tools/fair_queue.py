"""A queue in which sessions take turns, so that one session's batch cannot starve the others."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

_T = TypeVar("_T")
_turns = count(1)


def new_turn() -> int:
    """A turn that comes after all earlier ones, in any queue."""
    return next(_turns)


@dataclass(slots=True)
class _Party(Generic[_T]):
    """What one session has in the queue."""

    turn: int
    # An ordered set.
    items: OrderedDict[_T, None]


class FairQueue(Generic[_T]):
    """Each session's own items keep their order."""

    def __init__(self) -> None:
        # By the session's id, in the order of their turns.
        self._parties: OrderedDict[str, _Party[_T]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._parties)

    def __iter__(self) -> Iterator[_T]:
        return (item for party in self._parties.values() for item in party.items)

    def add(self, session_id: str, item: _T) -> None:
        if session_id not in self._parties:
            self._parties[session_id] = _Party(new_turn(), OrderedDict())
        self._parties[session_id].items[item] = None

    def discard(self, session_id: str, item: _T) -> None:
        if party := self._parties.get(session_id):
            party.items.pop(item, None)
            if not party.items:
                del self._parties[session_id]

    def firsts(self) -> Iterator[tuple[int, _T]]:
        """For each session, its turn and its oldest item."""
        return ((party.turn, next(iter(party.items))) for party in self._parties.values())

    def first(self) -> _T:
        return next(self.firsts())[1]

    def pop(self) -> _T:
        """Takes the first item, which ends its session's turn."""
        session_id, item = next(iter(self._parties)), self.first()
        self.discard(session_id, item)
        self.send_to_back(session_id, new_turn())
        return item

    def send_to_back(self, session_id: str, turn: int) -> None:
        if party := self._parties.get(session_id):
            party.turn = turn
            self._parties.move_to_end(session_id)

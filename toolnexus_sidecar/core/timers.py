"""A session's deadlines."""

import heapq
from collections.abc import Iterable
from enum import IntEnum


class TimerKind(IntEnum):
    """What a deadline is for. Those due at the same instant fire in this order."""

    WALL = 1
    RUN = 2
    CLOSE = 3
    INVOCATION = 4
    REQUEST = 5
    RETRY = 6
    SCHEDULE = 7
    CHARGE = 8


# The kind; the id of a handle, invocation, Request, schedule or reservation; and a task's number or zero.
Timer = tuple[TimerKind, str, int]
# The heap is rebuilt when it has this many more entries than twice the timers that are set.
_SPARE_ENTRIES = 64


def schedule_timer(handle_id: str, name: str) -> Timer:
    """A schedule's id is its handle's id and its name, neither of which has a space."""
    return TimerKind.SCHEDULE, f"{handle_id} {name}", 0


class Timers:
    __slots__ = ("_heap", "due")

    def __init__(self, due: Iterable[tuple[Timer, int]] = ()) -> None:
        self.due: dict[Timer, int] = dict(due)
        self._rebuild_heap()

    def _rebuild_heap(self) -> None:
        # Later on, the heap may also hold timers that were cleared or moved. `due` says which entries count.
        self._heap = sorted((due, timer) for timer, due in self.due.items())

    def set(self, timer: Timer, due: int) -> None:
        self.due[timer] = due
        heapq.heappush(self._heap, (due, timer))
        if len(self._heap) > 2 * len(self.due) + _SPARE_ENTRIES:
            self._rebuild_heap()

    def clear(self, timer: Timer) -> None:
        self.due.pop(timer, None)

    def first(self) -> tuple[int, Timer] | None:
        heap = self._heap
        while heap and self.due.get(heap[0][1]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0] if heap else None

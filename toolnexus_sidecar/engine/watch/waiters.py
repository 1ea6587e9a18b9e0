"""Callers that wait for a session's stored state to reach some point."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.history import HistoryKey
from toolnexus_sidecar.core.reads import Read
from toolnexus_sidecar.core.state import Session

_T = TypeVar("_T")


class Waiters:
    """Each has a question about one handle, which is asked again only when that handle has changed."""

    def __init__(self) -> None:
        self._by_handle: dict[str, dict[asyncio.Future[Any], Read[Any]]] = {}
        # The questions that are new, or whose handle has changed since they were last asked.
        self._unchecked: dict[asyncio.Future[Any], Read[Any]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._by_handle

    @property
    def has_unchecked(self) -> bool:
        return bool(self._unchecked)

    def add(self, handle_id: str, question: Read[_T | None]) -> asyncio.Future[_T]:
        future: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        waiting = self._by_handle.setdefault(handle_id, {})
        waiting[future] = question
        self._unchecked[future] = question

        def remove(done: asyncio.Future[_T]) -> None:
            del waiting[done]
            self._unchecked.pop(done, None)
            if not waiting:
                del self._by_handle[handle_id]
            if not done.cancelled():
                # Its caller may be gone, and asyncio would then log an error that nobody has retrieved.
                done.exception()

        future.add_done_callback(remove)
        return future

    def mark(self, handle_ids: Iterable[str]) -> None:
        """These handles have changed."""
        for handle_id in handle_ids if self._by_handle else ():
            self._unchecked.update(self._by_handle.get(handle_id, ()))

    def mark_all(self) -> None:
        self.mark(self._by_handle)

    def needs(self, session: Session) -> Iterator[HistoryKey]:
        for question in self._unchecked.values():
            yield from question.needs(session)

    def check(self, session: Session) -> None:
        """A question that needs history which is not in memory stays unchecked."""
        if not self._unchecked:
            return
        unchecked = self._unchecked
        self._unchecked = {}
        for future, question in unchecked.items():
            if future.done():
                continue
            if session.history.saved_position and session.missing(question.needs(session)):
                self._unchecked[future] = question
            elif (answer := question.answer(session)) is not None:
                future.set_result(answer)

    def fail(self, refusal: Refusal) -> None:
        for waiting in self._by_handle.values():
            for future in waiting:
                if not future.done():
                    future.set_exception(refusal)

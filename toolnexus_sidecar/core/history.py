"""What a session has finished with: closed handles, settled tasks, ended invocations, answered Requests, used keys
and the digests of its attachments.

These stay in memory only until the session's next snapshot, which moves them to the store. From then on, an input or a
read names the ones that it needs, and the engine recalls them before it runs.
"""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple


class Kind(StrEnum):
    HANDLE = "handle"
    TASK = "task"
    INVOCATION = "invocation"
    REQUEST = "request"
    IDEMPOTENCY_KEY = "key"
    # What the session knows of an attachment that it has, by its digest.
    ATTACHMENT = "attachment"
    # An Agent or a Toolset, by its digest. Sessions share these, and they are stored with the page that first uses one.
    DEFINITION = "definition"


class HistoryKey(NamedTuple):
    kind: Kind
    # The item's id. For a task, the id of its handle.
    name: str
    # Only a task has a number.
    number: int = 0


def handle_keys(handle_id: str) -> Iterator[HistoryKey]:
    """The keys of a handle and of its ancestors. A handle's id is its path from the root."""
    while handle_id:
        yield HistoryKey(Kind.HANDLE, handle_id)
        handle_id = handle_id.rpartition("/")[0]


def task_keys(handle_id: str, number: int) -> Iterator[HistoryKey]:
    """The keys that are needed to change a task: its own, and those of the handles that its usage counts for."""
    yield HistoryKey(Kind.TASK, handle_id, number)
    yield from handle_keys(handle_id)


class History:
    """The part of a session's history that is in memory."""

    __slots__ = ("definitions", "recalled", "saved_position", "unsaved")

    def __init__(self) -> None:
        # The store has everything that had finished by this page. Zero means that all of the history is in memory.
        self.saved_position = 0
        # What has finished or changed since that page.
        self.unsaved: dict[HistoryKey, Any] = {}
        # What was read from the store for the current step. None says that the store has no such item.
        self.recalled: dict[HistoryKey, Any | None] = {}
        # By digest: those of the unsettled tasks, and those that were used or recalled since that page.
        self.definitions: dict[str, Any] = {}

    def add_recalled(self, key: HistoryKey, item: Any | None) -> None:
        """Takes what the store has under the key."""
        if key.kind is Kind.DEFINITION:
            self.definitions[key.name] = item
        else:
            self.recalled[key] = item

    def forget_recalled(self) -> None:
        self.recalled.clear()

    def knows(self, key: HistoryKey) -> bool:
        """Whether `get` can answer without the store."""
        if key.kind is Kind.DEFINITION:
            return key.name in self.definitions
        return not self.saved_position or key in self.unsaved or key in self.recalled

    def get(self, key: HistoryKey) -> Any | None:
        """Raises LookupError where the key was not recalled, which means that some `needs` method has left it out."""
        if (item := self.unsaved.get(key)) is not None or not self.saved_position:
            return item
        return self.recalled[key]

"""Completes a transcript with its older tasks, which are in the store. Those in recent use are kept in memory."""

from collections import OrderedDict
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field

from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.transcripts import Transcript
from toolnexus_sidecar.store import snapshots
from toolnexus_sidecar.store.errors import BadSnapshot
from toolnexus_sidecar.store.queries import Queries

_CACHE_BYTES = 32 << 20
# What the objects of a task take, beside its content.
_TASK_BYTES = 2 << 10


@dataclass(slots=True)
class _SessionTasks:
    # By the handle's id and the task's number.
    tasks: dict[tuple[str, int], Task] = field(default_factory=dict)
    size: int = 0


class TranscriptCache:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        # By the session's uid, with the one that was used longest ago first.
        self._sessions: OrderedDict[str, _SessionTasks] = OrderedDict()
        self._size = 0

    async def tasks(self, transcript: Transcript) -> AsyncGenerator[Task]:
        """All of its tasks, in order. Raises Raced or BadSnapshot where the session must be loaded anew."""
        uid = transcript.session_uid
        handle_id = transcript.handle_id
        at_hand = dict(transcript.in_memory)
        if cached := self._sessions.get(uid):
            self._sessions.move_to_end(uid)
            at_hand |= {
                number: task for number in transcript.numbers if (task := cached.tasks.get((handle_id, number)))
            }
        keys = [HistoryKey(Kind.TASK, handle_id, number) for number in transcript.numbers if number not in at_hand]
        stored = snapshots.read_items(self._queries, uid, keys)
        try:
            for number in transcript.numbers:
                yield at_hand.get(number) or self._keep(uid, *await anext(stored))
        finally:
            await stored.aclose()

    def _keep(self, uid: str, key: HistoryKey, body: bytes | None) -> Task:
        if body is None:
            raise BadSnapshot(f"task {key.number} is missing from the history")
        task: Task = snapshots.decode_item(key, body)
        cached = self._sessions.setdefault(uid, _SessionTasks())
        if task.id not in cached.tasks:
            cached.tasks[task.id] = task
            cached.size += len(body) + _TASK_BYTES
            self._size += len(body) + _TASK_BYTES
        while self._size > _CACHE_BYTES:
            self.forget(next(iter(self._sessions)))
        return task

    def forget(self, uid: str) -> None:
        if cached := self._sessions.pop(uid, None):
            self._size -= cached.size

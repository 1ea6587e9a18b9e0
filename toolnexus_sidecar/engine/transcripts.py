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

    def at_hand(self, transcript: Transcript) -> list[Task | None]:
        """Its tasks in order, with None for each that must be read from the store."""
        cached: dict[tuple[str, int], Task] = {}
        if transcript.session_uid in self._sessions:
            self._sessions.move_to_end(transcript.session_uid)
            cached = self._sessions[transcript.session_uid].tasks
        in_memory, handle_id = transcript.in_memory, transcript.handle_id
        return [in_memory.get(number) or cached.get((handle_id, number)) for number in transcript.numbers]

    async def tasks(self, transcript: Transcript) -> AsyncGenerator[Task]:
        """All of its tasks, in order. Raises Raced or BadSnapshot where the session must be loaded anew."""
        uid = transcript.session_uid
        at_hand = self.at_hand(transcript)
        numbered = zip(transcript.numbers, at_hand, strict=True)
        keys = [HistoryKey(Kind.TASK, transcript.handle_id, number) for number, task in numbered if task is None]
        stored = snapshots.read_items(self._queries, uid, keys)
        try:
            for task in at_hand:
                yield task or self._keep(uid, *await anext(stored))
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

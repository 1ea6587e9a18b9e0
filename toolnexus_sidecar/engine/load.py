"""How much work this process has in hand, by count and by size, and whether it has room for more."""

from toolnexus_sidecar.config.settings import Limits
from toolnexus_sidecar.core.state import Session

# A message up to this size is no reason to refuse a call. `limits.calls` bounds what all such messages take.
_SMALL_MESSAGE = 16 << 10
NO_ROOM_FOR_BYTES = "the sidecar holds as much content as limits.bytes_in_flight allows"


class Load:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # The tasks that this process runs, and the content of the unsettled tasks in their sessions.
        self.running_tasks = 0
        self.task_bytes = 0
        # The tasks that will all start at once when their source of tools is up.
        self.tasks_awaiting_source = 0
        # The requests of the RPCs that are open.
        self.message_bytes = 0
        # How many sessions have a step to take.
        self.stepping_sessions = 0

    @property
    def _free_bytes(self) -> int:
        return self._limits.bytes_in_flight - self.task_bytes - self.message_bytes

    def overload(self) -> str:
        """Why there is no room for another task, or nothing. A task that would be alone always has room."""
        if self.running_tasks + self.tasks_awaiting_source >= self._limits.running_tasks:
            return "the sidecar runs as many tasks as limits.running_tasks allows"
        return NO_ROOM_FOR_BYTES if self.task_bytes and self._free_bytes < 0 else ""

    def add_message_bytes(self, change: int) -> None:
        self.message_bytes += change

    def has_room_for_message(self, size: int) -> bool:
        is_alone = not self.task_bytes and self.message_bytes <= _SMALL_MESSAGE
        return size <= _SMALL_MESSAGE or size <= self._free_bytes or is_alone

    def room_for_model_requests(self) -> int:
        """In bytes. It is never less than a quarter of the limit, because only replies let tasks settle."""
        return max(self._free_bytes, self._limits.bytes_in_flight // 4)


class Share:
    """One session's part of the load."""

    __slots__ = ("_load", "_running_tasks", "_task_bytes", "_tasks_awaiting_source")

    def __init__(self, load: Load) -> None:
        self._load = load
        self._running_tasks = 0
        self._tasks_awaiting_source = 0
        self._task_bytes = 0

    def count(self, session: Session, *, driving: bool) -> None:
        """A session counts only in the process that drives it, and only while it has work to drive."""
        running_tasks = session.running_tasks
        if driving and (running_tasks or session.awaiting_source):
            self._set(running_tasks, len(session.awaiting_source), session.open_bytes)
        else:
            self.clear()

    def clear(self) -> None:
        self._set(0, 0, 0)

    def _set(self, running_tasks: int, tasks_awaiting_source: int, task_bytes: int) -> None:
        self._load.running_tasks += running_tasks - self._running_tasks
        self._load.tasks_awaiting_source += tasks_awaiting_source - self._tasks_awaiting_source
        self._load.task_bytes += task_bytes - self._task_bytes
        self._running_tasks = running_tasks
        self._tasks_awaiting_source = tasks_awaiting_source
        self._task_bytes = task_bytes

    @property
    def is_all_the_work(self) -> bool:
        """No other session has a step to take or a task running, and this one runs at most one."""
        return self._load.stepping_sessions == 1 and self._load.running_tasks == self._running_tasks <= 1

"""A session's state. Only `apply` changes it.

A session is a tree of handles. A handle runs one task at a time, a task takes turns, and a turn's reply makes calls.
An open call waits for exactly one thing: an invocation (of its guard or its tool), a Request, or a child.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from toolnexus_sidecar.core.definitions import PLAIN_ASSISTANT, Agent, Toolset, ToolSpec
from toolnexus_sidecar.core.errors import Code, Refusal, quoted
from toolnexus_sidecar.core.records import KeyUsed, Stage
from toolnexus_sidecar.core.timers import Timers
from toolnexus_sidecar.core.values import (
    NO_BUDGET,
    NO_CHOICE,
    NO_USAGE,
    ROOT,
    TIMER_CHANNEL,
    Answer,
    Budget,
    Ending,
    InboxItem,
    ModelCall,
    ModelChoice,
    ModelSettings,
    Reply,
    Request,
    State,
    TaskResult,
    ToolRecord,
    Usage,
)

# Every transition of a handle, and its cause. The diagram in docs/concepts.md is made from this table.
TRANSITIONS = {
    (State.IDLE, State.RUNNING): "a task starts",
    (State.RUNNING, State.SUSPENDED): "only Requests are left to wait for",
    (State.SUSPENDED, State.RUNNING): "a Request is answered or expires",
    (State.RUNNING, State.IDLE): "the task settles",
    (State.SUSPENDED, State.IDLE): "the task is stopped",
    (State.IDLE, State.CLOSED): "close, once its children are closed",
}

_NO_TOOLS = Toolset()


class Phase(Enum):
    QUEUED = auto()
    # Needs a model request, once its open calls have finished.
    READY = auto()
    ASKING = auto()
    BACKING_OFF = auto()
    VERIFYING = auto()
    SETTLED = auto()


class Wait(IntEnum):
    """What an open call, or a verifier's invocation, waits for."""

    HOST = auto()
    TOOL = auto()
    CHILD = auto()
    ANSWER = auto()
    SUSPENDED_CHILD = auto()


@dataclass(frozen=True, slots=True)
class Inbox:
    items: tuple[InboxItem, ...] = ()
    ticks: int = 0

    def __len__(self) -> int:
        return len(self.items) + bool(self.ticks)

    def __add__(self, later: Inbox) -> Inbox:
        return Inbox(self.items + later.items, self.ticks + later.ticks)

    def lines(self) -> tuple[InboxItem, ...]:
        if not self.ticks:
            return self.items
        return (*self.items, InboxItem("clock", TIMER_CHANNEL, f"tick (x{self.ticks} coalesced)"))


EMPTY_INBOX = Inbox()


class SentRequest(NamedTuple):
    """When a model request was recorded, and the name under `models` of the one that it went to."""

    time: int = 0
    model: str = ""


class Setbacks(NamedTuple):
    """How the requests of a task's current turn have failed so far."""

    # The model of each request that failed.
    failed_models: tuple[str, ...] = ()
    # The models that the next request may go to. Empty before the first failure, when it may go to any.
    next_models: tuple[str, ...] = ()
    # When the turn first failed, or first waited for a model that was cooling down.
    since: int = 0
    # The models whose failure will last, so that the turn does not go back to them.
    ruled_out: tuple[str, ...] = ()


NO_SETBACKS = Setbacks()
_NOT_SENT = SentRequest()


@dataclass(eq=False, slots=True)
class Told:
    """A transcript entry: a task's input, or why its last reply was not taken for its answer."""

    task: Task
    prompt: str = ""
    inbox: tuple[InboxItem, ...] = ()
    feedback: str = ""
    # The reply was no answer at all, as opposed to one that failed its Completion.
    asked_again: bool = False


@dataclass(eq=False, slots=True)
class Replied:
    """A transcript entry: a reply, with its calls and their results."""

    task: Task
    reply: Reply
    calls: list[Call]


@dataclass(eq=False, slots=True)
class Call:
    task: Task
    made: ModelCall
    made_time: int
    wait: Wait | None = None
    invocation: Invocation | None = None
    asked: Asked | None = None
    child: Handle | None = None
    # How much of the tool's timeout earlier invocations used.
    used_ms: int = 0
    # Its tool was dispatched, or its child spawned.
    started: bool = False
    record: ToolRecord | None = None
    finish_sequence: int = 0


@dataclass(eq=False, slots=True)
class Invocation:
    id: str
    task: Task
    call: Call | None
    stage: Stage
    spec: ToolSpec
    opened: int
    deadline: int
    text: str
    answer: Answer | None
    attempt: int = 0
    dispatched: bool = False
    sender: int = 0
    # Both the task's tool and the one that took the last attempt are idempotent.
    repeatable: bool = False
    ended: bool = False
    # Why it ended, where that was not a result.
    code: Code | None = None
    request: Request | None = None


@dataclass(eq=False, slots=True)
class Asked:
    request: Request
    call: Call
    stage: Stage
    answer: Answer | None = None
    lapsed: bool = False
    # The session's sequence just before it was answered.
    answered_after: int = 0


@dataclass(eq=False, slots=True)
class Task:
    handle: Handle
    number: int
    # Its place in the session's order of wakes.
    ticket: int
    context: dict[str, str]
    traceparent: str
    client_run: bool
    inline: Agent | None
    # The `task` call that it serves.
    serves: Call | None
    choice: ModelChoice = NO_CHOICE
    phase: Phase = Phase.QUEUED
    prompt: str = ""
    start_time: int = 0
    agent: Agent = PLAIN_ASSISTANT
    toolset: Toolset = _NO_TOOLS
    # Tasks of one handle share an epoch for as long as their definition stays the same.
    epoch: int = 0
    drained: Inbox = EMPTY_INBOX
    inbox_restored: bool = False
    deadline: int | None = None
    turns: int = 0
    requests: int = 0
    # A bit for each request whose cost has been counted, by its number.
    counted_requests: int = 0
    last_request: SentRequest = _NOT_SENT
    # For telemetry: the request before the last, and whether it settled with one in flight.
    earlier_request: SentRequest = _NOT_SENT
    cut_short: bool = False
    # Of the current turn.
    attempts: int = 0
    setbacks: Setbacks = NO_SETBACKS
    # The answers that failed its Completion.
    rejections: int = 0
    # How often it was asked again since its last reply with an answer or a call.
    times_asked_again: int = 0
    last_reply: Reply | None = None
    calls: list[Call] = field(default_factory=list)
    open_calls: dict[str, Call] = field(default_factory=dict)
    waits: dict[Wait, int] = field(default_factory=dict)
    # Open Requests, those of delegated work included.
    asking: int = 0
    verifying: Invocation | None = None
    evidence_bytes: int = 0
    ceiling_hit: bool = False
    usage: Usage = NO_USAGE
    result: TaskResult | None = None

    @property
    def model_name(self) -> str:
        """The model that each of its turns goes to first."""
        return self.agent.on_model(self.choice.model).model_name

    @property
    def settings(self) -> ModelSettings:
        """Those that its run chose, over its agent's."""
        return self.choice.settings.over(self.agent.settings)

    @property
    def blocked(self) -> bool:
        """Everything that it still waits for is an unanswered Request."""
        asking = self.waits.get(Wait.ANSWER, 0) + self.waits.get(Wait.SUSPENDED_CHILD, 0)
        return 0 < asking == len(self.open_calls)

    @property
    def needs_reply(self) -> bool:
        return self.phase is Phase.ASKING or (self.phase is Phase.READY and not self.open_calls)

    def counted(self, request: int) -> bool:
        return bool(self.counted_requests >> request & 1)

    def lineage(self) -> Iterator[Task]:
        """This task, then those that delegated it."""
        task: Task | None = self
        while task:
            yield task
            task = task.serves.task if task.serves else None


@dataclass(eq=False, slots=True)
class Handle:
    id: str
    ordinal: int
    agent: str
    parent: Handle | None
    # From its parent up to the root.
    ancestors: tuple[Handle, ...]
    override: Budget
    serves: Call | None
    state_time: int
    update_time: int
    state: State = State.IDLE
    closing: bool = False
    # The ceilings that bind it, and the same as shown to hosts.
    budget: Budget = NO_BUDGET
    carved: Budget = NO_BUDGET
    inline: Agent | None = None
    inbox: Inbox = EMPTY_INBOX
    tasks: list[Task] = field(default_factory=list)
    queue: list[Task] = field(default_factory=list)
    current: Task | None = None
    last_started: Task | None = None
    last_ending: Ending | None = None
    transcript: list[Told | Replied] = field(default_factory=list)
    # A provider refused the sealed reasoning of the entries before this index.
    seals_valid_from: int = 0
    # The name under `models` of its latest request.
    model: str = ""
    turns: int = 0
    usage: Usage = NO_USAGE
    own_usage: Usage = NO_USAGE
    children_spawned: int = 0
    open_children: dict[str, Handle] = field(default_factory=dict)
    running_children: int = 0
    # The next tasks of its idle children, oldest first, and its own entry in its parent's line.
    line: list[Task] = field(default_factory=list)
    in_line: Task | None = None
    # Its wall clock goes while `running_within`, the running handles of its subtree, is not zero.
    running_within: int = 0
    wall_used: int = 0
    wall_since: int = 0

    @property
    def accepts_work(self) -> bool:
        return not self.closing and self.state is not State.CLOSED

    def open_subtree(self) -> list[Handle]:
        """Itself and its open descendants, parents first."""
        handles = [self]
        for handle in handles:
            handles.extend(handle.open_children.values())
        return handles

    def task(self, number: int) -> Task:
        if not 0 < number <= len(self.tasks):
            raise Refusal(Code.NOT_FOUND, f"{self.id} has no task {number}", handle_id=self.id, task=str(number))
        return self.tasks[number - 1]


@dataclass(eq=False, slots=True)
class Session:
    """Until it is opened, it has no uid and no handles."""

    id: str
    uid: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    anonymous: bool = False
    position: int = 0
    sequence: int = 0
    time: int = 0
    # Counts tasks, calls, invocations and Requests, for their ids.
    serial: int = 0
    unsettled_tasks: int = 0
    handles: dict[str, Handle] = field(default_factory=dict)
    invocations: dict[str, Invocation] = field(default_factory=dict)
    # For each tool, its open invocations that no host has taken.
    undispatched: dict[str, int] = field(default_factory=dict)
    requests: dict[str, Asked] = field(default_factory=dict)
    keys: dict[str, KeyUsed] = field(default_factory=dict)
    definitions: dict[str, Agent | Toolset] = field(default_factory=dict)
    timers: Timers = field(default_factory=Timers)
    # Ordered sets of what changed since the engine last looked: handles for their views, the rest for their effects.
    touched: dict[Handle, None] = field(default_factory=dict)
    stirred_tasks: dict[Task, None] = field(default_factory=dict)
    stirred_invocations: dict[Invocation, None] = field(default_factory=dict)

    @property
    def running_tasks(self) -> int:
        return self.handles[ROOT].running_within if self.uid else 0

    @property
    def closed(self) -> bool:
        return bool(self.uid) and self.handles[ROOT].state is State.CLOSED

    @property
    def expirable(self) -> bool:
        return self.closed or (self.anonymous and not self.unsettled_tasks)

    def stir_open_work(self) -> None:
        """For a process that starts to drive the session, and must look at all its work, not only at what changed."""
        for handle in self.handles[ROOT].open_subtree() if self.running_tasks else ():
            if task := handle.current:
                self.stirred_tasks[task] = None
                invocations = (task.verifying, *(call.invocation for call in task.open_calls.values()))
                self.stirred_invocations |= dict.fromkeys(filter(None, invocations))

    def dismantle(self) -> None:
        """Breaks its reference cycles, so that it is freed without the garbage collector. No part is usable after."""
        for handle in self.handles.values():
            for entry in handle.transcript:
                for call in entry.calls if isinstance(entry, Replied) else ():
                    del call.task, call.invocation, call.asked
            for task in handle.tasks:
                del task.handle, task.serves, task.verifying
            del handle.parent, handle.ancestors, handle.serves

    def require(self) -> None:
        if not self.uid:
            raise no_session(self.id)

    def handle(self, handle_id: str) -> Handle:
        """An empty id names the root."""
        self.require()
        handle = self.handles.get(handle_id or ROOT)
        if handle is None:
            raise Refusal(Code.NOT_FOUND, f"no handle {quoted(handle_id)} in this session", handle_id=handle_id)
        return handle


def no_session(session_id: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, f"no session {quoted(session_id)}", session_id=session_id)

"""What a task's timeline is made of. Times are milliseconds since the epoch, by the daemon's clock."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from toolnexus_sidecar.cli import canonical
from toolnexus_sidecar.v1 import failure_pb2, handle_pb2, suspension_pb2

# A step keeps this many characters of a text, so that a timeline is small whatever its task has read and written.
MOST_TEXT = 400
# A shorter pause between two steps is the daemon's own work, and gets no step.
LEAST_WAIT_MS = 100


class Kind(StrEnum):
    TASK = "task"
    MODEL = "model"
    SUMMARY = "summary"
    GUARD = "guard"
    TOOL = "tool"
    # A call that has not finished. The events do not say whether it is with its guard, with its tool or with neither.
    CALL = "call"
    ANSWER = "answer"
    HOST = "host"
    BACKOFF = "backoff"
    QUEUE = "queue"
    # Time that no event accounts for.
    GAP = "gap"
    STEERED = "steered"

    @property
    def is_work(self) -> bool:
        return self in (Kind.MODEL, Kind.SUMMARY, Kind.GUARD, Kind.TOOL)


class Stretch(NamedTuple):
    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start


@dataclass(slots=True)
class Step:
    kind: Kind
    start: int
    # For a step that is still under way, this is the present.
    end: int
    # The model, the tool or the handle.
    name: str = ""
    # A call's arguments, a prompt, or how a request ended without a reply.
    text: str = ""
    is_open: bool = False
    usage: handle_pb2.Usage | None = None
    failure: failure_pb2.Failure | None = None
    answer: suspension_pb2.Answer | None = None
    # The Request of an `answer` step, and whether it asks for an outcome.
    request_id: str = ""
    is_outcome: bool = False
    # The rest is for a `task` step. Its result has no text where the task is done.
    task: int = 0
    result: handle_pb2.TaskResult | None = None
    steps: list["Step"] = field(default_factory=list)

    @property
    def stretch(self) -> Stretch:
        return Stretch(self.start, self.end)


class Row(NamedTuple):
    step: Step
    # The task that the step belongs to, which for a `task` step is itself.
    owner: Step
    # How many delegations lie between that task and the one that is traced.
    depth: int


def rows_of(task: Step, depth: int = 0) -> Iterator[Row]:
    yield Row(task, task, depth)
    for step in task.steps:
        if step.kind is Kind.TASK:
            yield from rows_of(step, depth + 1)
        else:
            yield Row(step, task, depth)


def shortened(text: str) -> str:
    return text if len(text) <= MOST_TEXT else f"{text[:MOST_TEXT]}…"


def merged(stretches: Iterable[Stretch]) -> list[Stretch]:
    """The same time in order, with none of it twice."""
    found: list[Stretch] = []
    for start, end in sorted(stretches):
        if found and start <= found[-1].end:
            found[-1] = Stretch(found[-1].start, max(found[-1].end, end))
        else:
            found.append(Stretch(start, end))
    return found


def uncovered(whole: Stretch, covered: Iterable[Stretch]) -> list[Stretch]:
    """The time before, between and after stretches that lie within `whole`. The first and the last may be empty."""
    edges = [whole.start, *(edge for stretch in merged(covered) for edge in stretch), whole.end]
    return list(map(Stretch, edges[::2], edges[1::2]))


def usage_of(steps: Iterable[Step | handle_pb2.TaskResult]) -> handle_pb2.Usage:
    total = Counter[str]()
    for step in steps:
        if step.usage:
            total.update(canonical.fields(step.usage))
    return handle_pb2.Usage(**total)


def usage_beyond(whole: handle_pb2.Usage, counted: handle_pb2.Usage) -> handle_pb2.Usage:
    """The tokens and cost of a task that no event has given a step."""
    rest = Counter(canonical.fields(whole)) - Counter(canonical.fields(counted))
    rest.pop("tool_calls", None)
    return handle_pb2.Usage(**rest)

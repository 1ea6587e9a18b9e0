"""One tool call as steps: its guard, its waits for an Answer or a host, and its tool.

The events say when a call was made, suspended and finished, and how long its guard and its tool took in all. So the
guard's time is laid out from the call's start, the tool's from its end, and what is left between was a wait for a host.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from toolnexus_sidecar.cli.timelines.steps import LEAST_WAIT_MS, Kind, Step, Stretch, shortened, uncovered
from toolnexus_sidecar.v1 import failure_pb2, tool_pb2, vocabulary_pb2


@dataclass(slots=True, eq=False)
class Call:
    name: str
    # As the latest Answer left them.
    arguments_json: str
    start: int
    # The first release stored no durations.
    is_timed: bool
    answers: list[Step] = field(default_factory=list)
    end: int | None = None
    guard_ms: int | None = None
    tool_ms: int = 0
    failure: failure_pb2.Failure | None = None

    @property
    def is_suspended(self) -> bool:
        return any(step.is_open for step in self.answers)

    def finish(self, record: tool_pb2.ToolRecord, time: int) -> None:
        self.end = time
        self.arguments_json = shortened(self.arguments_json)
        self.guard_ms = record.guard_ms if record.HasField("guard_ms") else None
        self.tool_ms = record.duration_ms
        if record.error_code:
            self.failure = failure_pb2.Failure(code=record.error_code, message=shortened(record.result.error))

    def steps(self, now: int, delegated: Step | None) -> list[Step]:
        """`delegated` is the task that a call of `task` began. It stands in the place of the tool."""
        if delegated:
            return self._delegation_steps(delegated)
        if self.end is None:
            return _in_order(self._unfinished_steps(now), self.answers)
        active = self._active(until=self.end)
        return _in_order(self._guard_steps(active, self.guard_ms), self.answers, self._tool_steps(active))

    def _active(self, *, until: int) -> list[Stretch]:
        """The time in which it was not suspended."""
        return uncovered(Stretch(self.start, until), (step.stretch for step in self.answers))

    def _guard_steps(self, active: list[Stretch], guard_ms: int | None) -> Iterator[Step]:
        if guard_ms is not None:
            for stretch in _part(active, 0, guard_ms) or [Stretch(self.start, self.start)]:
                yield Step(Kind.GUARD, *stretch, self.name)

    def _tool_steps(self, active: list[Stretch]) -> list[Step]:
        active_ms = sum(stretch.length for stretch in active)
        guard_ms = self.guard_ms or 0
        tool_begins = max(active_ms - self.tool_ms, guard_ms) if self.is_timed else guard_ms
        waits = [wait for wait in _part(active, guard_ms, tool_begins) if wait.length >= LEAST_WAIT_MS]
        # A call that never ran still has a step, for its arguments and its error.
        runs = _part(active, tool_begins, active_ms) or [Stretch(active[-1].end, active[-1].end)]
        steps = [Step(Kind.HOST, *wait, self.name) for wait in waits]
        steps += (Step(Kind.TOOL, *run, self.name, self.arguments_json) for run in runs)
        steps[-1].failure = self.failure
        return steps

    def _delegation_steps(self, delegated: Step) -> list[Step]:
        # Before its task began, the call can only have been with its guard or suspended.
        active = self._active(until=delegated.start)
        guard_ms = self.guard_ms if self.end is not None else sum(stretch.length for stretch in active) or None
        steps = [*_in_order(self._guard_steps(active, guard_ms), self.answers), delegated]
        if self.failure and delegated.result and delegated.result.status == vocabulary_pb2.TASK_STATUS_DONE:
            # The task's answer could not be taken, as where it is too large.
            steps.append(Step(Kind.TOOL, delegated.end, delegated.end, self.name, failure=self.failure))
        return steps

    def _unfinished_steps(self, now: int) -> Iterator[Step]:
        *earlier, last = self._active(until=now)
        arguments = shortened(self.arguments_json)
        for stretch in earlier:
            if stretch.length:
                yield Step(Kind.CALL, *stretch, self.name, arguments)
        if not self.is_suspended:
            yield Step(Kind.CALL, *last, self.name, arguments, is_open=True)


def _part(stretches: list[Stretch], from_ms: int, to_ms: int) -> list[Stretch]:
    """What lies between two lengths of time, which are counted along the stretches only."""
    found = []
    passed_ms = 0
    for stretch in stretches:
        first, last = max(from_ms - passed_ms, 0), min(to_ms - passed_ms, stretch.length)
        if first < last:
            found.append(Stretch(stretch.start + first, stretch.start + last))
        passed_ms += stretch.length
    return found


def _in_order(*groups: Iterable[Step]) -> list[Step]:
    """Steps that start together keep the order of their groups."""
    return sorted((step for group in groups for step in group), key=lambda step: step.start)

"""A handle's transcript, as the model is shown it and as hosts page through it. It is the entries of its tasks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core import texts
from toolnexus_sidecar.core.definitions import Agent, Toolset, ToolSpec
from toolnexus_sidecar.core.entries import InputEntry, ReplyEntry
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.state import Handle, Session, Task
from toolnexus_sidecar.core.values import NO_SETTINGS, ModelSettings, Outcome, Reply, ToolRecord

_NO_INPUT = "(no new input)"


class Transcript(NamedTuple):
    """Some of a handle's tasks, as of one moment. Those that are not in memory are settled, and are in the store."""

    session_uid: str
    handle_id: str
    numbers: range
    in_memory: Mapping[int, Task]
    # As in Handle.
    seals_valid_from: tuple[int, int]


def transcript(session: Session, handle: Handle, numbers: range) -> Transcript:
    unsaved = session.history.unsaved
    in_memory = {number: task for number in numbers if (task := unsaved.get(HistoryKey(Kind.TASK, handle.id, number)))}
    if (current := handle.current) and current.id.number in numbers:
        in_memory[current.id.number] = _frozen_copy(current)
    return Transcript(session.uid, handle.id, numbers, in_memory, handle.seals_valid_from)


def _frozen_copy(task: Task) -> Task:
    """A copy whose entries stay as they are while the task goes on. Only the last one can still change."""
    *earlier, last = task.entries
    if isinstance(last, ReplyEntry):
        last = replace(last, results=dict(last.results))
    return replace(task, entries=[*earlier, last])


class Exchange(NamedTuple):
    """A reply, and the results of its calls in call order."""

    reply: Reply
    results: list[Outcome]
    # The system prompt, tools and history are still those that the reply was made under.
    intact: bool
    # A provider has refused the sealed reasoning of the conversation up to here.
    seals_refused: bool = False


class Prompt(NamedTuple):
    """All that a model request is made from. A string among the messages is something that the user said."""

    system: str
    tools: tuple[ToolSpec, ...]
    messages: list[str | Exchange]
    settings: ModelSettings = NO_SETTINGS
    output_schema_json: str = ""


def prompt(tasks: Sequence[Task], seals_valid_from: tuple[int, int], agent: Agent, toolset: Toolset) -> Prompt:
    """For the next request of the last of a handle's tasks, whose definitions are `agent` and `toolset`."""
    current = tasks[-1]
    messages: list[str | Exchange] = []
    for task in tasks:
        same_context = task.prompt_version == current.prompt_version and not task.inbox_restored
        for index, entry in enumerate(task.entries):
            if isinstance(entry, ReplyEntry):
                results = [result.outcome for result in entry.finished()]
                refused = (task.id.number, index) < seals_valid_from
                messages.append(Exchange(entry.reply, results, same_context and not refused, refused))
            elif entry.feedback:
                messages.append(entry.feedback if entry.asked_again else texts.feedback(entry.feedback))
            else:
                # A restored inbox is shown by the task that drains it next, and not here as well.
                text = texts.with_inbox(entry.prompt_utf8.decode(), () if task.inbox_restored else entry.inbox)
                if text and not text.isspace():
                    messages.append(text)
                elif task is current or task.turns:
                    messages.append(_NO_INPUT)
    system = texts.system_prompt(agent, toolset)
    return Prompt(system, toolset.tools, messages, current.settings, agent.completion.output_schema_json)


class Place(NamedTuple):
    """Where a reader of the transcript goes on."""

    task: int = 1
    # An index into that task's entries.
    entry: int = 0
    # Zero is the entry itself. The results of its calls follow, from one.
    line: int = 0
    # The session's sequence when the reader got there.
    sequence: int = 0


def lines(task: Task, start: Place, sequence: int) -> Iterator[tuple[Place, InputEntry | Reply | ToolRecord]]:
    """The task's lines from `start` on, each with the place from which a reader gets it again."""
    number = task.id.number
    if number > start.task:
        start = Place(number)
    for index in range(start.entry, len(task.entries)):
        entry = task.entries[index]
        first_line = start.line if index == start.entry else 0
        if not first_line:
            yield Place(number, index, 0, sequence), entry if isinstance(entry, InputEntry) else entry.reply
        if isinstance(entry, InputEntry):
            continue
        # Results are in call order, so one may finish behind a reader's place. Such results come first, oldest first.
        passed = max(first_line - 1, 0)
        behind = [result for call in entry.reply.calls[:passed] if (result := entry.results.get(call.id))]
        for result in sorted(behind, key=lambda result: result.sequence):
            if result.sequence > start.sequence:
                yield Place(number, index, first_line, result.sequence - 1), result.record
        for line, call in enumerate(entry.reply.calls[passed:], passed + 1):
            if result := entry.results.get(call.id):
                yield Place(number, index, line, sequence), result.record

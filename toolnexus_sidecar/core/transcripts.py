"""A handle's transcript, as the model is shown it and as hosts page through it."""

from collections.abc import Iterator
from typing import NamedTuple

from toolnexus_sidecar.core import texts
from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.state import Handle, Replied, Task, Told
from toolnexus_sidecar.core.values import NO_SETTINGS, ModelSettings, Outcome, Reply, ToolRecord

_NO_INPUT = "(no new input)"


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


def prompt(task: Task) -> Prompt:
    messages: list[str | Exchange] = []
    for index, entry in enumerate(task.handle.transcript):
        owner = entry.task
        if isinstance(entry, Replied):
            results = [call.record.outcome for call in entry.calls if call.record]
            refused = index < task.handle.seals_valid_from
            intact = owner.epoch == task.epoch and not owner.inbox_restored and not refused
            messages.append(Exchange(entry.reply, results, intact, refused))
        elif entry.feedback:
            messages.append(entry.feedback if entry.asked_again else texts.feedback(entry.feedback))
        else:
            # A restored inbox is shown by the task that drains it next, and not here as well.
            text = texts.with_inbox(entry.prompt, () if owner.inbox_restored else entry.inbox)
            if text and not text.isspace():
                messages.append(text)
            elif owner is task or owner.turns:
                messages.append(_NO_INPUT)
    system = texts.system_prompt(task.agent, task.toolset)
    return Prompt(system, task.toolset.tools, messages, task.settings, task.agent.completion.output_schema_json)


class Place(NamedTuple):
    """Where a reader goes on: an entry, a line of it (0 is the entry itself, then its calls), and as of when."""

    entry: int = 0
    line: int = 0
    sequence: int = 0


def lines(handle: Handle, start: Place, sequence: int) -> Iterator[tuple[Place, int, Told | Reply | ToolRecord]]:
    """The lines from `start` on, each with the place that repeats it and its task's number.

    Results are in call order, so one may finish behind a reader's place. Such results come first, oldest first.
    """
    for index in range(start.entry, len(handle.transcript)):
        entry, skip = handle.transcript[index], start.line if index == start.entry else 0
        number = entry.task.number
        if not skip:
            yield Place(index, 0, sequence), number, entry if isinstance(entry, Told) else entry.reply
        if isinstance(entry, Told):
            continue
        passed = max(skip - 1, 0)
        for call in sorted(entry.calls[:passed], key=lambda call: call.finish_sequence):
            if call.record and call.finish_sequence > start.sequence:
                yield Place(index, skip, call.finish_sequence - 1), number, call.record
        for line, call in enumerate(entry.calls[passed:], passed + 1):
            if call.record:
                yield Place(index, line, sequence), number, call.record

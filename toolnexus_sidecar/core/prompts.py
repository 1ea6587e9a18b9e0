"""What a model is shown: a handle's transcript, with the system prompt and the tools of its current task."""

from collections.abc import Sequence
from typing import NamedTuple

from toolnexus_sidecar.core import texts
from toolnexus_sidecar.core.definitions import Agent, Toolset, ToolSpec
from toolnexus_sidecar.core.entries import ReplyEntry
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.values import NO_SETTINGS, ModelSettings, Outcome, Reply

_NO_INPUT = "(no new input)"


class Exchange(NamedTuple):
    """A reply, and the results of its calls in call order."""

    reply: Reply
    results: list[Outcome]
    # The system prompt, tools and earlier messages are still those that the reply was made under.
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
                results = entry.outcomes() if entry.results else []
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

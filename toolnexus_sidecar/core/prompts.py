"""What a model is shown: the framed part of a handle's transcript, with its current task's system prompt and tools."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core import omissions, texts
from toolnexus_sidecar.core.definitions import Agent, Toolset, ToolSpec
from toolnexus_sidecar.core.entries import Entry, InputEntry, ReplyEntry, StopEntry, SummaryEntry
from toolnexus_sidecar.core.framing import Framing, Position
from toolnexus_sidecar.core.messages import Exchange, Message, PlacedMessage, UserMessage
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.transcripts import Transcript
from toolnexus_sidecar.core.values import NO_SETTINGS, Attachment, ModelSettings, Reply


class Prompt(NamedTuple):
    """All that a model request is made from."""

    system: str
    tools: tuple[ToolSpec, ...]
    messages: list[Message]
    settings: ModelSettings = NO_SETTINGS
    output_schema_json: str = ""
    # The attachments in its messages, each once.
    attachments: tuple[Attachment, ...] = ()
    # Their data by their digests. In a prompt that is only shown, the digests stand in for it.
    data: Mapping[str, bytes] = {}


class PromptSource(NamedTuple):
    """All that a prompt is made from, beside the tasks of the transcript that are in the store."""

    # The name under `models` of the one that it is for.
    model: str
    agent: Agent
    toolset: Toolset
    # From the framing's first task to the one that makes the request.
    transcript: Transcript
    framing: Framing
    # As in Reservation.
    reply_cap: int = 0

    def capped(self, settings: ModelSettings) -> ModelSettings:
        return replace(settings, max_output_tokens=self.reply_cap) if self.reply_cap else settings


class Walked:
    """The messages that a handle's last prompt was made of, as far as they can no longer change.

    With it, the next prompt goes through only the entries that are new. It never changes what that prompt is.
    """

    __slots__ = ("before_last_chain", "before_last_entry", "chain_start", "has_attachments", "last_entry", "made_under")

    def __init__(self) -> None:
        # The framing and the prompt's version, which every message depends on.
        self.made_under: tuple[Framing, int] | None = None
        # The number of the first task of the last chain, how many tasks had started before it, and their messages.
        self.chain_start = (0, 0)
        self.before_last_chain: list[PlacedMessage] = []
        # The last entry of the task that was current, and all the messages before that entry.
        self.last_entry = Position(0)
        self.before_last_entry: list[PlacedMessage] = []
        self.has_attachments = False

    def start_over(self, framing: Framing, started: Sequence[Task]) -> None:
        self.made_under = (framing, started[-1].prompt_version)
        self.chain_start = (started[0].id.number, 0)
        self.before_last_chain = []
        self.before_last_entry = []
        self.has_attachments = False

    def holds_for(self, framing: Framing, started: Sequence[Task]) -> bool:
        number, count = self.chain_start
        has_same_tasks = count < len(started) and started[count].id.number == number
        return has_same_tasks and self.made_under == (framing, started[-1].prompt_version)


def prompt(source: PromptSource, tasks: Sequence[Task], walked: Walked | None = None) -> Prompt:
    """For the next request of the last of the tasks, which are those of the source's transcript."""
    walked = walked or Walked()
    messages = [each.message for each in shown_messages(source, tasks, walked)]
    if isinstance(messages[0], Exchange):
        # An imported history may open with a greeting, which some providers refuse.
        messages.insert(0, UserMessage(texts.BEGINNING))
    attachments = omissions.bound_attachments(messages) if walked.has_attachments else ()
    system = texts.system_prompt(source.agent, source.toolset)
    schema = source.agent.completion.output_schema_json
    return Prompt(system, source.toolset.tools, messages, source.capped(tasks[-1].settings), schema, attachments)


def shown_messages(source: PromptSource, tasks: Sequence[Task], walked: Walked | None = None) -> list[PlacedMessage]:
    framing = source.framing
    started = [task for task in tasks if task.entries]
    shown = _Walk(framing, started[-1], walked or Walked()).through(started)
    if summary := summary_in_force(framing, started):
        shown = _after_summary(shown, summary, framing)
    for omission in framing.omissions:
        if not omission.is_for_files or omission.model == source.model:
            shown = omissions.with_omission(shown, omission)
    return shown


def _chains(started: Sequence[Task]) -> list[list[Task]]:
    """A chain is a task, and then the retries that go on from it."""
    chains: list[list[Task]] = []
    for task in started:
        if chains and task.is_retry:
            chains[-1].append(task)
        else:
            chains.append([task])
    return chains


def first_own_task(tasks: Sequence[Task]) -> int:
    """The number of the last task or, where that is a retry, of the task whose input it goes on with."""
    return next((task for task in reversed(tasks) if task.entries and not task.is_retry), tasks[0]).id.number


def _has_replied(task: Task) -> bool:
    return bool(task.turns) or any(isinstance(entry, StopEntry) and entry.text for entry in task.entries)


class _Walk:
    """Goes through the tasks in order, and gathers their messages."""

    __slots__ = ("_current", "_framing", "_walked", "shown")

    def __init__(self, framing: Framing, current: Task, walked: Walked) -> None:
        self._framing = framing
        self._current = current
        self._walked = walked
        self.shown: list[PlacedMessage] = []

    def through(self, started: Sequence[Task]) -> list[PlacedMessage]:
        walked, current = self._walked, self._current
        if not walked.holds_for(self._framing, started):
            walked.start_over(self._framing, started)
        number, count = walked.chain_start
        if walked.last_entry.task == current.id.number and walked.before_last_entry:
            self.shown = walked.before_last_entry
            self._add_task(current, number, followed_by_retry=False, shows_refused=False, start=walked.last_entry.entry)
            return self.shown
        self.shown = walked.before_last_chain
        *ended, last = _chains(started[count:])
        for chain in ended:
            self._add_chain(chain)
        walked.chain_start = (last[0].id.number, len(started) - len(last))
        walked.before_last_chain = self.shown.copy()
        self._add_chain(last)
        return self.shown

    def _add_chain(self, chain: list[Task]) -> None:
        first_task = chain[0].id.number
        for index, task in enumerate(chain, 1):
            retries = chain[index:]
            # A retry shows what was refused. Once it has settled without a reply, that is left out again.
            shows_refused = bool(retries) and (retries[-1] is self._current or any(map(_has_replied, retries)))
            self._add_task(task, first_task, followed_by_retry=bool(retries), shows_refused=shows_refused)

    def _add_task(
        self, task: Task, first_task: int, *, followed_by_retry: bool, shows_refused: bool, start: int = 0
    ) -> None:
        """`first_task` is the number of the first task of its chain, and `start` the first entry to add."""
        number = task.id.number
        # A restored inbox is shown by the task that drains it next, and not here as well.
        inbox_moved = task.inbox_restored and task is not self._current
        intact = task.prompt_version == self._current.prompt_version and not inbox_moved
        for index, entry in enumerate(task.entries[start:], start):
            position = (number, index)
            if task is self._current and index == len(task.entries) - 1:
                self._walked.last_entry = Position(number, index)
                self._walked.before_last_entry = self.shown.copy()
            if position < self._framing.kept_from and not self._stays_word_for_word(number, entry):
                continue
            if isinstance(entry, InputEntry):
                # Only a task's first input gives its inbox back. Any later one steered it.
                self._add_input(task, entry, position, shows_inbox=index > 0 or not inbox_moved)
            elif isinstance(entry, ReplyEntry):
                self._add_reply(entry, position, intact=intact, shows_stopped_work=followed_by_retry)
                if followed_by_retry and any(result.stopped_work for result in entry.results.values()):
                    intact = False
            elif isinstance(entry, StopEntry) and entry.text:
                self.shown.append(PlacedMessage(position, Exchange(Reply(entry.text), [], intact=False)))
            elif isinstance(entry, StopEntry) and entry.refused and not shows_refused:
                self._drop_unanswered_inputs(first_task)

    def _stays_word_for_word(self, task: int, entry: Entry) -> bool:
        return task >= self._framing.inputs_from and isinstance(entry, InputEntry) and not entry.feedback

    def _add_input(self, task: Task, entry: InputEntry, position: tuple[int, int], *, shows_inbox: bool) -> None:
        if entry.feedback:
            text = entry.feedback if entry.is_verbatim else texts.feedback(entry.feedback)
            self.shown.append(PlacedMessage(position, UserMessage(text)))
            return
        text = texts.with_inbox(entry.prompt_utf8.decode(), entry.inbox if shows_inbox else ())
        if text.isspace():
            text = ""
        if text or entry.attachments:
            self._walked.has_attachments |= bool(entry.attachments)
            goes_on = entry.retry or position[1] > 0
            message = UserMessage(text, entry.attachments, texts.GOING_ON if goes_on else texts.STOPPED)
            self.shown.append(PlacedMessage(position, message, True))
        elif task is self._current or _has_replied(task):
            self._add_empty_input(entry, position)

    def _add_empty_input(self, entry: InputEntry, position: tuple[int, int]) -> None:
        """A reply needs something before it. A retry mostly has that: the input or results that it goes on from."""
        if not entry.retry:
            self.shown.append(PlacedMessage(position, UserMessage(texts.NO_INPUT), is_input=True))
        elif position >= self._framing.kept_from and not self._awaits_reply():
            self.shown.append(PlacedMessage(position, UserMessage(texts.AFTER_STOPPED_REPLY)))

    def _awaits_reply(self) -> bool:
        last = self.shown[-1].message if self.shown else None
        return isinstance(last, UserMessage) or (last is not None and bool(last.results))

    def _add_reply(
        self, entry: ReplyEntry, position: tuple[int, int], *, intact: bool, shows_stopped_work: bool
    ) -> None:
        results = []
        for call in entry.reply.calls:
            result = entry.results[call.id]
            outcome = result.outcome
            self._walked.has_attachments |= bool(outcome.attachments)
            if shows_stopped_work and result.stopped_work:
                outcome = replace(outcome, text=f"{outcome.text}\n{result.stopped_work}")
            if result.note:
                outcome = replace(outcome, text=f"{outcome.text}\n{result.note}")
            results.append(outcome)
        framing = self._framing
        refused = framing.seals_valid_from is not None and position < framing.seals_valid_from
        changed = framing.intact_from is not None and position < framing.intact_from
        exchange = Exchange(entry.reply, results, intact and not refused and not changed, refused)
        self.shown.append(PlacedMessage(position, exchange))

    def _drop_unanswered_inputs(self, first_task: int) -> None:
        """Those since the last reply, back to the start of this task."""
        since = max((first_task, 0), self._framing.kept_from)
        shown = self.shown
        while shown and isinstance(shown[-1].message, UserMessage) and shown[-1].position >= since:
            shown.pop()


def summary_in_force(framing: Framing, tasks: Sequence[Task]) -> SummaryEntry | None:
    if (position := framing.summary_at) is None:
        return None
    entry = next(task for task in tasks if task.id.number == position.task).entries[position.entry]
    assert isinstance(entry, SummaryEntry)
    return entry


def _after_summary(shown: list[PlacedMessage], summary: SummaryEntry, framing: Framing) -> list[PlacedMessage]:
    """The Summary comes first. It has a position before all others, since it stands for what came before them."""
    covers_own_work = bool(shown) and shown[0].position < framing.kept_from
    if shown and isinstance(first := shown[0].message, UserMessage):
        shown[0] = shown[0]._replace(message=first._replace(missing_reply=texts.GOING_ON))
    message = UserMessage(texts.summary(summary.text, covers_own_work=covers_own_work))
    return [PlacedMessage((framing.first_task - 1, 0), message), *shown]

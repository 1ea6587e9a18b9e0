"""What a model is shown: the framed part of a handle's transcript, with its current task's system prompt and tools."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core import content, texts
from toolnexus_sidecar.core.definitions import Agent, Toolset, ToolSpec
from toolnexus_sidecar.core.entries import InputEntry, ReplyEntry, StopEntry, SummaryEntry, message_size, reply_size
from toolnexus_sidecar.core.framing import Framing, Omission, Omit, Size
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.transcripts import Transcript
from toolnexus_sidecar.core.values import NO_SETTINGS, Attachment, ModelSettings, Outcome, Reply, utf8_size


class Said(NamedTuple):
    """A message of the user's side."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    # What stands for the model's reply, where the message before is of the user's side too and roles must alternate.
    missing_reply: str = texts.STOPPED


class Exchange(NamedTuple):
    """A reply, and the results of its calls in call order."""

    reply: Reply
    results: list[Outcome]
    # The system prompt, tools and earlier messages are still those that the reply was made under.
    intact: bool
    # A provider has refused the sealed reasoning of the conversation up to here.
    seals_refused: bool = False


Message = Said | Exchange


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


class Line(NamedTuple):
    """A message, with the place of its entry: a task's number and an index."""

    position: tuple[int, int]
    message: Message
    # It is what a host or a user gave to a task, as opposed to a reply, a Summary or feedback.
    is_input: bool = False


def prompt(source: PromptSource, tasks: Sequence[Task]) -> Prompt:
    """For the next request of the last of the tasks, which are those of the source's transcript."""
    messages = [line.message for line in lines(source, tasks)]
    if isinstance(messages[0], Exchange):
        # An imported history may open with a greeting, which some providers refuse.
        messages.insert(0, Said(texts.BEGINNING))
    attachments = _bound_attachments(messages)
    system = texts.system_prompt(source.agent, source.toolset)
    schema = source.agent.completion.output_schema_json
    return Prompt(system, source.toolset.tools, messages, tasks[-1].settings, schema, attachments)


def lines(source: PromptSource, tasks: Sequence[Task]) -> list[Line]:
    framing = source.framing
    started = [task for task in tasks if task.entries]
    current = started[-1]
    shown: list[Line] = []
    for chain in _chains(started):
        own_start = max((chain[0].id.number, 0), framing.kept_from)
        *retried, last = chain
        for index, task in enumerate(retried, 1):
            # A retry shows what was refused. Once it has settled without a reply, that is left out again.
            is_shown_again = last is current or any(map(_has_replied, chain[index:]))
            _add_task(shown, task, current, framing, None if is_shown_again else own_start, retried=True)
        _add_task(shown, last, current, framing, own_start, retried=False)
    if summary := summary_in_force(framing, started):
        shown = _after_summary(shown, summary, framing)
    for omission in framing.omissions:
        if omission.model in ("", source.model):
            shown = with_omission(shown, omission)
    return shown


def is_retry(task: Task) -> bool:
    first = task.entries[0]
    return isinstance(first, InputEntry) and first.retry


def _chains(started: Sequence[Task]) -> list[list[Task]]:
    """Each is a task, and then the retries that go on from it."""
    chains: list[list[Task]] = []
    for task in started:
        if chains and is_retry(task):
            chains[-1].append(task)
        else:
            chains.append([task])
    return chains


def _has_replied(task: Task) -> bool:
    return bool(task.turns) or any(isinstance(entry, StopEntry) and entry.text for entry in task.entries)


def first_own_task(tasks: Sequence[Task]) -> int:
    """The number of the last task or, where that is a retry, of the task whose input it goes on with."""
    return next((task for task in reversed(tasks) if task.entries and not is_retry(task)), tasks[0]).id.number


def _add_task(
    shown: list[Line],
    task: Task,
    current: Task,
    framing: Framing,
    refused_from: tuple[int, int] | None,
    *,
    retried: bool,
) -> None:
    """Where the task was refused, the inputs since the last reply are taken out again, back to `refused_from`."""
    number = task.id.number
    # A restored inbox is shown by the task that drains it next, and not here as well.
    inbox_moved = task.inbox_restored and task is not current
    intact = task.prompt_version == current.prompt_version and not inbox_moved
    for index, entry in enumerate(task.entries):
        position = (number, index)
        if position < framing.kept_from:
            is_pinned = number >= framing.inputs_from and isinstance(entry, InputEntry) and not entry.feedback
            if not is_pinned:
                continue
        if isinstance(entry, ReplyEntry):
            shown.append(Line(position, _exchange(entry, position, framing, intact=intact, retried=retried)))
            if retried and any(result.stopped_work for result in entry.results.values()):
                intact = False
        elif isinstance(entry, InputEntry):
            if entry.feedback:
                text = entry.feedback if entry.asked_again else texts.feedback(entry.feedback)
                shown.append(Line(position, Said(text)))
            elif said := _said(entry, index, inbox_moved=inbox_moved):
                shown.append(Line(position, said, is_input=True))
            elif task is not current and not _has_replied(task):
                continue
            elif not entry.retry:
                shown.append(Line(position, Said(texts.NO_INPUT), is_input=True))
            elif position >= framing.kept_from and (not shown or _ends_a_turn(shown[-1].message)):
                shown.append(Line(position, Said(texts.AFTER_STOPPED_REPLY)))
        elif isinstance(entry, StopEntry):
            if entry.text:
                shown.append(Line(position, Exchange(Reply(entry.text), [], intact=False)))
            elif entry.refused and refused_from:
                while shown and isinstance(shown[-1].message, Said) and shown[-1].position >= refused_from:
                    shown.pop()


def _said(entry: InputEntry, index: int, *, inbox_moved: bool) -> Said | None:
    """Only a task's first input gives its inbox back. Any later one steered it."""
    text = texts.with_inbox(entry.prompt_utf8.decode(), () if inbox_moved and not index else entry.inbox)
    if text.isspace():
        text = ""
    if not text and not entry.attachments:
        return None
    return Said(text, entry.attachments, texts.GOING_ON if index or entry.retry else texts.STOPPED)


def _ends_a_turn(message: Message) -> bool:
    return isinstance(message, Exchange) and not message.results


def _exchange(
    entry: ReplyEntry, position: tuple[int, int], framing: Framing, *, intact: bool, retried: bool
) -> Exchange:
    results = []
    for call in entry.reply.calls:
        result = entry.results[call.id]
        outcome = result.outcome
        if retried and result.stopped_work:
            outcome = replace(outcome, text=f"{outcome.text}\n{result.stopped_work}")
        results.append(outcome)
    refused = framing.seals_valid_from is not None and position < framing.seals_valid_from
    changed = framing.intact_from is not None and position < framing.intact_from
    return Exchange(entry.reply, results, intact and not refused and not changed, refused)


def summary_in_force(framing: Framing, tasks: Sequence[Task]) -> SummaryEntry | None:
    if (position := framing.summary_at) is None:
        return None
    entry = next(task for task in tasks if task.id.number == position.task).entries[position.entry]
    assert isinstance(entry, SummaryEntry)
    return entry


def _after_summary(shown: list[Line], summary: SummaryEntry, framing: Framing) -> list[Line]:
    """The Summary comes first. Its line has a position before all others, since it stands for what came before them."""
    covers_own_work = bool(shown) and shown[0].position < framing.kept_from
    if shown and isinstance(first := shown[0].message, Said):
        shown[0] = shown[0]._replace(message=first._replace(missing_reply=texts.GOING_ON))
    said = Said(texts.summary(summary.text, covers_own_work=covers_own_work))
    return [Line((framing.first_task - 1, 0), said), *shown]


# What is left out


def with_omission(shown: list[Line], omission: Omission) -> list[Line]:
    if since := omission.since:
        return [
            line
            for line in shown
            if isinstance(line.message, Exchange) or not since <= line.position < omission.position
        ]
    return [line._replace(message=_omit(omission, line)) if _concerns(omission, line) else line for line in shown]


def _concerns(omission: Omission, line: Line) -> bool:
    if omission.what is Omit.INPUT_FILES:
        return isinstance(line.message, Said) and line.position < omission.position and has_files(line.message)
    if omission.what is Omit.RESULT_FILES:
        return isinstance(line.message, Exchange) and has_files(line.message)
    return line.position == omission.position


def _omit(omission: Omission, line: Line) -> Message:
    message = line.message
    if isinstance(message, Said) or omission.what is Omit.RESULT_FILES:
        return _without(message, {each.digest for each in attachments_in(message) if _is_file(each)})
    if omission.what is Omit.RESULTS:
        notes = [
            Outcome(texts.WITHHELD_ERROR if each.code else texts.WITHHELD_OUTPUT, each.code) for each in message.results
        ]
        return message._replace(results=notes)
    return message._replace(results=[_shortened(each, omission.most_bytes) for each in message.results])


def _shortened(outcome: Outcome, most_bytes: int) -> Outcome:
    """Its text comes first. Its attachments are shown for as long as they fit beside that."""
    tokens_left = content.text_tokens(most_bytes) - content.text_tokens(utf8_size(outcome.text))
    kept = []
    left_out = []
    for attachment in outcome.attachments:
        tokens = content.attachment_tokens([attachment])
        if tokens <= tokens_left:
            kept.append(attachment)
            tokens_left -= tokens
        else:
            left_out.append(attachment)
    text = texts.with_placeholders(texts.shortened(outcome.text, most_bytes), left_out)
    return replace(outcome, text=text, attachments=tuple(kept))


def _is_file(attachment: Attachment) -> bool:
    """An image or a document. A text attachment is sent as text, which any model takes."""
    return not content.is_text(attachment.media_type)


def has_files(message: Message) -> bool:
    return any(map(_is_file, attachments_in(message)))


def attachments_in(message: Message) -> Iterator[Attachment]:
    if isinstance(message, Said):
        return iter(message.attachments)
    return (each for result in message.results for each in result.attachments)


def _without(message: Message, digests: set[str]) -> Message:
    """With placeholders for the attachments that have these digests."""

    def split(text: str, attachments: tuple[Attachment, ...]) -> tuple[str, tuple[Attachment, ...]]:
        left_out = (each for each in attachments if each.digest in digests)
        return texts.with_placeholders(text, left_out), tuple(
            each for each in attachments if each.digest not in digests
        )

    if isinstance(message, Said):
        return Said(*split(message.text, message.attachments), message.missing_reply)
    results = []
    for result in message.results:
        text, attachments = split(result.text, result.attachments)
        results.append(replace(result, text=text, attachments=attachments))
    return message._replace(results=results)


def _bound_attachments(messages: list[Message]) -> tuple[Attachment, ...]:
    """Keeps the newest attachments that fit one request, and gives them."""
    kept: dict[str, Attachment] = {}
    bytes_left = content.MOST_ATTACHMENT_BYTES_SENT
    for index in reversed(range(len(messages))):
        message = messages[index]
        if not (message.attachments if isinstance(message, Said) else message.results):
            continue
        left_out = set()
        for attachment in attachments_in(message):
            bytes_left -= attachment.size
            if bytes_left < 0:
                left_out.add(attachment.digest)
            else:
                kept[attachment.digest] = attachment
        if left_out:
            messages[index] = _without(message, left_out)
    return tuple(kept.values())


# Sizes


def result_size(result: Outcome) -> Size:
    return message_size(utf8_size(result.text), result.attachments)


def size_of(message: Message) -> Size:
    if isinstance(message, Said):
        return message_size(utf8_size(message.text), message.attachments)
    return sum(map(result_size, message.results), reply_size(message.reply))

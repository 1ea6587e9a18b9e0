"""The entries of a task's transcript.

Prompts and results are held as UTF-8. In a Python string, one emoji makes every character take four bytes.

A handle that starts with a history has that history's entries in a record, so these are part of the store's format.
"""

from collections.abc import Iterator

from msgspec import Struct

from toolnexus_sidecar.core.content import (
    MESSAGE_ALLOWANCE,
    MESSAGE_TOKENS,
    attachment_tokens,
    most_tokens,
    text_tokens,
)
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.framing import Framing, Size
from toolnexus_sidecar.core.values import (
    Answer,
    Attachment,
    Doubt,
    InboxItem,
    Outcome,
    Reply,
    ToolRecord,
    Usage,
    Value,
    utf8_size,
)


def message_size(text_bytes: int, attachments: tuple[Attachment, ...] = (), added_bytes: int = 0) -> Size:
    """`added_bytes` is the most that a prompt may add to the text, beyond what it adds to any message."""
    tokens = MESSAGE_TOKENS + text_tokens(text_bytes)
    allowance = MESSAGE_ALLOWANCE + added_bytes
    if not attachments:
        return Size(tokens, text_bytes, 0, allowance)
    allowance += sum(map(most_tokens, attachments))
    return Size(tokens + attachment_tokens(attachments), text_bytes, sum(each.size for each in attachments), allowance)


def reply_size(reply: Reply) -> Size:
    """What a provider wants echoed is left out of the tokens: it is mostly signatures, and copies of the text."""
    text_bytes = utf8_size(reply.text)
    allowance = MESSAGE_ALLOWANCE
    for call in reply.calls:
        text_bytes += len(call.name) + utf8_size(call.arguments_json)
        allowance += MESSAGE_ALLOWANCE + len(call.replay) + len(call.written_json)
    return Size(MESSAGE_TOKENS + text_tokens(text_bytes), text_bytes + len(reply.replay), 0, allowance)


class InputEntry(Value, frozen=True, tag="input"):
    """A task's input, an input that steered it, or feedback: what the sidecar itself tells the model."""

    time: int
    prompt_utf8: bytes = b""
    inbox: tuple[InboxItem, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    feedback: str = ""
    # The feedback is shown as it is. Otherwise it is the reason why an answer failed its Completion.
    is_verbatim: bool = False
    # It opens a task that goes on from where the one before stopped short.
    retry: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.prompt_utf8 or self.inbox or self.attachments or self.feedback)

    @property
    def size(self) -> Size:
        text_bytes = len(self.prompt_utf8) + utf8_size(self.feedback)
        headings = 0
        for item in self.inbox:
            text_bytes += utf8_size(item.text)
            headings += MESSAGE_ALLOWANCE + len(item.sender) + len(item.channel)
        return message_size(text_bytes, self.attachments, headings)


class CallResult(Value, frozen=True):
    """A call that has finished."""

    call_id: str
    name: str
    arguments_json: str
    text_utf8: bytes
    code: Code | None
    metadata_json: str
    error_kind: str
    attachments: tuple[Attachment, ...]
    time: int
    # How long its tool or its child ran. None where it never started.
    ran_ms: int | None = None
    # How long it waited for a host or a source, in all.
    waited_ms: int = 0
    # As in ToolRecord.
    guard_ms: int | None = None
    # The sequence of its tool_finished event.
    sequence: int = 0
    # A Request was opened for it at some point.
    suspended: bool = False
    # For a `task` call that stopped short: the calls that its work had finished or started, in words for the model.
    stopped_work: str = ""
    answers: tuple[Answer, ...] = ()
    # What the model is shown after the result: the messages of those who approved the call, and their edit.
    note: str = ""

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.text_utf8.decode(), self.code, self.metadata_json, self.error_kind, self.attachments)

    @property
    def record(self) -> ToolRecord:
        return ToolRecord(
            self.call_id, self.name, self.arguments_json, self.outcome, self.ran_ms or 0, self.answers, self.guard_ms
        )

    @property
    def size(self) -> Size:
        return message_size(len(self.text_utf8) + utf8_size(self.note), self.attachments)


class TurnRequest(Value, frozen=True):
    """What is needed, beside the transcript and the definitions, to make one of a task's requests again."""

    # The name under `models` of the one that it went to.
    model: str
    framing: Framing
    # How many entries the task had then.
    entries: int
    # The digest of the task's tools then.
    toolset: str = ""
    # As in Reservation.
    reply_cap: int = 0


class ReplyEntry(Struct, array_like=True, gc=False, tag="reply"):
    """A model's reply, with the results of those of its calls that have finished, by their ids."""

    reply: Reply
    time: int
    results: dict[str, CallResult]
    # None in the history that a handle started with.
    request: TurnRequest | None = None

    def finished(self) -> list[CallResult]:
        """The results, in the order of the calls."""
        return [result for call in self.reply.calls if (result := self.results.get(call.id))]

    @property
    def size(self) -> Size:
        return sum((result.size for result in self.results.values()), reply_size(self.reply))


class SummaryEntry(Value, frozen=True, tag="summary"):
    text: str
    # None in the history that a handle started with.
    usage: Usage | None
    time: int

    @property
    def size(self) -> Size:
        return message_size(utf8_size(self.text))


class StopEntry(Value, frozen=True, tag="stop"):
    """How the last request of a task that stopped short ended. It is for later prompts, and hosts do not see it."""

    # What the model had written of its reply.
    text: str = ""
    # The provider refused the request, so the inputs since the last reply are shown again only by a retry.
    refused: bool = False

    @property
    def size(self) -> Size:
        return message_size(utf8_size(self.text))


Entry = InputEntry | ReplyEntry | SummaryEntry | StopEntry


def attachments_of(entry: Entry) -> Iterator[Attachment]:
    if isinstance(entry, InputEntry):
        yield from entry.attachments
    elif isinstance(entry, ReplyEntry):
        for result in entry.results.values():
            yield from result.attachments


class PastTask(Value, frozen=True):
    entries: tuple[Entry, ...]
    # Its inbox items were put back, so a later task shows them.
    inbox_restored: bool = False


class Past(Value, frozen=True):
    """What a new handle's transcript starts with: the contract's History, which has nothing to do with `history.py`.

    Its tasks are numbered up to zero, and hosts see them all as zero.
    """

    tasks: tuple[PastTask, ...]
    framing: Framing
    # For a fork: those that its source had at that point.
    doubts: tuple[Doubt, ...] = ()

    @property
    def first_task(self) -> int:
        return 1 - len(self.tasks)

    def attachments(self) -> Iterator[Attachment]:
        return (each for task in self.tasks for entry in task.entries for each in attachments_of(entry))

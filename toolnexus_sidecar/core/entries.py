"""The entries of a task's transcript.

Prompts and results are held as UTF-8. In a Python string, one emoji makes every character take four bytes.
"""

from msgspec import Struct

from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.values import InboxItem, Outcome, Reply, ToolRecord, Value


class InputEntry(Value, frozen=True, tag="input"):
    """A task's input, or why its last reply was not taken for its answer."""

    prompt_utf8: bytes = b""
    inbox: tuple[InboxItem, ...] = ()
    feedback: str = ""
    # The reply was no answer at all, as opposed to an answer that failed its Completion.
    asked_again: bool = False


class CallResult(Value, frozen=True):
    """A call that has finished."""

    call_id: str
    name: str
    arguments_json: str
    text_utf8: bytes
    code: Code | None
    metadata_json: str
    error_kind: str
    # The sequence of its tool_finished event.
    sequence: int
    # How long its tool or its child ran. None where it never started.
    ran_ms: int | None
    # How long it waited for a host or a source, in all.
    waited_ms: int
    # A Request was opened for it at some point.
    suspended: bool

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.text_utf8.decode(), self.code, self.metadata_json, self.error_kind)

    @property
    def record(self) -> ToolRecord:
        return ToolRecord(self.call_id, self.name, self.arguments_json, self.outcome)


class ReplyEntry(Struct, array_like=True, gc=False, tag="reply"):
    """A model's reply, with the results of those of its calls that have finished, by their ids."""

    reply: Reply
    time: int
    results: dict[str, CallResult]

    def outcomes(self) -> list[Outcome]:
        """For a reply whose calls have all finished."""
        return [self.results[call.id].outcome for call in self.reply.calls]

    def finished(self) -> list[CallResult]:
        """The results, in the order of the calls."""
        return [result for call in self.reply.calls if (result := self.results.get(call.id))]

"""The request that asks for a Summary, and what makes a Summary usable."""

from collections.abc import Iterator, Sequence

from toolnexus_sidecar.core import content, prompts, texts
from toolnexus_sidecar.core.framing import Compacting, Cut, Position
from toolnexus_sidecar.core.messages import Message, PlacedMessage, UserMessage, attachments_in, is_file, size_of
from toolnexus_sidecar.core.prompts import Prompt, PromptSource
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.values import NO_SETTINGS, Attachment, utf8_size

# A Summary is asked to have at most a word for this many tokens of what it replaces, and of a whole batch. The second
# keeps it small beside the next batch, which has it too.
_REPLACED_TOKENS_PER_WORD = 4
_BATCH_TOKENS_PER_WORD = 8
_MOST_WORDS = 3000
_LEAST_WORDS = 50


def summary_prompt(source: PromptSource, tasks: Sequence[Task], compacting: Compacting) -> Prompt:
    """The conversation goes as one text, so it needs no tools, and is valid in every style wherever it was cut."""
    cut = compacting.cut
    assert cut is not None
    batch_tokens = compacting.batch_tokens
    older = [each for each in prompts.shown_messages(source, tasks) if each.position < cut.kept_from]
    parts = [part for each in older for part in _parts(each.message)]
    share = content.fair_share((utf8_size(text) for _, text in parts), batch_tokens * content.BYTES_PER_TOKEN)
    request = texts.summary_request((speaker, texts.shortened(text, share)) for speaker, text in parts)
    attachments = _text_attachments(older, batch_tokens - content.text_tokens(utf8_size(request)))
    words = min(cut.replaced_tokens // _REPLACED_TOKENS_PER_WORD, batch_tokens // _BATCH_TOKENS_PER_WORD, _MOST_WORDS)
    system = texts.summary_system_prompt(source.agent.compaction.instructions, max(words, _LEAST_WORDS))
    return Prompt(system, (), [UserMessage(request, attachments)], source.capped(NO_SETTINGS), attachments=attachments)


def _parts(message: Message) -> Iterator[tuple[str, str]]:
    """Each is a speaker, and what they said."""
    if isinstance(message, UserMessage):
        yield "user", texts.with_names(message.text, message.attachments)
        return
    if message.reply.text.strip():
        yield "assistant", message.reply.text
    for call, result in zip(message.reply.calls, message.results, strict=True):
        yield "assistant's call", texts.call_json(call.name, call.arguments_json)
        yield "its error" if result.code else "its result", texts.with_names(result.text, result.attachments)


def _text_attachments(older: Sequence[PlacedMessage], tokens_left: int) -> tuple[Attachment, ...]:
    """Those that fit, each once."""
    found: dict[str, Attachment] = {}
    for attachment in (each for placed in older for each in attachments_in(placed.message)):
        tokens = content.attachment_tokens([attachment])
        if not is_file(attachment) and attachment.digest not in found and tokens <= tokens_left:
            found[attachment.digest] = attachment
            tokens_left -= tokens
    return tuple(found.values())


def stand_in(source: PromptSource, tasks: Sequence[Task]) -> str:
    """Takes the place of a Summary that the provider refuses to write. It keeps the Summary before it."""
    earlier = prompts.summary_in_force(source.framing, tasks)
    kept = earlier.text.removesuffix(texts.NOT_SUMMARIZED).rstrip() if earlier else ""
    return f"{kept}\n{texts.NOT_SUMMARIZED}".lstrip()


def is_usable(summary: str, cut: Cut) -> bool:
    """A Summary is usable if it is not empty and is shorter than what it replaces, even where the output cap cut it."""
    covers_own_work = cut.kept_from > Position(cut.inputs_from)
    shown = UserMessage(texts.summary(summary, covers_own_work=covers_own_work))
    return bool(summary.strip()) and size_of(shown).tokens < cut.replaced_tokens

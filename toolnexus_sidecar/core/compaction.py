"""The arithmetic of a compaction: what the next Summary stands for, and the request that asks for it.

These functions need the whole of what the model is shown, most of which is in the store. So the engine reads that and
calls them, and gives the plan to `rules/compaction.py` as an input. Sizes here are in estimated tokens.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core import content, prompts, texts
from toolnexus_sidecar.core.definitions import Compaction
from toolnexus_sidecar.core.framing import NO_SIZE, Compacting, Cut, Omission, Omit, Position, Size
from toolnexus_sidecar.core.prompts import Exchange, Line, Prompt, PromptSource, Said
from toolnexus_sidecar.core.state import Task, TaskId
from toolnexus_sidecar.core.values import Attachment, Outcome, utf8_size

MOST_TRIES = 3
# Less than this is not worth a request, unless there is no other way to go on.
LEAST_TOKENS = 100
# No Summary, with its heading, is shorter than this.
_HEADING_TOKENS = 24
# An input of this many windows by our estimate will not fit, however little stands beside it.
_SURELY_TOO_LONG = 1.25
# The share of a window that a turn's request may fill, and that the material for a Summary may.
_TURN_SHARE = 0.8
_BATCH_SHARE = 0.7
# The last try of a turn keeps no more than this, so that it fits any window.
_KEEP_ON_LAST_TRY = 250
_MOST_SUMMARY_WORDS = 3000
_LEAST_SUMMARY_WORDS = 50


def threshold(settings: Compaction, context_tokens: int) -> int:
    """A request past this many tokens is compacted before it is sent. Zero where none is."""
    return 0 if settings.disabled else settings.at_tokens or int(context_tokens * _TURN_SHARE)


class PlanId(NamedTuple):
    """Names one point in a task's compaction, so that a late plan cannot be taken for that of a later one."""

    task: TaskId
    model_requests: int
    tries: int


class WantedPlan(NamedTuple):
    id: PlanId
    source: PromptSource
    compacting: Compacting
    # What the request has beside its messages: the system prompt and the tools.
    fixed_tokens: int
    # What the provider is expected to count beyond the estimate of the messages. It is at least `fixed_tokens`.
    extra_tokens: int


class Plan(NamedTuple):
    # It has no Cut where there is nothing more to summarize.
    compacting: Compacting
    # The size of the messages, after the omission.
    size: Size
    omits: Omission | None = None


def plan(wanted: WantedPlan, tasks: Sequence[Task]) -> Plan:
    shown = _Shown(wanted.source, tasks)
    compacting = wanted.compacting
    if compacting.batch_tokens:
        return Plan(replace(compacting, cut=shown.cut(compacting, LEAST_TOKENS)), shown.size)
    at_tokens = threshold(wanted.source.agent.compaction, compacting.context_tokens)
    if not compacting.overflow and shown.size.tokens + wanted.extra_tokens <= at_tokens:
        return Plan(compacting, shown.size)
    return _first_plan(wanted, shown, at_tokens)


def _first_plan(wanted: WantedPlan, shown: "_Shown", at_tokens: int) -> Plan:
    request_tokens = shown.size.tokens + wanted.fixed_tokens
    # Settings and windows are in the provider's tokens, of which a dense text has more than we estimate.
    scale = request_tokens / (shown.size.tokens + wanted.extra_tokens)
    compacting = _with_sizes(wanted, request_tokens, at_tokens, scale)
    if 0 < compacting.context_tokens * _SURELY_TOO_LONG < shown.own_input_tokens + wanted.fixed_tokens:
        return Plan(compacting, shown.size)
    # Where one huge input is nearly all of the request, summarizing the rest would lose much and gain nothing.
    if compacting.overflow:
        least_tokens = max(_HEADING_TOKENS, shown.size.tokens // 16)
        if not shown.cut(compacting, least_tokens):
            compacting = replace(compacting, keep_tokens=0)
    else:
        least_tokens = max(_HEADING_TOKENS, int(LEAST_TOKENS * scale), request_tokens // 16)
    cut = shown.cut(compacting, least_tokens)
    omission = shown.shortening(_room_for_results(wanted, shown, compacting, has_cut=cut is not None))
    if omission is None:
        return Plan(replace(compacting, cut=cut), shown.size)
    # The older entries fitted before these results came, so they are summarized only where they are now the most.
    shown.omit(omission)
    cut = shown.cut(compacting, max(LEAST_TOKENS, (shown.size.tokens + wanted.fixed_tokens) // 2))
    return Plan(replace(compacting, cut=cut, has_shrunk=True), shown.size, omission)


def _with_sizes(wanted: WantedPlan, request_tokens: int, at_tokens: int, scale: float) -> Compacting:
    compacting = wanted.compacting
    limit = min(request_tokens, at_tokens * scale) if at_tokens else request_tokens
    # A long system prompt or many tools may leave little of that for messages.
    room = max(0, limit - wanted.fixed_tokens)
    if (keep_tokens := wanted.source.agent.compaction.keep_tokens) is None:
        keep = min(limit / 4, room / 2)
    else:
        keep = min(keep_tokens * scale, room / 2 if compacting.overflow else room * 3 / 4)
    if wanted.id.tries == MOST_TRIES:
        keep = min(keep, _KEEP_ON_LAST_TRY)
    batch = request_tokens * _TURN_SHARE if compacting.overflow else request_tokens
    if compacting.writer_context_tokens:
        batch = min(batch, compacting.writer_context_tokens * _BATCH_SHARE * scale)
    return replace(compacting, keep_tokens=int(keep), batch_tokens=max(LEAST_TOKENS, int(batch)))


def _room_for_results(wanted: WantedPlan, shown: "_Shown", compacting: Compacting, *, has_cut: bool) -> int | None:
    """The size to shorten the task's newest results to. None where they may yet fit as they are."""
    results = shown.newest_results()
    if compacting.overflow:
        tokens = sum(prompts.result_size(result).tokens for result in results)
        is_nearly_all = tokens * 8 > (shown.size.tokens + wanted.fixed_tokens) * 7
        is_only_way = not has_cut or wanted.id.tries == MOST_TRIES
        room = min(tokens // 2, max(compacting.keep_tokens, shown.size.tokens // 4))
        if wanted.id.tries == MOST_TRIES:
            room = min(room, _KEEP_ON_LAST_TRY)
        return room if (is_nearly_all or is_only_way) and tokens > max(LEAST_TOKENS, shown.size.tokens // 16) else None
    # The size of an image or a document is a guess, so only a provider can say that one is too large.
    tokens = content.text_tokens(sum(utf8_size(result.text) for result in results))
    window = compacting.context_tokens
    others = wanted.fixed_tokens + shown.own_input_tokens
    room = max(window // 2 - others, window // 8)
    return room if window and tokens > room and tokens + others > window * _TURN_SHARE else None


class _Shown:
    """The messages of a task's next request, with their sizes."""

    def __init__(self, source: PromptSource, tasks: Sequence[Task]) -> None:
        self._framing = source.framing
        self._end = tasks[-1].end
        self._own_from = prompts.first_own_task(tasks)
        self._take(prompts.lines(source, tasks))

    def _take(self, lines: list[Line]) -> None:
        self._lines = lines
        sizes = [prompts.size_of(line.message) for line in lines]
        self._tokens = [size.tokens for size in sizes]
        self.size = sum(sizes, NO_SIZE)

    def omit(self, omission: Omission) -> None:
        self._take(prompts.with_omission(self._lines, omission))

    def _is_own_input(self, line: Line) -> bool:
        return line.is_input and line.position[0] >= self._own_from

    @property
    def own_input_tokens(self) -> int:
        return sum(tokens for line, tokens in zip(self._lines, self._tokens, strict=True) if self._is_own_input(line))

    def _newest_own_reply(self) -> int | None:
        for index in reversed(range(len(self._lines))):
            line = self._lines[index]
            if isinstance(line.message, Exchange):
                return index if line.position[0] >= self._own_from else None
        return None

    def newest_results(self) -> list[Outcome]:
        """Those of the task's newest reply, which the model has yet to read."""
        index = self._newest_own_reply()
        message = None if index is None else self._lines[index].message
        return message.results if isinstance(message, Exchange) else []

    def shortening(self, room: int | None) -> Omission | None:
        index = self._newest_own_reply()
        if room is None or index is None:
            return None
        share = content.fair_share((prompts.result_size(result).tokens for result in self.newest_results()), room)
        position = Position(*self._lines[index].position)
        return Omission(Omit.LONG_RESULTS, position, most_bytes=share * content.BYTES_PER_TOKEN)

    def _must_stay_from(self) -> int:
        """The index of the oldest line that the model must see as it is: what it has to answer now."""
        lines = self._lines
        index = self._newest_own_reply()
        if index is None:
            return next((index for index, line in enumerate(lines) if line.position[0] >= self._own_from), len(lines))
        results_tokens = sum(prompts.result_size(result).tokens for result in self.newest_results())
        # Results can be shortened, and a reply cannot. So one that takes up most of the request is summarized.
        return index + 1 if (self._tokens[index] - results_tokens) * 2 > self.size.tokens else index

    def cut(self, compacting: Compacting, least_tokens: int) -> Cut | None:
        """None where fewer than `least_tokens` are old enough to be summarized."""
        lines = self._lines
        tokens = self._tokens
        # The lines before this index are the last Summary and the inputs that were kept beside it.
        first = sum(line.position < self._framing.kept_from for line in lines)
        end = len(lines)
        keep_left = compacting.keep_tokens
        while end > first and tokens[end - 1] <= keep_left:
            end -= 1
            keep_left -= tokens[end]
        end = max(first, min(end, self._must_stay_from()))
        has_summary = self._framing.summary_at is not None
        if self._replaced_tokens(range(has_summary, end)) < least_tokens:
            return None
        end = self._end_of_batch(first, end, compacting.batch_tokens)
        kept_from = Position(*lines[end].position) if end < len(lines) else self._end
        return Cut(kept_from, self._own_from, self._replaced_tokens(range(end)))

    def _end_of_batch(self, first: int, end: int, batch_tokens: int) -> int:
        """Takes lines for as long as they fit. A batch that would be half empty takes one more, which is shortened."""
        room = batch_tokens - sum(self._tokens[:first])
        enough = max(LEAST_TOKENS, room // 2, batch_tokens // 4)
        replaced = 0
        for index in range(first, end):
            room -= self._tokens[index]
            if room < 0 and replaced >= enough:
                return index
            replaced += self._replaced_tokens([index])
        return end

    def _replaced_tokens(self, indexes: Sequence[int]) -> int:
        return sum(self._tokens[index] for index in indexes if not self._is_own_input(self._lines[index]))


def summary_prompt(source: PromptSource, tasks: Sequence[Task], compacting: Compacting) -> Prompt:
    """The conversation goes as one text, so it needs no tools, and is valid in every style wherever it was cut."""
    assert compacting.cut is not None
    kept_from = compacting.cut.kept_from
    older = [line for line in prompts.lines(source, tasks) if line.position < kept_from]
    parts = [part for line in older for part in _parts(line.message)]
    share = content.fair_share(
        (utf8_size(text) for _, text in parts), compacting.batch_tokens * content.BYTES_PER_TOKEN
    )
    request = texts.summary_request((speaker, texts.shortened(text, share)) for speaker, text in parts)
    words = min(compacting.batch_tokens // 8, compacting.cut.replaced_tokens // 4, _MOST_SUMMARY_WORDS)
    system = texts.summary_system_prompt(source.agent.compaction.instructions, max(words, _LEAST_SUMMARY_WORDS))
    text_files = _text_attachments(older, compacting.batch_tokens - content.text_tokens(utf8_size(request)))
    return Prompt(system, (), [Said(request, text_files)], attachments=text_files)


def _text_attachments(lines: Sequence[Line], tokens_left: int) -> tuple[Attachment, ...]:
    """Those that fit, each once."""
    found: dict[str, Attachment] = {}
    for attachment in (each for line in lines for each in prompts.attachments_in(line.message)):
        tokens = content.attachment_tokens([attachment])
        if content.is_text(attachment.media_type) and attachment.digest not in found and tokens <= tokens_left:
            found[attachment.digest] = attachment
            tokens_left -= tokens
    return tuple(found.values())


def _parts(message: prompts.Message) -> Iterator[tuple[str, str]]:
    if isinstance(message, Said):
        yield "user", texts.with_names(message.text, message.attachments)
        return
    if message.reply.text.strip():
        yield "assistant", message.reply.text
    for call, result in zip(message.reply.calls, message.results, strict=True):
        yield "assistant's call", texts.call_json(call.name, call.arguments_json)
        yield "its error" if result.code else "its result", texts.with_names(result.text, result.attachments)


def stand_in_summary(source: PromptSource, tasks: Sequence[Task]) -> str:
    """For entries that the provider refuses to summarize. It keeps the Summary before them."""
    earlier = prompts.summary_in_force(source.framing, tasks)
    kept = earlier.text.removesuffix(texts.NOT_SUMMARIZED).rstrip() if earlier else ""
    return f"{kept}\n{texts.NOT_SUMMARIZED}".lstrip()


def shrinks(summary: str, cut: Cut) -> bool:
    shown = Said(texts.summary(summary, covers_own_work=cut.kept_from > Position(cut.inputs_from)))
    return prompts.size_of(shown).tokens < cut.replaced_tokens

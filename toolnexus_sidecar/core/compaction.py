"""Plans a compaction: how much stays, what the next Summary stands for, and whether results must be shortened.

A plan needs the whole of what the model is shown, most of which is in the store. So the engine reads that, calls
`plan`, and gives the result to `rules/compaction.py` as an input. Sizes here are in estimated tokens.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from toolnexus_sidecar.core import content, texts
from toolnexus_sidecar.core.cuts import LEAST_TOKENS, MeasuredRequest
from toolnexus_sidecar.core.definitions import Compaction
from toolnexus_sidecar.core.framing import Compacting, Omission, Size
from toolnexus_sidecar.core.prompts import PromptSource
from toolnexus_sidecar.core.state import Task, TaskId
from toolnexus_sidecar.core.values import utf8_size

MOST_TRIES = 3
# No Summary, with its heading, is shorter than this.
_HEADING_TOKENS = 24
# The last try of a turn keeps no more than this, so that it fits any window.
_KEEP_ON_LAST_TRY = 250

# Shares of a window. A turn's request may fill the first, and a request for a Summary the second.
_TURN_SHARE = 0.8
_BATCH_SHARE = 0.7
# An input of this many windows by our estimate will not fit, however little stands beside it.
_SURELY_TOO_LONG = 1.25
# Results that are shortened before a request fill it up to the first share, and get the second in any case.
_SHARE_AFTER_SHORTENING = 1 / 2
_LEAST_SHARE_FOR_RESULTS = 1 / 8

# Shares of a request. After an overflow, all that is known of the window is that it is smaller than that request.
_DEFAULT_KEEP_SHARE = 1 / 4
_BATCH_SHARE_OF_OVERFLOW = 0.8
# A smaller part is not worth losing: the request is then too long because of one huge input.
_WORTHWHILE_SHARE = 1 / 16
# Results that take this much are shortened at once, since no Summary of the rest would make room for them.
_NEARLY_ALL = 7 / 8
# What stays may fill this much of the room for messages, so that the next compaction is not due at once. A host's own
# `keep_tokens` may fill the second share, unless a request has overflowed.
_MOST_KEPT_SHARE = 1 / 2
_MOST_KEPT_SHARE_IF_SET = 3 / 4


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
    request = MeasuredRequest(wanted.source, tasks)
    compacting = wanted.compacting
    if compacting.has_sizes:
        # A remainder that is small beside what stays anyway is not worth a further request.
        return Plan(_with_cut(compacting, request, max(LEAST_TOKENS, compacting.keep_tokens / 2)), request.size)
    if 0 < compacting.context_tokens * _SURELY_TOO_LONG < request.own_input_tokens + wanted.fixed_tokens:
        return Plan(compacting, request.size)
    return _plan_after_overflow(wanted, request) if compacting.overflow else _plan_at_threshold(wanted, request)


def _plan_at_threshold(wanted: WantedPlan, request: MeasuredRequest) -> Plan:
    window = wanted.compacting.context_tokens
    if request.size.tokens + wanted.extra_tokens <= threshold(wanted.source.agent.compaction, window):
        # The handle's own count was too high, and this plan corrects it.
        return Plan(wanted.compacting, request.size)
    compacting = _with_sizes(wanted, request)
    # The size of an image or a document is a guess, so only a provider can say that one is too large.
    results = content.text_tokens(sum(utf8_size(result.text) for result in request.newest_results))
    others = wanted.fixed_tokens + request.own_input_tokens
    room = max(window * _SHARE_AFTER_SHORTENING - others, window * _LEAST_SHARE_FOR_RESULTS)
    if window and results > room and results + others > window * _TURN_SHARE:
        return _with_shorter_results(wanted, request, compacting, room)
    worthwhile = (request.size.tokens + wanted.fixed_tokens) * _WORTHWHILE_SHARE
    least_tokens = max(_HEADING_TOKENS, LEAST_TOKENS * _scale(wanted, request), worthwhile)
    return Plan(_with_cut(compacting, request, least_tokens), request.size)


def _plan_after_overflow(wanted: WantedPlan, request: MeasuredRequest) -> Plan:
    worthwhile = request.size.tokens * _WORTHWHILE_SHARE
    least_tokens = max(_HEADING_TOKENS, worthwhile)
    compacting = _with_cut(_with_sizes(wanted, request), request, least_tokens)
    if compacting.cut is None:
        compacting = _with_cut(replace(compacting, keep_tokens=0), request, least_tokens)
    results = request.newest_results_tokens
    is_last_try = wanted.id.tries == MOST_TRIES
    are_nearly_all = results > (request.size.tokens + wanted.fixed_tokens) * _NEARLY_ALL
    if results > max(LEAST_TOKENS, worthwhile) and (are_nearly_all or is_last_try or compacting.cut is None):
        room = min(results / 2, max(compacting.keep_tokens, request.size.tokens * _DEFAULT_KEEP_SHARE))
        return _with_shorter_results(wanted, request, compacting, min(room, _KEEP_ON_LAST_TRY) if is_last_try else room)
    return Plan(compacting, request.size)


def _with_shorter_results(wanted: WantedPlan, request: MeasuredRequest, compacting: Compacting, room: float) -> Plan:
    """The older entries fitted before these results came, so they are summarized only where they are now over half."""
    omission = request.shorten_newest_results(int(room))
    least_tokens = max(LEAST_TOKENS, (request.size.tokens + wanted.fixed_tokens) // 2)
    return Plan(_with_cut(replace(compacting, has_shrunk=True), request, least_tokens), request.size, omission)


def _with_cut(compacting: Compacting, request: MeasuredRequest, least_tokens: float) -> Compacting:
    return replace(compacting, cut=request.cut(compacting.keep_tokens, compacting.batch_tokens, int(least_tokens)))


def _scale(wanted: WantedPlan, request: MeasuredRequest) -> float:
    """Our tokens for each of the provider's, which settings and windows go by. For a dense text it is below one."""
    return (request.size.tokens + wanted.fixed_tokens) / (request.size.tokens + wanted.extra_tokens)


def _with_sizes(wanted: WantedPlan, request: MeasuredRequest) -> Compacting:
    compacting = wanted.compacting
    settings = wanted.source.agent.compaction
    scale = _scale(wanted, request)
    request_tokens = request.size.tokens + wanted.fixed_tokens
    at_tokens = threshold(settings, compacting.context_tokens)
    limit = min(request_tokens, at_tokens * scale) if at_tokens else request_tokens
    # A long system prompt or many tools may leave little of that for messages.
    room = max(0, limit - wanted.fixed_tokens)
    if settings.keep_tokens is None:
        keep = min(limit * _DEFAULT_KEEP_SHARE, room * _MOST_KEPT_SHARE)
    else:
        keep = min(
            settings.keep_tokens * scale, room * (_MOST_KEPT_SHARE if compacting.overflow else _MOST_KEPT_SHARE_IF_SET)
        )
    if wanted.id.tries == MOST_TRIES:
        keep = min(keep, _KEEP_ON_LAST_TRY)
    batch = request_tokens * _BATCH_SHARE_OF_OVERFLOW if compacting.overflow else request_tokens
    if compacting.writer_context_tokens:
        asking_tokens = content.text_tokens(utf8_size(texts.summary_system_prompt(settings.instructions, 0)))
        batch = min(batch, compacting.writer_context_tokens * _BATCH_SHARE * scale - asking_tokens)
    return replace(compacting, keep_tokens=int(keep), batch_tokens=max(LEAST_TOKENS, int(batch)))

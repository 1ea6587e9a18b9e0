"""Where the messages of a task's next request can be cut, so that the older ones are summarized."""

from collections.abc import Iterable, Sequence

from toolnexus_sidecar.core import content, omissions, prompts
from toolnexus_sidecar.core.framing import NO_SIZE, Cut, Omission, Omit, Position
from toolnexus_sidecar.core.messages import Exchange, PlacedMessage, result_size, size_of
from toolnexus_sidecar.core.prompts import PromptSource
from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.values import Outcome

# Less than this is not worth a request for a Summary, unless there is no other way to go on.
LEAST_TOKENS = 100


class MeasuredRequest:
    """The messages with their sizes, in estimated tokens. "Own" is what belongs to the task, or to those it retries."""

    def __init__(self, source: PromptSource, tasks: Sequence[Task]) -> None:
        self._framing = source.framing
        self._end = tasks[-1].end
        self._first_own_task = prompts.first_own_task(tasks)
        self._measure(prompts.shown_messages(source, tasks))

    def _measure(self, shown: list[PlacedMessage]) -> None:
        self._shown = shown
        sizes = [size_of(each.message) for each in shown]
        self._tokens = [size.tokens for size in sizes]
        self.size = sum(sizes, NO_SIZE)

    def _is_own_input(self, index: int) -> bool:
        return self._shown[index].is_input and self._shown[index].task >= self._first_own_task

    @property
    def own_input_tokens(self) -> int:
        return sum(tokens for index, tokens in enumerate(self._tokens) if self._is_own_input(index))

    def _newest_own_reply(self) -> int | None:
        for index in reversed(range(len(self._shown))):
            if isinstance(self._shown[index].message, Exchange):
                return index if self._shown[index].task >= self._first_own_task else None
        return None

    @property
    def newest_results(self) -> list[Outcome]:
        """Those of the task's newest reply, which the model has yet to read."""
        index = self._newest_own_reply()
        message = None if index is None else self._shown[index].message
        return message.results if isinstance(message, Exchange) else []

    @property
    def newest_results_tokens(self) -> int:
        return sum(result_size(result).tokens for result in self.newest_results)

    def shorten_newest_results(self, tokens: int) -> Omission:
        """Cuts the longest of them, until together they take about `tokens`."""
        index = self._newest_own_reply()
        assert index is not None
        share = content.fair_share((result_size(result).tokens for result in self.newest_results), tokens)
        position = Position(*self._shown[index].position)
        omission = Omission(Omit.LONG_RESULTS, position, most_bytes=share * content.BYTES_PER_TOKEN)
        self._measure(omissions.with_omission(self._shown, omission))
        return omission

    def _must_stay_from(self) -> int:
        """The index of the oldest message that the model must see as it is: what it has to answer now."""
        index = self._newest_own_reply()
        if index is None:
            return sum(each.task < self._first_own_task for each in self._shown)
        # Results can be shortened, and a reply cannot. So one that is over half of the request is summarized.
        reply_tokens = self._tokens[index] - self.newest_results_tokens
        return index + 1 if reply_tokens > self.size.tokens / 2 else index

    def cut(self, keep_tokens: int, batch_tokens: int, least_tokens: int) -> Cut | None:
        """None where fewer than `least_tokens` are old enough to be summarized."""
        shown = self._shown
        # The messages before this index are the last Summary and the inputs that were kept beside it.
        first = sum(each.position < self._framing.kept_from for each in shown)
        end = len(shown)
        while end > first and self._tokens[end - 1] <= keep_tokens:
            end -= 1
            keep_tokens -= self._tokens[end]
        end = max(first, min(end, self._must_stay_from()))
        after_summary = 1 if self._framing.summary_at else 0
        if self._replaced_tokens(range(after_summary, end)) < least_tokens:
            return None
        end = self._end_of_batch(first, end, batch_tokens)
        kept_from = Position(*shown[end].position) if end < len(shown) else self._end
        return Cut(kept_from, self._first_own_task, self._replaced_tokens(range(end)))

    def _end_of_batch(self, first: int, end: int, batch_tokens: int) -> int:
        """Takes messages for as long as they fit.

        A batch must make headway: it fills half of the room that it has, and a quarter of its size in any case. Until
        then it takes even messages that do not fit, which the request for the Summary shortens.
        """
        room = batch_tokens - sum(self._tokens[:first])
        enough = max(LEAST_TOKENS, room // 2, batch_tokens // 4)
        replaced = 0
        for index in range(first, end):
            room -= self._tokens[index]
            if room < 0 and replaced >= enough:
                return index
            replaced += self._replaced_tokens([index])
        return end

    def _replaced_tokens(self, indexes: Iterable[int]) -> int:
        """The task's own inputs stay word for word, wherever the cut is."""
        return sum(self._tokens[index] for index in indexes if not self._is_own_input(index))

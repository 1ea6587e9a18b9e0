"""Where a moment lies among a chart's columns. Long waits are folded, so that they leave room for the work."""

import bisect
import itertools
import math
from collections.abc import Iterable

from toolnexus_sidecar.cli.timelines.steps import Stretch, uncovered

# Waits stay to scale while together they are no longer than the work, or than this.
_SHORT_WAITS_MS = 2000
_FOLD_COLUMNS = 4


class Scale:
    def __init__(self, whole: Stretch, work: Iterable[Stretch], columns: int) -> None:
        self.columns = columns
        self.folds = _longest_waits(whole, work)
        unfolded_ms = whole.length - sum(fold.length for fold in self.folds)
        # Many folds share a third of the chart, and with no other time to show they share all of it.
        fold_columns = min(_FOLD_COLUMNS * len(self.folds), columns // 3) if unfolded_ms else columns
        # The scale is linear between each of these times and the next. Every second such stretch is a fold.
        self._times = [whole.start, *itertools.chain(*self.folds), whole.end]
        widths = (
            fold_columns / len(self.folds)
            if index % 2
            else (end - start) * (columns - fold_columns) / (unfolded_ms or 1)
            for index, (start, end) in enumerate(itertools.pairwise(self._times))
        )
        self._places = [0.0, *itertools.accumulate(widths)]
        # The middle column of each fold.
        self.breaks = {self._column(self._place((fold.start + fold.end) / 2)) for fold in self.folds}

    def columns_of(self, stretch: Stretch) -> range:
        """At least one column, however short the stretch."""
        first = self._column(self._place(stretch.start) + 0.5)
        return range(first, max(self._column(self._place(stretch.end) - 0.5), first) + 1)

    def _column(self, place: float) -> int:
        return min(max(math.floor(place), 0), self.columns - 1)

    def _place(self, time: float) -> float:
        index = bisect.bisect_right(self._times, time, 1, len(self._times) - 1)
        start, end = self._times[index - 1 : index + 1]
        left, right = self._places[index - 1 : index + 1]
        return left + (right - left) * (time - start) / (end - start) if end > start else left


def _longest_waits(whole: Stretch, work: Iterable[Stretch]) -> list[Stretch]:
    """The stretches with no work that must be folded for the rest of them to be short, in order of time."""
    waits = sorted(uncovered(whole, work), key=lambda wait: wait.length)
    waited_ms = sum(wait.length for wait in waits)
    most_ms = max(whole.length - waited_ms, _SHORT_WAITS_MS)
    folds = []
    while waited_ms > most_ms:
        folds.append(waits.pop())
        waited_ms -= folds[-1].length
    return sorted(folds)

"""This build's daemon beside another checkout's, under the same harness."""

import statistics
from collections import defaultdict
from dataclasses import replace

from benchmarks.figures import COMPARED, FIGURES
from benchmarks.results import number
from benchmarks.rig import OTHER, Rig, Samples


def compare(name: str, rig: Rig, other_rig: Rig) -> None:
    """Measures one figure of both builds, and prints their medians."""
    samples = _interleaved(name, rig, other_rig)
    print(f"  {'':44}{'this':>10}{'other':>10}{'ratio':>8}")
    for series, values in samples.items():
        if not series.startswith(OTHER):
            this = statistics.median(values)
            other = statistics.median(samples[OTHER + series])
            ratio = f"{this / other:.2f}" if other > 0 else ""
            print(f"  {series:44}{number(this):>10}{number(other):>10}{ratio:>8}")


def _interleaved(name: str, rig: Rig, other: Rig) -> Samples:
    measure = FIGURES[name]
    if name in COMPARED:
        return measure(replace(rig, against=other))
    samples: Samples = defaultdict(list)
    # In this order, a steady drift of the machine falls on both builds alike.
    for prefix, build in (("", rig), (OTHER, other), (OTHER, other), ("", rig)):
        for series, values in measure(build).items():
            samples[prefix + series] += values
    return samples

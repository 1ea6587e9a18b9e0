"""What the tables and the chart share."""

from collections.abc import Iterable, Sequence

from benchmarks.results import Figure
from benchmarks.setups import Setup


def measured_setups(figure: Figure, setups: dict[str, Setup]) -> dict[str, Setup]:
    return {name: setup for name, setup in setups.items() if f"{name}.total_cpu_ms" in figure.samples}


def cpu_ratios(figure: Figure, upper: str, lower: str) -> list[float]:
    """Of two subjects, each with all its processes: the sidecar with its host, and Temporal with its worker."""
    return figure.ratios(f"{upper}.total_cpu_ms", f"{lower}.total_cpu_ms")


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Empty where there are no rows."""
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if len(lines) > 1 else ""


def verdict(met: bool) -> str:
    return "Yes" if met else "**No**"

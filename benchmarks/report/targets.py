"""Each target, and how the medians stand against it."""

import operator
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.figures.history import SHAPES
from benchmarks.report.layout import cpu_ratios, table, verdict
from benchmarks.results import Figure, number
from benchmarks.stores import STORES

_HOLDS = {"at least": operator.ge, "over": operator.gt, "at most": operator.le}


@dataclass(frozen=True)
class Target:
    figure: str
    # With {fields} of the sizes that the figure was measured at.
    title: str
    value: Callable[[Figure], float]
    unit: str
    relation: str
    bound: float
    goal: float | None = None


def _ratio(upper: str, lower: str) -> Callable[[Figure], float]:
    return lambda figure: figure.median(upper) / figure.median(lower)


def _cpu_against(peer: str, sidecar: str = "sidecar") -> Callable[[Figure], float]:
    return lambda figure: statistics.median(cpu_ratios(figure, peer, sidecar))


def _rate_against_langgraph(figure: Figure) -> float:
    return statistics.median(figure.ratios("sidecar.runs_per_s", "langgraph.runs_per_s"))


def _median(series: str, less: str = "") -> Callable[[Figure], float]:
    return lambda figure: figure.median(series) - (figure.median(less) if less else 0)


def _rise(series: str) -> Callable[[Figure], float]:
    """From the first reading to the highest of the later ones."""
    return lambda figure: max(figure.samples[series][1:]) - figure.samples[series][0]


def _against_stateless(figure: Figure) -> float:
    return min(_cpu_against(peer)(figure) for peer in ("agents-sdk", "pydantic-ai"))


def _worst_of_history(compare: Callable[[float, float], float], store: str, meter: str) -> Callable[[Figure], float]:
    """The largest session of each shape, against each of the smaller ones."""
    return lambda figure: max(
        compare(figure.median(f"{store}.{shape}.large.{meter}"), figure.median(f"{store}.{shape}.{size}.{meter}"))
        for shape in SHAPES
        for size in ("few", "small")
    )


def _history_targets(store: str) -> tuple[Target, Target]:
    cpu_title = f"CPU of the first run after a restart with {{settled_tasks:,}} settled tasks on {STORES[store]}"
    cpu = _worst_of_history(operator.truediv, store, "cpu_ms")
    memory = _worst_of_history(operator.sub, store, "peak_mb")
    return (
        Target("history", f"{cpu_title}, against a tenth of them or ten", cpu, "times", "at most", 1.5),
        Target("history", "Peak memory of that run, over the same", memory, "MB", "at most", 15),
    )


# fmt: off
_TARGETS = (
    Target("realistic", "CPU per realistic turn, streamed, against durable LangGraph streaming",
           _cpu_against("langgraph-stream", "sidecar-stream"), "times less", "at least", 7, 12),
    Target("realistic", "The same, unary, at the sidecar's defaults",
           _cpu_against("langgraph"), "times less", "at least", 1.5, 5),
    Target("cpu", "CPU per small run, one at a time, against durable LangGraph",
           _cpu_against("langgraph"), "times less", "at least", 4, 5),
    Target("cpu", "The same, against the better of the Agents SDK and Pydantic AI",
           _against_stateless, "times less", "over", 1, 2),
    Target("throughput", "CPU per small run, {at_once} at once, against durable LangGraph",
           _cpu_against("langgraph"), "times less", "at least", 7, 10),
    Target("throughput", "Runs a second, {at_once} at once with a {model_ms} ms model, against durable LangGraph",
           _rate_against_langgraph, "times", "at least", 5, 10),
    Target("delay", "Delay added to a text delta at p99, with {streams} streams",
           _median("added.p99_ms"), "ms", "at most", 5, 2),
    Target("delay", "The same, with {conversation_turns} streams of 500 chunks a second",
           _median("fast.added.p99_ms"), "ms", "at most", 5, 2),
    Target("depth", "CPU per turn at {depth} turns, against a tenth of them",
           _median("ratio"), "times", "at most", 1.15, 1.05),
    Target("postgres", "CPU of the daemon and PostgreSQL per run, {at_once} at once, against the released build",
           _median("ratio"), "times", "at most", 0.4, 0.25),
    *(Target("accounts", f"CPU of {{at_once}} runs at once on one account on {title}, against none",
             _median(f"{store}.ratio"), "times", "at most", 1.2) for store, title in STORES.items()),
    Target("memory", "Memory with {in_flight:,} runs in flight",
           _median("peak_mb"), "MB", "at most", 150, 100),
    Target("sessions", "Memory after {sessions:,} runs, over an empty daemon",
           _median("after_runs_mb", less="empty_mb"), "MB", "at most", 50),
    Target("sessions", "Memory with {sessions:,} idle or suspended sessions, over an empty daemon",
           _median("restarted_mb", less="empty_mb"), "MB", "at most", 50),
    Target("sessions", "Start to healthy with those sessions, against an empty start",
           _ratio("start.full_ms", "start.empty_ms"), "times", "at most", 1.5),
    Target("watchers", "A run with {watchers} watchers and a {model_ms} ms model, against none",
           _median("slow.ratio"), "times", "at most", 1.5),
    Target("watchers", "A run with {watchers} watchers and an instant model, against none",
           _median("instant.ratio"), "times", "at most", 1.5),
    *_history_targets("sqlite"),
    *_history_targets("postgres"),
    Target("conversation", "CPU of a message after {messages:,} others, against an early one of its request size",
           _median("late.ratio"), "times", "at most", 1.2),
    Target("conversation", "CPU of that conversation's first message after a restart, against the next few",
           _median("warmed.ratio"), "times", "at most", 2),
    Target("attachments", "Memory while storing {attachments:,} MB of attachments, over that after a tenth of them",
           _rise("storing_mb"), "MB", "at most", 15),
    Target("attachments", "Memory after a restart on that store, over an empty daemon",
           _median("restarted_mb", less="empty_mb"), "MB", "at most", 15),
    Target("attachments", "Memory while reading them all back, over that after a tenth of them",
           _rise("reading_mb"), "MB", "at most", 15),
)
# fmt: on


def _row(target: Target, figure: Figure) -> list[str]:
    title, holds = target.title.format(**vars(figure.sizes)), _HOLDS[target.relation]
    bound = f"{target.relation.capitalize()} {target.bound:g}"
    try:
        value = target.value(figure)
    except KeyError:
        return [title, "Not measured", bound, "", ""]
    goal = f"{target.goal:g}: {'met' if holds(value, target.goal) else 'not met'}" if target.goal else ""
    return [title, f"{number(value)} {target.unit}", bound, verdict(holds(value, target.bound)), goal]


def targets(figures: dict[str, Figure]) -> str:
    rows = [_row(target, figures[target.figure]) for target in _TARGETS if target.figure in figures]
    return table(["Figure", "Measured", "Must reach", "Met", "Then go for"], rows)

"""A task's timeline for people: a row and a bar for each step, and then the totals."""

from collections.abc import Iterable, Iterator, Sequence

from google.protobuf.timestamp_pb2 import Timestamp
from rich.console import Console
from rich.text import Text

from toolnexus_sidecar.cli import phrases
from toolnexus_sidecar.cli.lines import Lines
from toolnexus_sidecar.cli.terminal import fitted, shown, spaced
from toolnexus_sidecar.cli.timelines.scale import Scale
from toolnexus_sidecar.cli.timelines.steps import MOST_TEXT, Kind, Row, Step, merged, rows_of
from toolnexus_sidecar.v1 import handle_pb2

_PIPE_WIDTH = 120
_LEAST_WIDTH = 60
# A narrower chart leaves out the time at which each step began.
_WIDTH_FOR_CLOCK = 100
_GAP = "  "
# The column of kinds fits the longest of them and a space.
_KIND_WIDTH = 8
# Deeper delegations are indented no further, so that their names still fit.
_DEEPEST = 4
_STYLES = {
    Kind.TASK: "bold",
    Kind.MODEL: "blue",
    Kind.SUMMARY: "magenta",
    Kind.GUARD: "magenta",
    Kind.TOOL: "cyan",
    Kind.CALL: "cyan",
    Kind.ANSWER: "yellow",
    Kind.HOST: "red",
    Kind.BACKOFF: "yellow",
    Kind.STEERED: "green",
}


def print_chart(console: Console, task: Step) -> None:
    rows = list(rows_of(task))
    width = max(console.width, _LEAST_WIDTH) if console.is_terminal else _PIPE_WIDTH
    figures = _figures(rows, with_clock=width >= _WIDTH_FOR_CLOCK)
    room = width - figures[0].cell_len - 2 * len(_GAP)
    labels = [Text("STEP", "bold"), *map(_label, rows)]
    label_width = min(max(label.cell_len for label in labels), room * 11 // 20)
    scale = Scale(task.stretch, (row.step.stretch for row in rows if row.step.kind.is_work), room - label_width)
    bars = [_axis(task, scale), *(_bar(row.step, scale) for row in rows)]
    lines = Lines(console)
    began = _moment(task.start)
    heading = shown(f"{task.name} task {task.task}", "bold")
    lines.entry(Text(), spaced(heading, phrases.aside(f"{phrases.day(began)} {phrases.clock(began)}")))
    if task.text:
        lines.entry(Text("prompt  ", "green"), shown(task.text))
    console.print()
    for row, label, numbers, bar in zip([None, *rows], labels, figures, bars, strict=True):
        console.print(Text(_GAP).join((fitted(label, label_width), numbers, bar)))
        if row and (note := _note(row)):
            lines.entry(Text.assemble(_indent(row), " " * _KIND_WIDTH), note)
    console.print()
    for title, text in _totals(task, rows, scale):
        lines.entry(fitted(Text(title, "bold"), _KIND_WIDTH), text)


def _moment(time: int) -> Timestamp:
    return Timestamp(seconds=time // 1000)


def _style(step: Step) -> str:
    return "red" if step.failure else _STYLES.get(step.kind, "dim")


def _indent(row: Row) -> Text:
    """A task's own steps stand under it, and those of the work that it delegated one level further in."""
    levels = row.depth - 1 if row.step.kind is Kind.TASK else row.depth
    return Text("│ " * min(max(levels, 0), _DEEPEST), "dim")


def _label(row: Row) -> Text:
    step = row.step
    if step.kind is Kind.TASK:
        what = shown(step.name.rpartition("/")[2], "bold")
    elif step.kind is Kind.ANSWER:
        what = shown(step.name or step.text)
    else:
        what = spaced(phrases.model(step.name) if step.kind is Kind.MODEL else step.name, shown(step.text, "dim"))
    return Text.assemble(_indent(row), fitted(Text(step.kind, _style(step)), _KIND_WIDTH), what)


def _note(row: Row) -> Text:
    """What is too long for a row, and too important to cut."""
    step = row.step
    if step.failure:
        return shown(phrases.failure(step.failure), "red", 2 * MOST_TEXT)
    if step.answer:
        verdict = spaced(phrases.verdict(step.answer, of_outcome=step.is_outcome), phrases.answerer(step.answer))
        return spaced(verdict, shown(step.answer.message, "", MOST_TEXT), gap=": ")
    if step.kind is Kind.ANSWER:
        return shown(f"Request {step.request_id}: {step.text}")
    # The traced task's own ending is among the totals.
    if row.depth and step.result and step.result.text:
        return phrases.status_and_cause(step.result, MOST_TEXT)
    return Text()


def _took(step: Step) -> str:
    return "" if step.kind is Kind.STEERED else phrases.milliseconds(step.stretch.length) + "+" * step.is_open


def _figures(rows: Sequence[Row], *, with_clock: bool) -> list[Text]:
    """The titles and then each row's numbers, all of one width. A column that would be empty is left out."""
    usages = [row.step.usage or handle_pb2.Usage() for row in rows]
    cells = {
        "BEGAN": [phrases.clock(_moment(row.step.start)) for row in rows if with_clock],
        "TOOK": [_took(row.step) for row in rows],
        "TOKENS": [phrases.short(usage.total_tokens) if usage.total_tokens else "" for usage in usages],
        "COST": [phrases.cost(usage) for usage in usages],
    }
    columns = [[title, *column] for title, column in cells.items() if any(column)]
    widths = [max(map(len, column)) for column in columns]
    titles, *numbers = (_GAP.join(map(str.rjust, line, widths)) for line in zip(*columns, strict=True))
    return [Text(titles, "bold"), *map(Text, numbers)]


def _axis(task: Step, scale: Scale) -> Text:
    return Text("0" + phrases.milliseconds(task.stretch.length).rjust(scale.columns - 1), "dim")


def _bar(step: Step, scale: Scale) -> Text:
    stroke = "─" if step.kind is Kind.TASK else "━" if step.kind.is_work else "╌"
    columns = scale.columns_of(step.stretch)
    is_folded = any(step.start < fold.end and fold.start < step.end for fold in scale.folds)
    marks = "".join("/" if is_folded and column in scale.breaks else stroke for column in columns)
    return Text.assemble(" " * columns.start, (marks, _style(step)))


def _totals(task: Step, rows: Sequence[Row], scale: Scale) -> Iterator[tuple[str, Text]]:
    if work := _times(rows, (kind for kind in Kind if kind.is_work or kind is Kind.CALL)):
        yield "work", Text(work)
    if waits := _times(rows, (Kind.ANSWER, Kind.HOST, Kind.BACKOFF, Kind.QUEUE, Kind.GAP)):
        yield "waits", spaced(waits, phrases.aside("/ is not to scale" if scale.folds else ""))
    usage = task.usage or handle_pb2.Usage()
    yield (
        "total",
        Text(f"{_took(task)}, {phrases.count(usage.model_requests, 'model request')}, {phrases.spending(usage)}"),
    )
    if task.result:
        yield "ended", phrases.status_and_cause(task.result, MOST_TEXT)


def _times(rows: Sequence[Row], kinds: Iterable[Kind]) -> str:
    """Steps that overlap count once, so that no kind takes longer than the task."""
    times = []
    for kind in kinds:
        if stretches := merged(row.step.stretch for row in rows if row.step.kind is kind):
            times.append(f"{kind} {phrases.milliseconds(sum(stretch.length for stretch in stretches))}")
    return ", ".join(times)

"""The tables that set the sidecar beside its peers."""

import statistics

from benchmarks import setups
from benchmarks.report.layout import cpu_ratios, measured_setups, table
from benchmarks.results import Figure, spread
from benchmarks.setups import TLS_SUFFIX

Figures = dict[str, Figure]

_PARTS = ("Daemon or server", "Host or worker")
_AGAINST = "Against the first row"


def _cell(figure: Figure, series: str) -> str:
    return figure.spread(series) if series in figure.samples else ""


def _against(figure: Figure, name: str, baseline: str) -> str:
    if name == baseline or not {f"{name}.total_cpu_ms", f"{baseline}.total_cpu_ms"} <= figure.samples.keys():
        return ""
    return spread(cpu_ratios(figure, name, baseline))


def _cpu_cells(figure: Figure, name: str, baseline: str) -> list[str]:
    meters = [_cell(figure, f"{name}.{meter}") for meter in ("total_cpu_ms", "cpu_ms", "host_cpu_ms")]
    return [*meters, _against(figure, name, baseline)]


def realistic(figures: Figures, *, stream: bool, tls: bool) -> str:
    if not (figure := figures.get("realistic")):
        return ""
    baseline = ("sidecar-stream" if stream else "sidecar") + (TLS_SUFFIX if tls else "")
    rows = [
        [setup.title, *_cpu_cells(figure, name, baseline), figure.spread(f"{name}.wall_ms")]
        for name, setup in measured_setups(figure, setups.REALISTIC).items()
        if (setup.stream, setup.tls) == (stream, tls)
    ]
    return table(["", "CPU per turn, ms", *_PARTS, _AGAINST, "Time per turn, ms"], rows)


def _small_rows(figure: Figure, last_column: str) -> list[list[str]]:
    return [
        [setup.title, *_cpu_cells(figure, name, "sidecar"), figure.spread(f"{name}.{last_column}")]
        for name, setup in measured_setups(figure, setups.SMALL).items()
    ]


def cpu(figures: Figures) -> str:
    rows = _small_rows(figures["cpu"], "wall_ms") if "cpu" in figures else []
    if on_postgres := figures.get("cpu-postgres"):
        suffix = " on PostgreSQL, without the database's CPU"
        rows += [[title + suffix, *cells] for title, *cells in _small_rows(on_postgres, "wall_ms")]
    text = table(["", "CPU per run, ms", *_PARTS, _AGAINST, "Time per run, ms"], rows)
    if (figure := figures.get("cpu")) and {"sidecar", "toolnexus"} <= measured_setups(figure, setups.SMALL).keys():
        ratio = statistics.median(cpu_ratios(figure, "sidecar", "toolnexus"))
        if ratio > 1:
            text += (
                f"\n\nOne run at a time, in-process `toolnexus` is cheaper: the sidecar and its host take {ratio:.1f}"
                " times its CPU.\nIt has no hop to make and no journal to write."
            )
    return text


def throughput(figures: Figures) -> str:
    rows = _small_rows(figures["throughput"], "runs_per_s") if "throughput" in figures else []
    return table(["", "CPU per run, ms", *_PARTS, _AGAINST, "Runs a second"], rows)

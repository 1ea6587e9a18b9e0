"""The comparisons as bars, in SVG."""

from collections.abc import Iterator

from benchmarks import setups
from benchmarks.report.layout import measured_setups
from benchmarks.results import Figure, number
from benchmarks.setups import Setup


def _realistic(*, stream: bool) -> dict[str, Setup]:
    """The other styles and TLS are left to the tables."""
    return {
        name: setup
        for name, setup in setups.REALISTIC.items()
        if (setup.stream, setup.style, setup.tls) == (stream, "openai", False)
    }


_PANELS = (
    ("realistic", _realistic(stream=True), "CPU per realistic turn, streamed to the caller"),
    ("realistic", _realistic(stream=False), "CPU per realistic turn, unary"),
    ("cpu", setups.SMALL, "CPU per small run, one at a time"),
    ("throughput", setups.SMALL, "CPU per small run, {at_once} at once"),
)
_WIDTH, _LEFT, _LONGEST, _ROW = 760, 290, 400, 24
_SIDECAR, _HOST = "#1f6feb", "#a5c8ff"
_PEER, _WORKER = "#8c959f", "#d0d7de"
_INK = "#1f2328"


def chart(figures: dict[str, Figure]) -> str:
    """Empty where no comparison was measured."""
    shapes, y = [], 0
    for name, candidates, title in _PANELS:
        if (figure := figures.get(name)) and (subjects := measured_setups(figure, candidates)):
            heading = f"{title.format(**vars(figure.sizes))}, in ms (less is better)"
            shapes.append(f'<text x="16" y="{y + 28}" font-weight="bold">{heading}</text>')
            shapes += _bars(figure, subjects, y + 42)
            y += 46 + _ROW * len(subjects)
    if not shapes:
        return ""
    note = "Bars are medians, with the Go host or worker pale. Lines go from the least sample to the greatest."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 34}" viewBox="0 0 {_WIDTH} {y + 34}"'
        f' font-family="sans-serif" font-size="13" fill="{_INK}">',
        f'<rect width="{_WIDTH}" height="{y + 34}" fill="white"/>',
        *shapes,
        f'<text x="16" y="{y + 20}" font-size="11">{note}</text>',
        "</svg>\n",
    ]
    return "\n".join(lines)


def _bars(figure: Figure, subjects: dict[str, Setup], top: int) -> Iterator[str]:
    scale = _LONGEST / max(max(figure.samples[f"{name}.total_cpu_ms"]) for name in subjects)

    def x(value: float) -> float:
        return round(_LEFT + value * scale, 1)

    def bar(y: int, start: float, length: float, colour: str) -> str:
        return f'<rect x="{x(start)}" y="{y}" width="{length * scale:.1f}" height="18" fill="{colour}"/>'

    for row, (name, setup) in enumerate(subjects.items()):
        y, samples = top + row * _ROW, figure.samples[f"{name}.total_cpu_ms"]
        median = figure.median(f"{name}.total_cpu_ms")
        yield f'<text x="{_LEFT - 10}" y="{y + 14}" text-anchor="end">{setup.title}</text>'
        yield bar(y, 0, median, _SIDECAR if setup.is_sidecar else _PEER)
        if f"{name}.host_cpu_ms" in figure.samples:
            host = figure.median(f"{name}.host_cpu_ms")
            yield bar(y, median - host, host, _HOST if setup.is_sidecar else _WORKER)
        yield f'<path d="M{x(min(samples))} {y + 9}H{x(max(samples))}" stroke="{_INK}"/>'
        yield f'<text x="{x(max(samples)) + 8:.1f}" y="{y + 14}">{number(median)}</text>'

"""Writes the results into docs/benchmarks.md, between its markers, and draws its chart."""

import re
from pathlib import Path

from benchmarks.processes import Failed
from benchmarks.report import comparisons, tables
from benchmarks.report.chart import chart
from benchmarks.report.targets import targets
from benchmarks.results import Figure


def write(figures: dict[str, Figure], docs: Path) -> None:
    if not figures:
        raise Failed("there are no results to report: run `make bench`")
    page, picture = docs / "benchmarks.md", docs / "img/benchmarks.svg"
    drawing = chart(figures)
    sections = {
        "chart": "![CPU per turn and per run, as in the tables below](img/benchmarks.svg)" if drawing else "",
        "targets": targets(figures),
        "streamed": comparisons.realistic(figures, stream=True, tls=False),
        "streamed-tls": comparisons.realistic(figures, stream=True, tls=True),
        "unary": comparisons.realistic(figures, stream=False, tls=False),
        "unary-tls": comparisons.realistic(figures, stream=False, tls=True),
        "cpu": comparisons.cpu(figures),
        "throughput": comparisons.throughput(figures),
        "postgres": tables.postgres(figures),
        "depth": tables.depth(figures),
        "accounts": tables.accounts(figures),
        "load": tables.load(figures),
        "growth": tables.growth(figures),
        "history": tables.history(figures),
        "conversation": tables.conversation(figures),
        "attachments": tables.attachments(figures),
        "setting": tables.setting(figures),
    }
    text = page.read_text()
    for name, body in sections.items():
        opening, closing = f"<!-- {name} -->\n", f"<!-- /{name} -->"
        if not (found := re.search(f"{opening}(.*?){closing}", text, re.DOTALL)):
            raise Failed(f"{page} has lost the markers of its section {name}")
        text = f"{text[: found.start(1)]}{body or 'Not measured.'}\n{text[found.end(1) :]}"
    page.write_text(text)
    if drawing:
        picture.parent.mkdir(exist_ok=True)
        picture.write_text(drawing)

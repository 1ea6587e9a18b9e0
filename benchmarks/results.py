"""results.json: each figure's samples, with the sizes, versions and hardware that they were measured with."""

import json
import os
import platform
import re
import sqlite3
import statistics
import subprocess
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.metadata import distributions, version
from pathlib import Path

from benchmarks import temporal_server
from benchmarks.processes import ROOT, proc_field
from benchmarks.released import released_source
from benchmarks.rig import PEER_PYTHON, Samples
from benchmarks.setups import Setup
from benchmarks.sizes import Sizes

RESULTS = ROOT / "benchmarks/results.json"
_PEER_PACKAGES = (
    "langgraph",
    "langgraph-checkpoint-sqlite",
    "langchain",
    "langchain-openai",
    "openai-agents",
    "pydantic-ai-slim",
    "openai",
    "toolnexus",
)


@dataclass(frozen=True)
class Figure:
    samples: Samples
    sizes: Sizes
    date: str
    hardware: str
    versions: dict[str, str]

    def median(self, series: str) -> float:
        return statistics.median(self.samples[series])

    def spread(self, series: str) -> str:
        return spread(self.samples[series])

    def ratios(self, upper: str, lower: str) -> list[float]:
        """One for each round, since a round's samples were taken at nearly the same speed of the machine."""
        return [above / below for above, below in zip(self.samples[upper], self.samples[lower], strict=True)]


def spread(values: list[float]) -> str:
    """The median, with the least and the greatest sample."""
    middle = number(statistics.median(values))
    return f"{middle} ({number(min(values))} to {number(max(values))})" if len(values) > 1 else middle


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def measured(samples: Samples, sizes: Sizes, peers: list[Setup]) -> Figure:
    memory = int(proc_field("meminfo", "MemTotal").removesuffix("kB")) / 2**20
    processor = proc_field("cpuinfo", "model name") or platform.machine()
    hardware = f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory:.0f} GiB, Linux {platform.release()}"
    # The results file changes as figures are measured, and does not make the daemon another.
    changed = "-dirty" if _output("git", "status", "--porcelain", "toolnexus_sidecar") else ""
    versions = {
        "toolnexus-sidecar": f"{version('toolnexus-sidecar')} {_output('git', 'describe', '--always')}{changed}",
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        "grpcio": version("grpcio"),
        "Go": _output("go", "env", "GOVERSION").removeprefix("go"),
    }
    if "released.cpu_ms" in samples and (source := released_source()):
        versions["The released build"] = source.name[:7]
    if any(peer.is_temporal for peer in peers):
        versions |= _temporal_versions()
    if any(not peer.is_temporal for peer in peers):
        folders = [str(folder) for folder in PEER_PYTHON.parent.parent.glob("lib/*/site-packages")]
        installed = {package.name: package.version for package in distributions(path=folders)}
        versions |= {name: installed[name] for name in _PEER_PACKAGES}
    rounded = {series: [round(value, 4) for value in values] for series, values in samples.items()}
    return Figure(rounded, sizes, datetime.now(UTC).date().isoformat(), hardware, versions)


def _temporal_versions() -> dict[str, str]:
    server = re.search(r"Server ([\w.-]+)", _output(temporal_server.program(), "--version"))
    sdk = _output("go", "-C", "benchmarks/temporal", "list", "-m", "-f", "{{.Version}}", "go.temporal.io/sdk")
    return {"Temporal dev server": server[1] if server else "unknown", "Temporal Go SDK": sdk.removeprefix("v")}


def _output(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()


def load(path: Path) -> dict[str, Figure]:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {name: Figure(**fields | {"sizes": Sizes(**fields["sizes"])}) for name, fields in stored.items()}


def save(path: Path, name: str, figure: Figure) -> None:
    """Replaces one figure and keeps the rest."""
    figures = {key: asdict(value) for key, value in (load(path) | {name: figure}).items()}
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(figures, indent=1) + "\n")
    draft.replace(path)

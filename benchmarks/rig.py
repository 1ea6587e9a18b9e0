"""What the figures share: the mock endpoint, scratch folders, and the subjects to measure."""

import http.client
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.daemon import Daemon, Profilers
from benchmarks.processes import CACHE, ROOT, Worker, cpu_seconds
from benchmarks.sizes import Sizes

PROGRAMS = CACHE / "bench"
PEER_PYTHON = CACHE / "bench-peers/bin/python"
SIDECARS = ("sidecar", "sidecar-stream", "sidecar-unbatched")
PEERS = ("langgraph", "agents-sdk", "pydantic-ai", "toolnexus", "toolnexus-pool")
# What the names of another checkout's subjects and series start with.
OTHER = "other:"

# A figure's measurements: the samples of each series, by its name.
Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Subject:
    """`pid` is the process whose cost counts. For a peer that is the driver itself."""

    driver: Worker
    pid: int
    daemon: Daemon | None = None
    stream: bool = False

    def runs(self, **job: object) -> dict[str, float]:
        """Gives the runs made, the seconds that they took, and the milliseconds of CPU for each."""
        own, host = cpu_seconds(self.pid), cpu_seconds(self.driver.pid)
        done = self.driver.do("runs", stream=self.stream, **job)
        own, host = cpu_seconds(self.pid) - own, cpu_seconds(self.driver.pid) - host
        return done | {"cpu_ms": own * 1000 / done["runs"], "host_cpu_ms": host * 1000 / done["runs"]}

    def warm_up(self, count: int, concurrency: int = 1) -> None:
        self.runs(count=count, concurrency=concurrency)
        self.start_profilers()

    def start_profilers(self) -> None:
        if self.daemon:
            self.daemon.start_profilers()


@dataclass(frozen=True)
class Rig:
    sizes: Sizes
    subjects: tuple[str, ...]
    mock_address: str
    scratch: Path
    profilers: Profilers
    postgres: str | None
    # The checkout whose daemon is measured.
    checkout: Path = ROOT
    # The rig of another checkout. In `compared`, its daemons take turns with the subjects.
    against: "Rig | None" = None
    # The model's window, which the mock enforces and the daemon is told of. Zero where it has none.
    context_tokens: int = 0
    has_prices: bool = False
    # Set where the benchmark has started the PostgreSQL server itself.
    database_pid: int = 0

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def model_url(self, delay_ms: int = 0) -> str:
        window = f"/window/{self.context_tokens}" if self.context_tokens else ""
        return f"http://{self.mock_address}/delay/{delay_ms}{window}/v1"

    def peak_requests(self) -> int:
        """The most that the mock has had in flight since the last call."""
        with closing(http.client.HTTPConnection(self.mock_address)) as connection:
            connection.request("GET", "/peak")
            return int(connection.getresponse().read())

    @cached_property
    def empty_bytes(self) -> int:
        """The size of a store with no session."""
        with self.daemon(folder := self.folder()) as daemon:
            daemon.await_health()
        return stored_bytes(folder)

    def daemon(self, folder: Path, delay_ms: int = 0) -> closing[Daemon]:
        model: dict[str, object] = {"style": "openai", "base_url": self.model_url(delay_ms), "model": "mock"}
        if self.context_tokens:
            model["context_tokens"] = self.context_tokens
        if self.has_prices:
            model["prices"] = {"input": 2, "output": 10}
        return closing(Daemon(folder, model, self.postgres, self.profilers, self.checkout))

    @contextmanager
    def sidecar(self, delay_ms: int = 0, folder: Path | None = None, *, name: str = "sidecar") -> Iterator[Subject]:
        flags = ["-unbatched"] if name == "sidecar-unbatched" else []
        with self.daemon(folder or self.folder(), delay_ms) as daemon:
            daemon.await_health()
            with closing(Worker("the host", [PROGRAMS / "host", *flags, daemon.address])) as host:
                yield Subject(host, daemon.pid, daemon, name == "sidecar-stream")

    @contextmanager
    def killed_sidecar(self, folder: Path) -> Iterator[Subject]:
        """One that ends by `kill -9`."""
        with self.sidecar(folder=folder) as sidecar:
            assert sidecar.daemon
            sidecar.daemon.kill_at_close()
            yield sidecar

    @contextmanager
    def compared(self, delay_ms: int = 0) -> Iterator[dict[str, Subject]]:
        """Every subject at once, so that their samples can alternate and a drift of the machine falls on all."""
        with ExitStack() as running:
            subjects = {}
            for name in self.subjects:
                if name in SIDECARS:
                    subjects[name] = running.enter_context(self.sidecar(delay_ms, name=name))
                    if self.against:
                        subjects[OTHER + name] = running.enter_context(self.against.sidecar(delay_ms, name=name))
                else:
                    command = [PEER_PYTHON, "-m", "benchmarks.peers", name, self.model_url(delay_ms), self.folder()]
                    peer = running.enter_context(closing(Worker(name, [str(word) for word in command])))
                    subjects[name] = Subject(peer, peer.pid)
            yield subjects


def stored_bytes(folder: Path) -> int:
    """Of a daemon that has stopped."""
    return sum(file.stat().st_size for file in folder.glob("sidecar.db*"))

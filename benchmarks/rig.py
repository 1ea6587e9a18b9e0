"""What the figures share: the mock endpoint, scratch folders, and the subjects to measure."""

import http.client
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from benchmarks import realistic_workload, temporal_server
from benchmarks.daemon import Daemon, Profilers
from benchmarks.processes import CACHE, ROOT, Failed, Worker, cpu_seconds
from benchmarks.setups import SIDECAR, Setup
from benchmarks.sizes import Sizes

PROGRAMS = CACHE / "bench"
PEER_PYTHON = CACHE / "bench-peers/bin/python"
# What the names of another checkout's subjects and series start with.
OTHER = "other:"

# A figure's measurements: the samples of each series, by its name.
Samples = dict[str, list[float]]


@dataclass(frozen=True)
class Subject:
    """`pid` is the daemon or the server. A peer that has neither gives the driver's own."""

    driver: Worker
    pid: int
    daemon: Daemon | None = None
    stream: bool = False

    def runs(self, **job: object) -> dict[str, float]:
        return self.measure("runs", stream=self.stream, **job)

    def measure(self, kind: str, **job: object) -> dict[str, float]:
        """Gives the runs made, the seconds that they took, and the milliseconds of CPU for each."""
        own, host = cpu_seconds(self.pid), cpu_seconds(self.driver.pid)
        done = self.driver.do(kind, **job)
        own, host = cpu_seconds(self.pid) - own, cpu_seconds(self.driver.pid) - host
        return done | {"cpu_ms": own * 1000 / done["runs"], "host_cpu_ms": host * 1000 / done["runs"]}

    def note_cpu(self, samples: Samples, name: str, done: dict[str, float]) -> None:
        """Adds the CPU of all its processes to the samples, and where it has two, that of each as well."""
        total = done["cpu_ms"]
        if self.pid != self.driver.pid:
            samples[f"{name}.cpu_ms"].append(done["cpu_ms"])
            samples[f"{name}.host_cpu_ms"].append(done["host_cpu_ms"])
            total += done["host_cpu_ms"]
        samples[f"{name}.total_cpu_ms"].append(total)

    def warm_up(self, count: int, concurrency: int = 1) -> None:
        self.runs(count=count, concurrency=concurrency)
        self.start_profilers()

    def start_profilers(self) -> None:
        if self.daemon:
            self.daemon.start_profilers()


@dataclass(frozen=True)
class Mock:
    address: str
    tls_address: str
    # The certificate of the authority that signed the mock's, in PEM.
    authority: str


@dataclass(frozen=True)
class Rig:
    sizes: Sizes
    subjects: tuple[str, ...]
    mock: Mock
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
    # Set where the subjects run the realistic agent, which this file has.
    agent_file: Path | None = None

    def realistic(self) -> "Rig":
        realistic_workload.write_agent(file := self.folder() / "agent.json")
        return replace(self, agent_file=file, against=self.against and replace(self.against, agent_file=file))

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def model_url(self, delay_ms: int = 0, *, tls: bool = False) -> str:
        origin = f"https://{self.mock.tls_address}" if tls else f"http://{self.mock.address}"
        if self.agent_file:
            return f"{origin}/realistic/v1"
        window = f"/window/{self.context_tokens}" if self.context_tokens else ""
        return f"{origin}/delay/{delay_ms}{window}/v1"

    def _trust(self, setup: Setup) -> dict[str, str]:
        """The variables by which a process trusts the mock's certificate."""
        if not setup.tls:
            return {}
        (file := self.scratch / "authority.pem").write_text(self.mock.authority)
        return {"SSL_CERT_FILE": str(file)}

    def _agent_flags(self) -> list[str]:
        return ["-agent", str(self.agent_file)] if self.agent_file else []

    def peak_requests(self) -> int:
        """The most that the mock has had in flight since the last call."""
        with closing(http.client.HTTPConnection(self.mock.address)) as connection:
            connection.request("GET", "/peak")
            return int(connection.getresponse().read())

    @cached_property
    def empty_bytes(self) -> int:
        """The size of a store with no session."""
        with self.daemon(folder := self.folder()) as daemon:
            daemon.await_health()
        return stored_bytes(folder)

    def daemon(self, folder: Path, delay_ms: int = 0, setup: Setup = SIDECAR) -> closing[Daemon]:
        url = self.model_url(delay_ms, tls=setup.tls)
        model: dict[str, object] = {"style": setup.style, "base_url": url, "model": "mock"}
        if not setup.model_streams:
            model["stream"] = False
        if self.context_tokens:
            model["context_tokens"] = self.context_tokens
        if self.has_prices:
            model["prices"] = {"input": 2, "output": 10}
        return closing(Daemon(folder, model, self.postgres, self.profilers, self.checkout, self._trust(setup)))

    @contextmanager
    def sidecar(self, delay_ms: int = 0, folder: Path | None = None, setup: Setup = SIDECAR) -> Iterator[Subject]:
        with self.daemon(folder or self.folder(), delay_ms, setup) as daemon:
            daemon.await_health()
            command = [str(PROGRAMS / "host"), *self._agent_flags(), daemon.address]
            variables = {"TOOLNEXUS_CARRIER": "rpc"} if setup.plain_rpcs else {}
            with closing(Worker("the host", command, variables)) as host:
                yield Subject(host, daemon.pid, daemon, setup.stream)

    @contextmanager
    def killed_sidecar(self, folder: Path) -> Iterator[Subject]:
        """One that ends by `kill -9`."""
        with self.sidecar(folder=folder) as sidecar:
            assert sidecar.daemon
            sidecar.daemon.kill_at_close()
            yield sidecar

    @contextmanager
    def _library(self, delay_ms: int, setup: Setup) -> Iterator[Subject]:
        url, workload = self.model_url(delay_ms, tls=setup.tls), "realistic" if self.agent_file else "small"
        command = [str(PEER_PYTHON), "-m", "benchmarks.peers", setup.program, workload, url, str(self.folder())]
        with closing(Worker(setup.program, command, self._trust(setup))) as peer:
            yield Subject(peer, peer.pid, stream=setup.stream)

    @contextmanager
    def _temporal(self, delay_ms: int, setup: Setup) -> Iterator[Subject]:
        flags = self._agent_flags() + (["-local"] if setup.program == "temporal-local" else [])
        with temporal_server.dev_server(self.folder()) as server:
            command = [str(PROGRAMS / "temporal"), *flags, server.address, self.model_url(delay_ms, tls=setup.tls)]
            with closing(Worker("Temporal's worker", command, self._trust(setup))) as worker:
                yield Subject(worker, server.pid)

    @contextmanager
    def compared(self, setups: dict[str, Setup], delay_ms: int = 0) -> Iterator[dict[str, Subject]]:
        """Every subject at once, so that their samples can alternate and a drift of the machine falls on all."""
        chosen = {name: setup for name, setup in setups.items() if name in self.subjects}
        if not chosen:
            raise Failed(f"this figure has none of those subjects: give any of {', '.join(setups)}")
        with ExitStack() as running:
            subjects = {}
            for name, setup in chosen.items():
                if setup.is_sidecar:
                    subjects[name] = running.enter_context(self.sidecar(delay_ms, setup=setup))
                    if self.against:
                        subjects[OTHER + name] = running.enter_context(self.against.sidecar(delay_ms, setup=setup))
                elif setup.is_temporal:
                    subjects[name] = running.enter_context(self._temporal(delay_ms, setup))
                else:
                    subjects[name] = running.enter_context(self._library(delay_ms, setup))
            yield subjects


def stored_bytes(folder: Path) -> int:
    """Of a daemon that has stopped."""
    return sum(file.stat().st_size for file in folder.glob("sidecar.db*"))

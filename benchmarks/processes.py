"""Child processes, and what Linux says that they have used."""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".cache"
_READING_TRIES = 100


class Failed(Exception):
    """A measurement that must not count."""


def environment() -> dict[str, str]:
    """Without the keys, proxies and overrides that would change what is measured, or send anything off the machine."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "LANG", "PYTHONPATH") if name in os.environ}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def _family(pid: int) -> Iterator[int]:
    yield pid
    for thread in Path(f"/proc/{pid}/task").iterdir():
        # A thread may end while this reads.
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for child in (thread / "children").read_text().split():
                yield from _family(int(child))


def cpu_seconds(pid: int) -> float:
    """User and system time of every thread and descendant, living or not."""
    for _ in range(_READING_TRIES):
        family = set(_family(pid))
        # A descendant that is reaped during the reading may count twice or not at all, so it is taken again.
        with contextlib.suppress(OSError):
            total = sum(map(_own_and_reaped_seconds, family))
            if family <= set(_family(pid)):
                return total
    raise Failed(f"the CPU time of the process {pid} could not be read")


def _own_and_reaped_seconds(pid: int) -> float:
    reaped = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[13:15]
    # The id that clock_getcpuclockid(3) gives. Its clock counts nanoseconds, where /proc counts ticks of 10 ms.
    return time.clock_gettime(~pid << 3 | 2) + sum(map(int, reaped)) / os.sysconf("SC_CLK_TCK")


def proc_field(path: str, name: str) -> str:
    lines = (line.partition(":") for line in Path("/proc", path).read_text().splitlines())
    return next((value.strip() for key, _, value in lines if key.strip() == name), "")


def resident_mb(pid: int, *, peak: bool = False) -> float:
    """With its descendants."""
    sizes = (proc_field(f"{member}/status", "VmHWM" if peak else "VmRSS") for member in _family(pid))
    return sum(int(size.removesuffix("kB") or 0) for size in sizes) * 1024 / 1e6


class Worker:
    """A process that prints a line of JSON once it is ready, and another for each job. It ends with its input."""

    def __init__(self, name: str, command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> None:
        self._name = name
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env={**environment(), **(variables or {})},
        )
        self.pid = self._process.pid
        self.greeting = self._read()

    def do(self, kind: str, **job: object) -> dict[str, float]:
        print(json.dumps({"do": kind, **job}), file=self._process.stdin, flush=True)
        return self._read()

    def _read(self) -> dict[str, Any]:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise Failed(f"{self._name} exited with the code {self._process.wait()}")
        return dict(json.loads(line))

    def close(self) -> None:
        try:
            self._process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

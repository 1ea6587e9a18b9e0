"""Temporal's dev server on loopback, with a database file."""

import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import CACHE, Failed, environment, free_port

_INSTALLED = CACHE / "bench-temporal/bin/temporal"
_PATIENCE_SECONDS = 60
_DYNAMIC_CONFIG = (
    "frontend.enableServerVersionCheck=false",
    "system.enableEagerWorkflowStart=true",
    "system.enableActivityEagerExecution=true",
)
# Every commit is synced, as in the sidecar's store.
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")


@dataclass(frozen=True)
class DevServer:
    address: str
    pid: int


def program() -> str:
    if not (found := str(_INSTALLED) if _INSTALLED.exists() else shutil.which("temporal")):
        raise Failed("Temporal is not installed: run `make bench-peers`, or pass --only sidecar")
    return found


@contextmanager
def dev_server(folder: Path) -> Iterator[DevServer]:
    port, log_file = free_port(), folder / "temporal.log"
    command = [program(), "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(port)]
    command += ["--db-filename", str(folder / "temporal.db"), "--log-level", "error"]
    command += [f"--dynamic-config-value={value}" for value in _DYNAMIC_CONFIG]
    command += [f"--sqlite-pragma={pragma}" for pragma in _PRAGMAS]
    # In another home, it neither reads nor writes the user's own settings.
    variables = environment() | {"HOME": str(folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with log_file.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, env=variables) as server:
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            # It prints its address once it serves.
            while f":{port}\n" not in log_file.read_text():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise Failed(f"Temporal's dev server did not start. Its log ends:\n{log_file.read_text()[-3000:]}")
                time.sleep(0.05)
            yield DevServer(f"127.0.0.1:{port}", server.pid)
        finally:
            server.kill()

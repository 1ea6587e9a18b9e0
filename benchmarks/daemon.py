"""The sidecar under measurement: the real daemon, with its defaults."""

import contextlib
import json
import shlex
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks import realistic_workload
from benchmarks.processes import ROOT, Failed, environment, free_port
from benchmarks.workload import SOUL

_PATIENCE_SECONDS = 120
_SERVING = health_pb2.HealthCheckResponse.SERVING
_AGENTS = {
    "support": {"soul": SOUL, "tools": ["find_order", "find_parcel"]},
    "refunder": {"soul": SOUL, "tools": ["find_order", "refund"], "require_approval": ["refund"]},
    "realistic": {"soul": realistic_workload.SOUL, "tools": [tool["name"] for tool in realistic_workload.TOOLS]},
    "coordinator": {"team": ["worker"]},
    "worker": {"does": "says what it is told to"},
}


@dataclass(frozen=True)
class Profilers:
    cprofile: Path | None = None
    # A command, with {pid} for the daemon's.
    attach: str | None = None


class Daemon:
    def __init__(
        self,
        folder: Path,
        model: dict[str, object],
        store: str | None,
        profilers: Profilers,
        checkout: Path,
        variables: dict[str, str],
    ) -> None:
        """Runs the daemon of `checkout`, in that checkout's environment where it has one."""
        self._port = free_port()
        self.address = f"127.0.0.1:{self._port}"
        self._profilers, self._log = profilers, folder / "sidecar.log"
        self._attached: subprocess.Popen[bytes] | None = None
        self._ending = signal.SIGTERM
        config = folder / "sidecar.json"
        settings = {"listen": self.address, "models": {"default": model}, "agents": _AGENTS}
        config.write_text(json.dumps(settings | ({"store": store} if store else {})))
        module = ["benchmarks.profiled", str(profilers.cprofile)] if profilers.cprofile else ["toolnexus_sidecar"]
        python, variables = sys.executable, environment() | variables
        if checkout != ROOT:
            # Without it, the daemon's own subprocesses would import the build that is installed here.
            variables["PYTHONPATH"] = str(checkout)
            if (own := checkout / ".venv/bin/python").exists():
                python = str(own)
        command = [python, "-m", *module, "serve", "--config", str(config)]
        self._began = time.perf_counter()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, cwd=checkout, env=variables)
        self.pid = self._process.pid

    def await_health(self) -> float:
        """The seconds from its start to its first SERVING."""
        while not self._serving():
            if self._process.poll() is not None or time.perf_counter() - self._began > _PATIENCE_SECONDS:
                raise Failed("the sidecar did not become healthy")
            time.sleep(0.003)
        return time.perf_counter() - self._began

    def _serving(self) -> bool:
        # A new channel for each try, since an old one would add its back-off to the time.
        with contextlib.suppress(OSError, grpc.RpcError):
            socket.create_connection(("127.0.0.1", self._port)).close()
            with grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)]) as channel:
                stub: Any = health_pb2_grpc.HealthStub(channel)
                return bool(stub.Check(health_pb2.HealthCheckRequest(), timeout=10).status == _SERVING)
        return False

    def start_profilers(self) -> None:
        if self._profilers.cprofile:
            self._process.send_signal(signal.SIGUSR1)
        if command := self._profilers.attach:
            self._attached = subprocess.Popen(shlex.split(command.replace("{pid}", str(self.pid))))

    def kill_at_close(self) -> None:
        """It then gets no chance to store anything that would make the next start cheaper."""
        self._ending = signal.SIGKILL

    def close(self) -> None:
        if self._attached:
            _end(self._attached, signal.SIGINT)
        code = _end(self._process, self._ending)
        if code != (-signal.SIGKILL if self._ending == signal.SIGKILL else 0):
            raise Failed(f"the sidecar exited with the code {code}. Its log ends:\n{self._log.read_text()[-3000:]}")


def _end(process: subprocess.Popen[bytes], how: signal.Signals) -> int:
    process.send_signal(how)
    try:
        return process.wait(_PATIENCE_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()

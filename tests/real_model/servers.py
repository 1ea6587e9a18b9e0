"""llama-server, and a daemon in front of it."""

import contextlib
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import grpc
import httpx

from tests.support.contract import eventually
from tests.support.daemon import Daemon, free_port


@dataclass(frozen=True)
class Llama:
    url: str
    log: Path

    def model(self, style, **settings):
        """An entry for the daemon's `models`."""
        usual = {"base_url": f"{self.url}/v1", "model": "local", "max_output_tokens": 80, "params": {"temperature": 0}}
        return usual | {"style": style} | settings

    def count_tokens(self, text):
        response = httpx.post(f"{self.url}/tokenize", json={"content": text}, trust_env=False, timeout=60)
        return len(response.raise_for_status().json()["tokens"])

    def overflows(self):
        """How many requests it has refused as too long, by its own log."""
        lines = self.log.read_text().splitlines()
        return sum("send_error" in line and "exceeds the available context size" in line for line in lines)


@contextlib.contextmanager
def llama_server(program, weights, window):
    port, template = free_port(), Path(__file__).with_name("chat.jinja")
    command = [program, "-m", weights, "--alias", "SmolLM2-360M-Instruct", "--jinja", "--chat-template-file", template]
    command += ["--host", "127.0.0.1", "--port", str(port), "--offline", "-c", str(window), "-np", "1", "-t", "1"]

    def loaded():
        if server.poll() is not None:
            sys.exit(f"llama-server ended:\n{llama.log.read_text()[-3000:]}")
        time.sleep(0.2)
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{llama.url}/health", trust_env=False).is_success

    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        llama = Llama(f"http://127.0.0.1:{port}", Path(log.name))
        try:
            eventually(loaded, 180)
            yield llama
        finally:
            server.kill()


@contextlib.contextmanager
def daemon_with(models):
    with tempfile.TemporaryDirectory() as scratch:
        daemon = Daemon(Path(scratch), {"listen": f"unix:{scratch}/sidecar.sock", "models": models})
        try:
            yield daemon.start()
        except grpc.RpcError:
            print(f"The daemon's log ends:\n{daemon.log()[-5000:]}", file=sys.stderr)
            raise
        finally:
            daemon.kill()

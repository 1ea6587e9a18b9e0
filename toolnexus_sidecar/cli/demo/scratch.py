"""The demo's processes, the real daemon and the shop's host, in a folder of their own."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import click
import grpc

from toolnexus_sidecar.cli import escaping
from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.demo.ledger import Ledger
from toolnexus_sidecar.cli.health import is_serving

_SCRIPTED = Path(__file__).with_name("scripted.yaml")
_PATIENCE_SECONDS = 120
# The whole path of a socket has about 100 bytes.
_LONGEST_PARENT = 60


class _Child:
    """A process that the demo starts, and may kill and start again."""

    _process: subprocess.Popen[bytes] | None = None

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


class ScratchDaemon(_Child):
    def __init__(self, folder: Path, model_flags: list[str]) -> None:
        self.folder = folder
        self._model_flags = model_flags
        self.connection = Connection(f"unix:{folder}/socket")

    def start(self) -> int:
        """Gives its process id, once it serves."""
        flags = [f"--listen={self.connection.address}", f"--store=sqlite:///{self.folder}/demo.db"]
        # A flag that names a model replaces the config's scripted one.
        flags += [f"--config={_SCRIPTED}", *self._model_flags]
        # The user's variables may name a real store, port or model. Only a real model's key is wanted.
        wanted = "TOOLNEXUS_API_KEY" if self._model_flags else None
        environment = {k: v for k, v in os.environ.items() if k == wanted or not k.startswith("TOOLNEXUS_")}
        log = self.folder / "log"
        with log.open("wb") as output:
            command = [sys.executable, "-P", "-m", "toolnexus_sidecar", "serve", *flags]
            self._process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while not self._serving():
            if self._process.poll() is not None or time.monotonic() > give_up:
                why = log.read_text(errors="replace").strip().rpartition("\n")[2].removeprefix("Error: ")
                raise click.ClickException(f"the daemon did not start: {escaping.line(why) or 'it gave no reason'}")
            time.sleep(0.05)
        return self._process.pid

    def _serving(self) -> bool:
        try:
            return is_serving(self.connection)
        except grpc.RpcError:
            return False


class ScratchHost(_Child):
    def __init__(self, daemon: ScratchDaemon) -> None:
        self._address = daemon.connection.address
        self.ledger = Ledger(daemon.folder / "ledger")

    def start(self) -> int:
        """Replaces any earlier host. Gives its process id, once its tools are registered."""
        self.kill()
        command = [sys.executable, "-P", "-m", f"{__package__}.host", self._address, str(self.ledger.path)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert self._process.stdout
        with self._process.stdout as output:
            if not output.readline():
                raise click.ClickException("the shop's host did not start")
        return self._process.pid

    def wait_until_killed(self) -> int:
        """Gives its process id, once the system has reported that it died of SIGKILL."""
        assert self._process
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._process.wait(_PATIENCE_SECONDS) == -signal.SIGKILL:
                return self._process.pid
        raise click.ClickException("the shop's host lost a call, though it was not killed")


@contextlib.contextmanager
def scratch_daemon(model_flags: list[str]) -> Iterator[ScratchDaemon]:
    """It is not started yet. Without flags for `serve` that name a model, it has the scripted one."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdirb()) <= _LONGEST_PARENT else "/tmp"
    with tempfile.TemporaryDirectory(prefix="toolnexus-demo-", dir=parent) as folder:
        daemon = ScratchDaemon(Path(folder), model_flags)
        with daemon.connection.channel:
            try:
                yield daemon
            finally:
                daemon.kill()

"""The `toolnexus-sidecar` command."""

import importlib
import os
import signal
import sys

import click

from toolnexus_sidecar.cli import streams

# Each command's module is imported when it is used, so that the daemon does not carry the terminal's libraries.
_COMMANDS = {
    "demo": "demo",
    "run": "run",
    "watch": "watch",
    "sessions": "sessions",
    "ps": "ps",
    "inspect": "inspecting",
    "transcript": "transcript",
    "trace": "trace",
    "approve": "answering",
    "decline": "answering",
    "interrupt": "stopping",
    "close": "stopping",
    "delete": "sessions",
    "account": "accounts",
    "spend": "spend",
    "tools": "catalog",
    "vocabulary": "catalog",
    "health": "health",
    "serve": "daemon",
    "check": "daemon",
    "backup": "stores",
    "migrate": "stores",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        if cmd_name == "serve":
            _import_without_rich(f"{__name__}.daemon")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name]}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="toolnexus-sidecar", prog_name="toolnexus-sidecar")
def _group() -> None:
    """A durable gRPC runtime for the LLM agents of Go, JS and Elixir apps."""


def _import_without_rich(module: str) -> None:
    """structlog and httpx load rich wherever it is installed, for features that the daemon does not use."""
    if "rich" not in sys.modules:
        sys.modules["rich"] = None  # type: ignore[assignment]
        try:
            importlib.import_module(module)
        finally:
            del sys.modules["rich"]


def main() -> None:
    # gRPC reads these when it is imported. Its fork handlers break the start of subprocesses.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    if sys.argv[1:2] == ["serve"]:
        # The daemon's imports take a while, and until it has a handler, a request to reload would kill it.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with streams.guarded():
        _group(prog_name="toolnexus-sidecar")

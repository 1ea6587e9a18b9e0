"""Remakes docs/img/watch.svg from one frame of the real `watch`, on a real daemon with the scripted model.

Run it with the project's Python: .venv/bin/python scripts/watch-picture.py
"""

import contextlib
import io
import os
import pty
import re
import subprocess
import sys
import termios
import threading
import time
from pathlib import Path

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

import grpc
from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.demo.scratch import scratch_daemon
from toolnexus_sidecar.v1 import runtime_pb2, runtime_pb2_grpc, tool_pb2, tool_pb2_grpc

HERE = Path(__file__).parent
COLUMNS, ROWS = 120, 26
# The console moves the cursor to the start of each line that it draws.
LINE = re.compile(r"\x1b\[(\d+);1H(.+?)(?=\x1b\[\d+;1H|\r?\n)")
# Each session's agent and labels, and the length of its prompt in sentences.
SESSIONS = {
    "ticket-4812": ("support", {"tenant": "acme", "channel": "email"}, 900),
    "stock-check": ("restock", {"tenant": "acme"}, 90),
    "kettle-report": ("research", {"tenant": "globex"}, 1100),
    "nightly-audit": ("auditor", {"job": "audit"}, 300),
    "ticket-4809": ("triage", {"tenant": "globex", "channel": "chat"}, 100),
}
COLOURS = [(72, 79, 88), (255, 123, 114), (86, 211, 100), (227, 179, 65)]
COLOURS += [(121, 192, 255), (210, 168, 255), (86, 212, 221), (230, 237, 243)]
THEME = TerminalTheme((13, 17, 23), (230, 237, 243), COLOURS)
# rich's own template loads a font from a CDN.
SVG = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg" role="img">
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace }}
.{unique_id}-title {{ font: 18px sans-serif }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def stage(connection: Connection) -> None:
    """`search` never answers, and the host of `reorder` has gone."""
    tools, runtime = (
        tool_pb2_grpc.ToolServiceStub(connection.channel),
        runtime_pb2_grpc.RuntimeServiceStub(connection.channel),
    )
    served = tools.ServeTools(
        tool_pb2.ServeToolsRequest(tools=[{"name": n} for n in ("refund", "search", "next_page")])
    )
    gone = tools.ServeTools(tool_pb2.ServeToolsRequest(tools=[{"name": "reorder"}]))
    next(served), next(gone), gone.cancel()

    def serve() -> None:
        with contextlib.suppress(grpc.RpcError):
            for job in (message.invoke for message in served if message.invoke.call.name == "next_page"):
                done = {"session_id": job.session_id, "invocation_id": job.id, "result": {"output": "More follow."}}
                tools.CompleteToolCall(tool_pb2.CompleteToolCallRequest(**done))

    threading.Thread(target=serve, daemon=True).start()
    for session, (agent, labels, length) in SESSIONS.items():
        handle = runtime.Spawn(runtime_pb2.SpawnRequest(session_id=session, agent=agent, labels=labels)).handle
        runtime.Wake(
            runtime_pb2.WakeRequest(session_id=session, handle_id=handle.id, prompt="A fact to weigh. " * length)
        )
        time.sleep(3)


def one_frame(address: str) -> str:
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (ROWS, COLUMNS))
    socket = Path(address.removeprefix("unix:"))
    command = [sys.executable, "-m", "toolnexus_sidecar", "watch", f"--address=unix:{socket.name}"]
    environment = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, env=environment, cwd=socket.parent) as watch:
        os.close(theirs)
        seen = b""
        while seen.count(b" quits") < 3:
            seen += os.read(ours, 65536)
        watch.kill()
    rows = dict(LINE.findall(seen.decode(errors="replace")))
    return "\n".join(rows[str(number)] for number in range(1, ROWS + 1))


def main() -> None:
    with scratch_daemon([f"--config={HERE.absolute() / 'watch-picture.yaml'}"]) as daemon:
        daemon.start()
        stage(daemon.connection)
        frame = one_frame(daemon.connection.address)
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text.from_ansi(frame.replace("\r", "")), no_wrap=True)
    title = "toolnexus-sidecar watch (scripted model)"
    console.save_svg(str(HERE.parent / "docs/img/watch.svg"), title=title, theme=THEME, code_format=SVG, unique_id="w")


if __name__ == "__main__":
    main()

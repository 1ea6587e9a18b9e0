"""The log's lines, and what happens when they cannot be written."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.contract import eventually, fails
from tests.support.model import KEY, TOKENS, Bytes, calls
from tests.telemetry.support import TRACE, TRACED
from toolnexus_sidecar.telemetry.sink import Sink

pytestmark = pytest.mark.sqlite
HOSTILE = "\x1b]0;title\x07\x9b2J\r\nforged\u202e"


def logged(script, stderr=subprocess.PIPE):
    """What a process with the daemon's logging writes."""
    head = "from toolnexus_sidecar.telemetry.logs import configure_logs; configure_logs('debug')\n"
    head += "import asyncio, logging, structlog, sys, warnings\n"
    command = [sys.executable, "-c", head + script, HOSTILE, "SECRET"]
    return subprocess.run(command, stderr=stderr, check=True, env=os.environ | {"NO_COLOR": ""}).stderr


def test_each_settled_task_and_failed_rpc_has_one_line_with_ids_and_no_content(daemons, model):
    daemon = daemons(log_level="debug").start()
    model.plays(calls(("pay", {"card": "SECRET"})), "SECRET", Bytes([f"SECRET {KEY}".encode()], 400))
    daemon.host({"pay": "SECRET"})
    handle = daemon.handle(tools=["pay"], require_approval=["pay"])
    request = daemon.ask(handle, "SECRET", metadata=TRACED).pending
    daemon.Resume(session_id="s", answer={"id": request.id, "ok": True})
    daemon.result(handle)
    daemon.ask(handle, "SECRET")
    with fails("NOT_FOUND"):
        daemon.Wake(session_id="s", handle_id="root/none", prompt="SECRET", metadata=TRACED)

    done, failed = daemon.lines("task settled")
    expected = {"level": "info", "task": 1, "status": "done", "turns": 2, "tokens": 2 * TOKENS, "trace_id": TRACE}
    assert (handle | expected).items() <= done.items()
    expected = {"level": "warning", "task": 2, "status": "error", "reason": "MODEL_REJECTED", "http_status": 400}
    assert (handle | expected).items() <= failed.items()
    [refused] = daemon.lines("rpc failed")
    assert {"method": "Wake", "session_id": "s", "handle_id": "root/none", "trace_id": TRACE}.items() <= refused.items()
    assert "SECRET" not in daemon.log()


def test_each_retry_has_one_line_with_its_model_and_codes_and_a_task_has_its_account(daemons, model):
    models = {"default": model.settings(fallback=["backup"]), "backup": model.settings(model="spare")}
    daemon = daemons(models=models, default_account={}).start()
    model.plays(Bytes([b"SECRET"], 401), Bytes([b"SECRET"], 503, {"retry-after-ms": "7"}), Bytes([]), "fine")
    daemon.Run(session_id="s", account="acme", prompt="SECRET", metadata=TRACED)
    daemon.Run(prompt="no account pays for this")

    paid, unpaid = eventually(lambda: len(found := daemon.lines("task settled")) == 2 and found)
    assert paid["account"] == "acme" and "account" not in unpaid
    retries = daemon.lines("model request retried")
    assert [(line["attempt"], line["model"], line["reason"], line.get("http_status")) for line in retries] == [
        (1, "default", "MODEL_REJECTED", 401),
        (2, "backup", "MODEL_UNAVAILABLE", 503),
        (3, "backup", "MODEL_UNAVAILABLE", None),
    ]
    ids = {key: paid[key] for key in ("session_id", "handle_id", "task", "agent")}
    assert (ids | {"level": "warning", "delay_ms": 7, "trace_id": TRACE}).items() <= retries[1].items()
    assert "SECRET" not in daemon.log()


def test_metrics_and_traces_are_not_imported_unless_configured(daemons):
    daemon = daemons({"environment": {"PYTHONPROFILEIMPORTTIME": "1", "OTEL_EXPORTER_OTLP_ENDPOINT": ""}}).start()
    daemon.ask(daemon.handle())
    imported = set(re.findall(r"\| +([\w.]+)$", daemon.log(), re.MULTILINE))
    assert "toolnexus_sidecar.telemetry.task_log" in imported
    assert not imported & {"prometheus_client", "opentelemetry", "aiohttp.web"}


def test_libraries_log_in_the_same_form_and_without_what_they_quote():
    script = """
async def fail(secret):
    raise ValueError(secret) from OSError(28, secret)

async def main():
    asyncio.create_task(fail(sys.argv[2]))
    await asyncio.sleep(0)

asyncio.run(main())
logging.getLogger("httpx").info("GET https://provider/?key=%s", sys.argv[2])
logging.getLogger("mcp.shared").warning(f"not valid: {sys.argv[2]}")
logging.getLogger("grpc").critical("%d%% %s", 100, sys.argv[1])
warnings.warn("old")
"""
    text = logged(script).decode("ascii")
    lost, mcp, grpc, warning = map(json.loads, text.splitlines())
    assert (lost["logger"], lost["level"], lost["event"]) == ("asyncio", "error", "Task exception was never retrieved")
    assert re.search(r"in fail\nValueError\nCaused by.*OSError: No space left", lost["exception"], re.DOTALL)
    assert (mcp["event"], grpc["event"][:6], warning["logger"]) == ("not valid", "100% \x1b", "py.warnings")
    assert "SECRET" not in text and text.replace("\n", "").isprintable()


def test_on_a_terminal_lines_are_plain_and_users_text_carries_no_escape():
    ours, theirs = pty.openpty()
    logged("structlog.get_logger().info(sys.argv[1], session_id=sys.argv[1], more={'a': sys.argv[1]})", theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    line = re.sub(r"\x1b\[\d+m", "", shown.decode()).removesuffix("\r\n")
    assert line.isprintable() and line.count("forged") == 3 and "session_id=" in line


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-", "2> >(exit)"])
def test_a_log_that_cannot_be_written_breaks_nothing(daemons, redirect):
    if "/dev/full" in redirect and not Path("/dev/full").exists():
        pytest.skip("this system has no /dev/full")
    daemon = daemons({"wrapper": ("bash", "-c", f'exec "$@" {redirect}', "-")}).start()
    assert daemon.ask(daemon.handle()).text == "fine"
    with fails("NOT_FOUND"):
        daemon.Inspect(session_id="none")
    assert (daemon.terminate(), daemon.log()) == (0, "")


def test_a_reader_that_stalls_delays_no_writer_and_then_learns_what_it_missed():
    reading, writing = os.pipe()
    sink, count, got = Sink(writing, "lost {}".format), 6000, []
    for number in range(count):
        sink.write(f"{number:01000}")
    with open(reading) as pipe:
        reader = threading.Thread(target=lambda: got.extend(pipe.read().splitlines()))
        reader.start()
        sink.flush(60)
        os.close(writing)
        eventually(lambda: not reader.is_alive())
    # The pipe may take a few more lines after the first loss, so there can be more than one notice.
    lost = sum(int(line.removeprefix("lost ")) for line in got if line.startswith("lost"))
    kept = [int(line) for line in got if line.isdigit()]
    assert 0 < lost == count - len(kept)
    assert kept == sorted(set(kept)) and kept[:4000] == list(range(4000))

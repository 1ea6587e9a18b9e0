"""A daemon's memory, as Linux reports it."""

import re
from pathlib import Path


def resident_mb(daemon, *, peak=False):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    field = "VmHWM" if peak else "VmRSS"
    return int(re.search(rf"{field}:\s+(\d+) kB", status)[1]) / 1000

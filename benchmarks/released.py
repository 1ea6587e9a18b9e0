"""The source of the last release, which make takes from the git history."""

import subprocess
from functools import cache
from pathlib import Path

from benchmarks.processes import ROOT, environment


@cache
def released_source() -> Path | None:
    """The folder is named after the commit. There is none in a clone without that commit."""
    made = subprocess.run(["make", "-s", "bench-released"], cwd=ROOT, env=environment(), capture_output=True, text=True)
    return Path(made.stdout.strip()) if made.returncode == 0 else None

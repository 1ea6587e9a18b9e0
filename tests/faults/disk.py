"""A disk whose syncs a test can slow down or hang, for one daemon."""

import contextlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.contract import eventually


class Disk:
    """Make it before the daemon starts."""

    def __init__(self, daemon):
        if sys.platform != "linux" or not shutil.which("cc"):
            pytest.skip("needs Linux and a C compiler")
        self._controls = daemon.folder
        library = daemon.folder / "disk.so"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", f'-DCONTROLS="{self._controls}"', "-o", library, source], check=True)
        daemon.environment["LD_PRELOAD"] = str(library)

    def slow_down(self):
        """From now on each sync takes 20 ms longer."""
        (self._controls / "slow").touch()

    @contextlib.contextmanager
    def hung(self):
        """No sync returns until the block ends."""
        (self._controls / "hung").touch()
        try:
            yield
        finally:
            (self._controls / "hung").unlink()

    def await_hung_sync(self):
        eventually((self._controls / "waiting").exists)

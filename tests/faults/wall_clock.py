"""A wall clock that a test steps while its daemon runs. The monotonic clock is left alone."""

import time

from tests.stores.clock import shift_database
from tests.support.contract import eventually
from tests.support.daemon import PYTHON

_DAEMON = """
import os, runpy, time
real, real_ns = time.time, time.time_ns
shift = lambda: int(os.readlink({link!r}))
time.time = lambda: real() + shift()
time.time_ns = lambda: real_ns() + shift() * 10**9
runpy.run_module("toolnexus_sidecar", run_name="__main__")
"""
# Far less than any step, and far more than any delay of a busy machine.
_TOLERANCE_SECONDS = 60


class WallClock:
    """Make it before the daemon starts. On PostgreSQL it is the database's clock too, which replicas go by."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._shift = 0
        # The shift is the target of a link, which one system call reads and one replaces.
        self._link = daemon.folder / "shift"
        daemon.command = [PYTHON, "-c", _DAEMON.format(link=str(self._link))]
        self.step(0)

    def step(self, seconds):
        self._shift += seconds
        draft = self._link.with_suffix(".new")
        draft.symlink_to(str(self._shift))
        draft.replace(self._link)
        if (store := self._daemon.config["store"]).startswith("postgresql"):
            shift_database(store, self._shift)

    def is_about_now(self, timestamp):
        return abs(timestamp.seconds - (time.time() + self._shift)) < _TOLERANCE_SECONDS

    def await_daemon(self):
        """Waits until the daemon stamps a new session by this clock."""

        def daemon_follows():
            handle = self._daemon.handle("probe", session_id="")
            return self.is_about_now(self._daemon.Inspect(**handle).handle.update_time)

        eventually(daemon_follows)

"""Starts a daemon at a chosen time, so that a store's deadlines and its retention mean the same on any date."""

import time

from tests.support.daemon import PYTHON
from tests.support.postgres import query

_SHIFTED_DAEMON = """
import runpy, time
real = time.time
time.time = lambda: real() + {seconds}
runpy.run_module("toolnexus_sidecar", run_name="__main__")
"""


def start_at(daemon, moment):
    """`moment` is in seconds since the epoch. The daemon's clock runs on from there."""
    seconds = moment - time.time()
    daemon.command = [PYTHON, "-c", _SHIFTED_DAEMON.format(seconds=seconds)]
    if (store := daemon.config["store"]).startswith("postgresql"):
        shift_database(store, seconds)
    return daemon.start()


def shift_database(url, seconds):
    """A replica follows its database's clock. Functions that come before pg_catalog in the path replace that clock."""
    query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET search_path = public, pg_catalog")
    for name in ("now", "clock_timestamp"):
        shifted = f"SELECT pg_catalog.{name}() + make_interval(secs => {seconds})"
        query(url, f"CREATE OR REPLACE FUNCTION public.{name}() RETURNS timestamptz LANGUAGE sql AS '{shifted}'")

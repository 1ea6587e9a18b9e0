"""How much memory a daemon's process has."""

from pathlib import Path


def resident_mib(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[1]) / 256


def growth_mib(daemon, action, *, warm_up, times):
    for _ in range(warm_up):
        action()
    before = resident_mib(daemon)
    for _ in range(times):
        action()
    return resident_mib(daemon) - before

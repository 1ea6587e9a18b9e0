"""What the first run in a session costs after a restart, by how many tasks have settled in it."""

import sys
from collections import defaultdict
from contextlib import closing
from dataclasses import replace

from benchmarks.processes import resident_mb
from benchmarks.rig import Rig, Samples
from benchmarks.sizes import Sizes

STORES = {"sqlite": "SQLite", "postgres": "PostgreSQL"}
# How a session got its tasks, by the name of the host's job that adds them.
SHAPES = {"jobs": "delegated jobs", "wakes": "wakes of one handle"}

# The host gives up on a job that takes minutes.
_TASKS_IN_A_JOB = 1000
_WAKES_AT_ONCE = 16
_WARM_UP_RUNS = 3


def task_counts(sizes: Sizes) -> dict[str, int]:
    return {"few": 10, "small": sizes.settled_tasks // 10, "large": sizes.settled_tasks}


def history(rig: Rig) -> Samples:
    samples = _on_store(rig, "sqlite")
    try:
        # Only the development environment has what this imports.
        from tests.support.postgres import Postgres

        server = Postgres()
    except (ImportError, RuntimeError) as error:
        print(f"  PostgreSQL is left out: {error}", file=sys.stderr)
        return samples
    with closing(server):
        return samples | _on_store(replace(rig, postgres=server.new_database()), "postgres")


def _on_store(rig: Rig, store: str) -> Samples:
    samples: Samples = defaultdict(list)
    folder = rig.folder()
    sessions = []
    with rig.killed_sidecar(folder) as sidecar:
        for shape in SHAPES:
            for size, tasks in task_counts(rig.sizes).items():
                session = f"{store}.{shape}.{size}"
                sessions.append(session)
                for added in range(0, tasks, _TASKS_IN_A_JOB):
                    count = min(_TASKS_IN_A_JOB, tasks - added)
                    sidecar.driver.do(shape, session=session, count=count, concurrency=_WAKES_AT_ONCE)
    for _ in range(rig.sizes.restarts):
        for session in sessions:
            with rig.killed_sidecar(folder) as sidecar:
                sidecar.warm_up(_WARM_UP_RUNS)
                samples[f"{session}.cpu_ms"].append(sidecar.runs(count=1, session=session, new_handle=True)["cpu_ms"])
                samples[f"{session}.peak_mb"].append(resident_mb(sidecar.pid, peak=True))
    return samples

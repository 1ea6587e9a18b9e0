"""What the first run in a session costs after a restart, by how many tasks have settled in it."""

from collections import defaultdict

from benchmarks.processes import resident_mb
from benchmarks.rig import Rig, Samples
from benchmarks.sizes import Sizes
from benchmarks.stores import on_both_stores

# How a session got its tasks, by the name of the host's job that adds them.
SHAPES = {"jobs": "delegated jobs", "wakes": "wakes of one handle"}

# The host gives up on a job that takes minutes.
_TASKS_IN_A_JOB = 1000
_WAKES_AT_ONCE = 16
_WARM_UP_RUNS = 3


def task_counts(sizes: Sizes) -> dict[str, int]:
    return {"few": 10, "small": sizes.settled_tasks // 10, "large": sizes.settled_tasks}


def history(rig: Rig) -> Samples:
    return on_both_stores(rig, _on_store)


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

"""What a run costs the daemon and PostgreSQL together, in this build and in the released one."""

import sys
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace

from benchmarks.daemon import Profilers
from benchmarks.processes import cpu_seconds
from benchmarks.released import released_source
from benchmarks.rig import Rig, Samples, Subject
from benchmarks.stores import throwaway_postgres

# The daemon and the database finish some of a sample's work after its last answer.
_SETTLING_SECONDS = 0.3


def postgres(rig: Rig) -> Samples:
    samples: Samples = defaultdict(list)
    sizes = rig.sizes
    if not (source := released_source()):
        print("  It is left out, since this clone lacks the released commit.", file=sys.stderr)
        return samples
    with throwaway_postgres() as server, ExitStack() as running:
        if not server:
            return samples
        builds = {}
        for name, build in {"this": rig, "released": replace(rig, checkout=source, profilers=Profilers())}.items():
            builds[name] = running.enter_context(replace(build, postgres=server.new_database()).sidecar(sizes.model_ms))
            builds[name].warm_up(2 * sizes.at_once, sizes.at_once)
        time.sleep(_SETTLING_SECONDS)
        for pair in range(sizes.postgres_pairs):
            for name in ("this", "released") if pair % 2 else ("released", "this"):
                for meter, value in _sample(rig, builds[name], server.pid).items():
                    samples[f"{name}.{meter}"].append(value)
            samples["ratio"].append(samples["this.both_cpu_ms"][-1] / samples["released.both_cpu_ms"][-1])
    return samples


def _sample(rig: Rig, sidecar: Subject, database_pid: int) -> dict[str, float]:
    pids = {"cpu_ms": sidecar.pid, "database_cpu_ms": database_pid, "host_cpu_ms": sidecar.driver.pid}
    before = {meter: cpu_seconds(pid) for meter, pid in pids.items()}
    done = sidecar.runs(seconds=rig.sizes.postgres_seconds, concurrency=rig.sizes.at_once)
    time.sleep(_SETTLING_SECONDS)
    used = {meter: (cpu_seconds(pid) - before[meter]) * 1000 / done["runs"] for meter, pid in pids.items()}
    return used | {
        "both_cpu_ms": used["cpu_ms"] + used["database_cpu_ms"],
        "runs_per_s": done["runs"] / done["seconds"],
    }

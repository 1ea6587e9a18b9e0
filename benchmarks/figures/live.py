"""The sidecar under live load: many streams, many runs in flight, many watchers."""

from collections import defaultdict

from benchmarks.processes import Failed, resident_mb
from benchmarks.rig import Rig, Samples

DELTA_INTERVAL_MS = 20
# That of the realistic workload. The sidecar passes so fast a reply on in larger pieces.
FAST_INTERVAL_MS = 2


def delay(rig: Rig) -> Samples:
    samples: Samples = defaultdict(list)
    job = {"concurrency": rig.sizes.streams, "interval_ms": DELTA_INTERVAL_MS}
    fast_job = {"concurrency": rig.sizes.conversation_turns, "interval_ms": FAST_INTERVAL_MS}
    with rig.sidecar() as sidecar:
        sidecar.driver.do("deltas", deltas=5, **job)
        sidecar.start_profilers()
        for _ in range(rig.sizes.slow_repeats):
            direct = sidecar.driver.do("deltas", deltas=rig.sizes.deltas, url=rig.model_url(), **job)
            relayed = sidecar.driver.do("deltas", deltas=rig.sizes.deltas, **job)
            for rank in ("p50", "p99"):
                samples[f"direct.{rank}_ms"].append(direct[rank])
                samples[f"sidecar.{rank}_ms"].append(relayed[rank])
                samples[f"added.{rank}_ms"].append(relayed[rank] - direct[rank])
            direct = sidecar.driver.do("deltas", deltas=rig.sizes.deltas, url=rig.model_url(), **fast_job)
            relayed = sidecar.driver.do("deltas", deltas=rig.sizes.deltas, **fast_job)
            for rank in ("p50", "p99"):
                samples[f"fast.added.{rank}_ms"].append(relayed[rank] - direct[rank])
    return samples


def memory(rig: Rig) -> Samples:
    samples: Samples = defaultdict(list)
    runs = rig.sizes.in_flight
    for _ in range(rig.sizes.slow_repeats):
        samples["peak_mb"].append(_peak_mb(rig, runs))
    return samples


def _peak_mb(rig: Rig, runs: int) -> float:
    # On a slow machine the first reply comes before the last run has started, and the mock must hold them longer.
    for holding_ms in (rig.sizes.holding_ms, rig.sizes.holding_ms * 4):
        with rig.sidecar(holding_ms) as sidecar:
            sidecar.start_profilers()
            rig.peak_requests()
            sidecar.runs(count=runs, concurrency=runs)
            if rig.peak_requests() >= runs:
                return resident_mb(sidecar.pid, peak=True)
    raise Failed(f"the {runs} runs were never all in flight at once")


def watchers(rig: Rig) -> Samples:
    samples: Samples = defaultdict(list)
    sizes = rig.sizes
    for model, delay_ms, runs in (("slow", sizes.model_ms, 2), ("instant", 0, sizes.watched_runs)):
        with rig.sidecar(delay_ms) as sidecar:
            sidecar.warm_up(sizes.warm_up_runs, sizes.warm_up_runs)
            for _ in range(sizes.repeats):
                alone, watched = (
                    sidecar.driver.do("watched", count=runs, watchers=count)["seconds"] * 1000 / runs
                    for count in (0, sizes.watchers)
                )
                samples[f"{model}.alone_ms"].append(alone)
                samples[f"{model}.watched_ms"].append(watched)
                samples[f"{model}.ratio"].append(watched / alone)
    return samples

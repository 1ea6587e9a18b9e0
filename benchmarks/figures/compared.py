"""The figures that set the sidecar beside its peers."""

from collections import defaultdict

from benchmarks import setups
from benchmarks.rig import Rig, Samples


def cpu(rig: Rig) -> Samples:
    samples: Samples = defaultdict(list)
    with rig.compared(setups.SMALL) as subjects:
        for subject in subjects.values():
            subject.warm_up(rig.sizes.warm_up_runs)
        for _ in range(rig.sizes.cpu_repeats):
            for name, subject in subjects.items():
                done = subject.runs(seconds=rig.sizes.cpu_seconds, concurrency=1)
                subject.note_cpu(samples, name, done)
                samples[f"{name}.wall_ms"].append(done["seconds"] * 1000 / done["runs"])
    return samples


def throughput(rig: Rig) -> Samples:
    samples: Samples = defaultdict(list)
    sizes = rig.sizes
    with rig.compared(setups.SMALL, sizes.model_ms) as subjects:
        for subject in subjects.values():
            subject.warm_up(sizes.at_once, sizes.at_once)
        for _ in range(sizes.slow_repeats):
            for name, subject in subjects.items():
                done = subject.runs(seconds=sizes.throughput_seconds, concurrency=sizes.at_once)
                subject.note_cpu(samples, name, done)
                samples[f"{name}.runs_per_s"].append(done["runs"] / done["seconds"])
    return samples

"""The figures that set the sidecar beside its peers."""

from collections import defaultdict

from benchmarks.rig import Rig, Samples, Subject

NAMES = ("cpu", "throughput")


def cpu(rig: Rig) -> Samples:
    samples: Samples = defaultdict(list)
    with rig.compared() as subjects:
        for subject in subjects.values():
            subject.warm_up(rig.sizes.warm_up_runs)
        for _ in range(rig.sizes.cpu_repeats):
            for name, subject in subjects.items():
                done = _sample(samples, name, subject, seconds=rig.sizes.cpu_seconds, concurrency=1)
                samples[f"{name}.wall_ms"].append(done["seconds"] * 1000 / done["runs"])
    return samples


def throughput(rig: Rig) -> Samples:
    samples: Samples = defaultdict(list)
    sizes = rig.sizes
    with rig.compared(sizes.model_ms) as subjects:
        for subject in subjects.values():
            subject.warm_up(sizes.at_once, sizes.at_once)
        for _ in range(sizes.slow_repeats):
            for name, subject in subjects.items():
                done = _sample(samples, name, subject, seconds=sizes.throughput_seconds, concurrency=sizes.at_once)
                samples[f"{name}.runs_per_s"].append(done["runs"] / done["seconds"])
    return samples


def _sample(samples: Samples, name: str, subject: Subject, **job: object) -> dict[str, float]:
    done = subject.runs(**job)
    samples[f"{name}.cpu_ms"].append(done["cpu_ms"])
    if subject.daemon:
        samples[f"{name}.host_cpu_ms"].append(done["host_cpu_ms"])
    return done

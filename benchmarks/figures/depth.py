"""What a turn costs late in a conversation, against early in one. A turn is a model request, and a run has two."""

import time
import uuid
from collections import defaultdict

from benchmarks.processes import cpu_seconds
from benchmarks.rig import Rig, Samples, Subject

_TURNS_IN_A_RUN = 2
# The daemon may save a snapshot after it has answered, and that is part of the cost.
_SETTLING_SECONDS = 0.03


def depth(rig: Rig) -> Samples:
    """Each sample is of the turns on both sides of its depth, and there are as many of them as the early depth."""
    samples: Samples = defaultdict(list)
    depths = {"early": rig.sizes.depth // 10, "late": rig.sizes.depth}
    turns = depths["early"]
    with rig.sidecar() as sidecar:
        sidecar.warm_up(rig.sizes.warm_up_runs)
        for pair in range(rig.sizes.depth_pairs):
            sessions = {name: uuid.uuid4().hex for name in (("early", "late") if pair % 2 else ("late", "early"))}
            for name, session in sessions.items():
                sidecar.runs(count=(depths[name] - turns // 2) // _TURNS_IN_A_RUN, session=session)
            for name, session in sessions.items():
                before = _settled_cpu_ms(sidecar)
                sidecar.runs(count=turns // _TURNS_IN_A_RUN, session=session)
                samples[f"{name}.cpu_ms"].append((_settled_cpu_ms(sidecar) - before) / turns)
            samples["ratio"].append(samples["late.cpu_ms"][-1] / samples["early.cpu_ms"][-1])
    return samples


def _settled_cpu_ms(sidecar: Subject) -> float:
    time.sleep(_SETTLING_SECONDS)
    return cpu_seconds(sidecar.pid) * 1000

"""What it costs that one account pays for many runs at once."""

from collections import defaultdict
from dataclasses import replace

from benchmarks.processes import Failed, cpu_seconds
from benchmarks.rig import Rig, Samples, Subject
from benchmarks.stores import on_both_stores

_ACCOUNT = "tenant"
_TURNS = 2


def accounts(rig: Rig) -> Samples:
    return on_both_stores(replace(rig, has_prices=True), _on_store)


def _on_store(rig: Rig, store: str) -> Samples:
    samples: Samples = defaultdict(list)
    sizes = rig.sizes
    with rig.sidecar(sizes.model_ms) as sidecar:
        sidecar.driver.do("account", account=_ACCOUNT)
        paid_runs = sidecar.runs(count=sizes.at_once, concurrency=sizes.at_once, account=_ACCOUNT)["runs"]
        sidecar.warm_up(sizes.at_once, sizes.at_once)
        for pair in range(sizes.account_pairs):
            order = ("none", "account") if pair % 2 else ("account", "none")
            done = {name: _sample(rig, sidecar, _ACCOUNT if name == "account" else "") for name in order}
            for name, sample in done.items():
                samples[f"{store}.{name}.cpu_ms"].append(sample["cpu_ms"])
                samples[f"{store}.{name}.runs_per_s"].append(sample["runs"] / sample["seconds"])
            samples[f"{store}.ratio"].append(done["account"]["cpu_ms"] / done["none"]["cpu_ms"])
            paid_runs += done["account"]["runs"]
        if sidecar.driver.do("account", account=_ACCOUNT) != {"requests": _TURNS * paid_runs, "reserved": 0}:
            raise Failed("the account has not paid for exactly the requests that were made on it")
    return samples


def _sample(rig: Rig, sidecar: Subject, account: str) -> dict[str, float]:
    """Its CPU includes the database's."""
    before = cpu_seconds(rig.database_pid) if rig.database_pid else 0
    done = sidecar.runs(seconds=rig.sizes.account_seconds, concurrency=rig.sizes.at_once, account=account)
    if rig.database_pid:
        done["cpu_ms"] += (cpu_seconds(rig.database_pid) - before) * 1000 / done["runs"]
    return done

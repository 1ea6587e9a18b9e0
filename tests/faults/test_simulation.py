"""Faults at every boundary of one story. SIMULATION_SEEDS=N tries N seeds in place of one."""

import json
import os
import random

import pytest
from structlog.testing import capture_logs

from tests.chaos.workload import CONFIG
from tests.faults.simulation import AFTER_COMMIT, APPROVAL_SECONDS, BEFORE_COMMIT, CRASH, FAILURE, HOST_DEATH, World
from toolnexus_sidecar.config.load import Overrides, load

SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", "1")))
COMMITS = (BEFORE_COMMIT, AFTER_COMMIT)
EXPECTED_ERRORS = {"the store is failing"}


@pytest.fixture
def simulate(tmp_path):
    (path := tmp_path / "sidecar.json").write_text(json.dumps(CONFIG | {"limits": {"host_grace_ms": 1000}}))
    config = load(path, Overrides(), {})

    def run(seed, plan=lambda index, kind: None, **options):
        world = World(config, seed, plan, **options)
        try:
            with capture_logs() as logs:
                world.run()
            assert not [line for line in logs if line["log_level"] == "error" and line["event"] not in EXPECTED_ERRORS]
        except BaseException as error:
            error.add_note(f"with the seed {seed} and the faults {dict(world.faults)}")
            raise
        return world

    return run


def strike_each(simulate, seed, fault, kinds=None, **options):
    """One run for each boundary of the run without faults."""
    for target, kind in enumerate(simulate(seed, **options).boundaries):
        if kinds is None or kind in kinds:
            print(f"{fault} at boundary {target}, {kind}")
            world = simulate(seed, lambda index, _: fault if index == target else None, **options)  # noqa: B023
            # The last boundaries are those of the check itself.
            if world.faults:
                assert world.boundaries[target] == kind
                yield world


def test_a_seed_decides_the_whole_run(simulate):
    first, again, other = simulate(1), simulate(1), simulate(2)
    assert first.boundaries == again.boundaries != other.boundaries
    assert not first.counts["unknown"] and not first.counts["repeated"]
    assert first.snapshots


@pytest.mark.parametrize("seed", SEEDS)
def test_a_crash_at_any_boundary_loses_nothing_and_repeats_nothing(simulate, seed):
    worlds = list(strike_each(simulate, seed, CRASH))
    assert len(worlds) > 100
    # A crash between recording a dispatch and sending it leaves a call that no host claims.
    assert any(world.counts["unknown"] for world in worlds)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("when", COMMITS, ids=["without effect", "with effect"])
def test_any_commit_may_fail(simulate, seed, when):
    worlds = list(strike_each(simulate, seed, FAILURE, [when]))
    assert len(worlds) > 20
    assert not any(world.counts["unknown"] or world.counts["repeated"] for world in worlds)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_host_may_die_at_any_commit(simulate, seed):
    worlds = list(strike_each(simulate, seed, HOST_DEATH, [BEFORE_COMMIT]))
    assert any(world.counts["unknown"] for world in worlds) and any(world.counts["repeated"] for world in worlds)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_wall_clock_may_step_back_at_any_commit_and_timers_keep_their_durations(simulate, seed):
    seconds = [world.approval_seconds for world in strike_each(simulate, seed, "clock back", COMMITS, timed=True)]
    assert len(seconds) > 40
    assert APPROVAL_SECONDS <= min(seconds) <= max(seconds) < APPROVAL_SECONDS + 0.5


@pytest.mark.parametrize("seed", SEEDS)
def test_the_wall_clock_may_step_forward_at_any_commit_and_passes_the_deadlines_before_it(simulate, seed):
    seconds = [world.approval_seconds for world in strike_each(simulate, seed, "clock forward", COMMITS, timed=True)]
    assert min(seconds) < APPROVAL_SECONDS / 2
    assert max(seconds) < APPROVAL_SECONDS + 0.5


@pytest.mark.parametrize("seed", SEEDS)
def test_faults_may_strike_during_the_recovery_from_others(simulate, seed):
    for variant in range(seed * 20, seed * 20 + 20):
        rng = random.Random(variant)

        def plan(index, kind, rng=rng):
            if rng.random() < 0.06:
                return rng.choice([CRASH, HOST_DEATH, *[FAILURE] * 4 * (kind in COMMITS)])
            return None

        assert simulate(variant, plan).faults

"""Runs the simulation for a test: once, or once for each boundary that a fault can strike at."""

import itertools
import json
import os

from structlog.testing import capture_logs

from tests.faults.simulation import AFTER_COMMIT, BEFORE_COMMIT
from toolnexus_sidecar.config.load import Overrides, load

SEEDS = range(int(os.environ.get("SIMULATION_SEEDS", "1")))
COMMITS = (BEFORE_COMMIT, AFTER_COMMIT)
EXPECTED_ERRORS = {"the store is failing"}


def simulator(folder, sections, make_world):
    """Gives a function that runs one world under a config with these sections, and gives that world."""
    (path := folder / "sidecar.json").write_text(json.dumps(sections | {"limits": {"host_grace_ms": 1000}}))
    config = load(path, Overrides(), {})

    def run(seed, plan=lambda index, kind: None, **options):
        world = make_world(config, seed, plan, **options)
        try:
            with capture_logs() as logs:
                world.run()
            assert not _errors(logs)
        except BaseException as error:
            error.add_note(f"with the seed {seed}, the faults {dict(world.faults)} and the errors {_errors(logs)}")
            raise
        return world

    return run


def _errors(logs):
    return [line for line in logs if line["log_level"] == "error" and line["event"] not in EXPECTED_ERRORS]


def strike_each(simulate, seed, faults, kinds=None, **options):
    """One run for each boundary of the run without faults. `faults` is one fault, or a list of some that take turns."""
    turns = itertools.cycle(faults if isinstance(faults, list) else [faults])
    for target, kind in enumerate(simulate(seed, **options).boundaries):
        if kinds is None or kind in kinds:
            fault = next(turns)
            print(f"{fault} at boundary {target}, {kind}")
            world = simulate(seed, lambda index, _: fault if index == target else None, **options)  # noqa: B023
            # The last boundaries are those of the check itself.
            if world.faults:
                assert world.boundaries[target] == kind
                yield world

"""Faults at every commit of each conversation. SIMULATION_SEEDS=N tries N seeds in place of one."""

import random
from collections import Counter

import pytest

from tests.chaos.conversations import STORIES, fork_while_the_source_is_erased, remind_during_a_slow_heartbeat
from tests.faults.simulated_conversations import SECTIONS, ConversationWorld
from tests.faults.simulation import AFTER_COMMIT, BEFORE_COMMIT, CRASH, FAILURE, HOST_DEATH, SLOW_COMMIT
from tests.faults.simulation_runs import COMMITS, SEEDS, simulator, strike_each
from tests.support.model import STYLES

CLOCK_STEPS = ("clock a little forward", "clock a little back")
each_story = pytest.mark.parametrize("story", STORIES, ids=lambda story: story.__name__)
each_seed = pytest.mark.parametrize("seed", SEEDS)


@pytest.fixture
def simulate(tmp_path):
    """Unless a test names a style, it differs from story to story and from seed to seed."""
    run = simulator(tmp_path, SECTIONS, ConversationWorld)

    def in_some_style(seed, *plan, story, style_number=None):
        number = seed + list(STORIES).index(story) if style_number is None else style_number
        return run(seed, *plan, story=story, style_number=number)

    return in_some_style


def missed(story, counts):
    return [feature for feature in STORIES[story] if not counts[feature]]


@each_story
def test_a_story_reaches_its_features_in_every_style(simulate, story):
    for number, style in enumerate(STYLES):
        world = simulate(0, story=story, style_number=number)
        assert not missed(story, world.counts)
        assert world.counts[f"turns in the {style} style"]


@each_seed
@each_story
def test_a_crash_or_a_failure_at_any_commit_loses_nothing_and_repeats_nothing(simulate, story, seed):
    # Each commit has a crash on one side and a failure on the other. The sides swap with each commit and each seed.
    faults = [FAILURE, CRASH, CRASH, FAILURE] if seed % 2 else [CRASH, FAILURE, FAILURE, CRASH]
    counts = [world.counts for world in strike_each(simulate, seed, faults, COMMITS, story=story)]
    assert len(counts) > 10
    assert not missed(story, sum(counts, Counter()))


@each_seed
@each_story
@pytest.mark.parametrize("step", CLOCK_STEPS)
def test_the_wall_clock_may_step_at_every_commit(simulate, step, story, seed):
    # A step back at every commit would keep a reminder from ever being due, so only the first twenty have one.
    steps = iter([step] * 20)
    world = simulate(seed, lambda _, kind: next(steps, None) if kind == AFTER_COMMIT else None, story=story)
    assert world.faults[step] > 5


@each_seed
@pytest.mark.parametrize("step", CLOCK_STEPS)
def test_schedules_fire_once_wherever_the_wall_clock_steps(simulate, step, seed):
    worlds = list(strike_each(simulate, seed, step, [AFTER_COMMIT], story=remind_during_a_slow_heartbeat))
    assert len(worlds) > 5
    assert all(world.counts["reminders"] == 2 and world.counts["heartbeats"] >= 3 for world in worlds)


@each_seed
def test_a_fork_is_whole_unless_an_erasure_overtakes_it(simulate, seed):
    story = fork_while_the_source_is_erased
    # A seed decides which call comes first. This is one where the fork does, so that there is a commit to slow down.
    seeds = range(seed * 20, seed * 20 + 20)
    ahead = next(each for each in seeds if simulate(each, story=story).counts["racing forks that were whole"])
    worlds = list(strike_each(simulate, ahead, SLOW_COMMIT, [BEFORE_COMMIT], story=story))
    assert {world.counts["racing forks that were whole"] for world in worlds} == {0, 1}
    # There the fork had read its source, and the attachments were gone by the time of its commit.
    assert any(world.refused_commits for world in worlds)
    # A fork whose answer is lost is sent again, and gets its first answer although the source is gone by then.
    assert len(list(strike_each(simulate, ahead, CRASH, [AFTER_COMMIT], story=story))) > 5


@each_seed
@each_story
def test_faults_may_strike_during_the_recovery_from_others(simulate, story, seed):
    faults = 0
    for variant in range(seed * 2, seed * 2 + 2):
        rng = random.Random(f"{story.__name__} {variant}")

        def plan(index, kind, rng=rng):
            if rng.random() < 0.2:
                return rng.choice([CRASH, HOST_DEATH, *[FAILURE, SLOW_COMMIT] * 2 * (kind in COMMITS)])
            return None

        faults += simulate(variant, plan, story=story).faults.total()
    assert faults >= 2

"""The settings of every property test. PROPERTY_EXAMPLES=N has each one try N examples, chosen at random."""

import os

from hypothesis import HealthCheck, settings


def examples(count, **more):
    """Without PROPERTY_EXAMPLES, `count` are tried. Where CI is set, Hypothesis then tries the same ones each time."""
    if asked := os.environ.get("PROPERTY_EXAMPLES"):
        count, more["derandomize"] = int(asked), False
    return settings(max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck), **more)

"""The settings that all property tests share."""

import os

from hypothesis import settings


def examples(count, **more):
    """PROPERTY_EXAMPLES=N tries N in place of `count`, chosen at random unless the test has a seed of its own."""
    if asked := os.environ.get("PROPERTY_EXAMPLES"):
        count = int(asked)
        more["derandomize"] = False
    return settings(max_examples=count, deadline=None, database=None, **more)

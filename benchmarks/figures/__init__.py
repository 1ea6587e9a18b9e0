"""Each figure, by the name that the command line and results.json give it."""

from collections.abc import Callable

from benchmarks import setups
from benchmarks.figures import (
    accounts,
    attachments,
    compared,
    conversation,
    depth,
    growth,
    history,
    live,
    postgres,
    realistic,
    sessions,
)
from benchmarks.rig import Rig, Samples

# The figures that have several subjects, with the setups of those.
COMPARED = {"realistic": setups.REALISTIC, "cpu": setups.SMALL, "throughput": setups.SMALL}

FIGURES: dict[str, Callable[[Rig], Samples]] = {
    "realistic": realistic.realistic,
    "cpu": compared.cpu,
    "throughput": compared.throughput,
    "postgres": postgres.postgres,
    "accounts": accounts.accounts,
    "delay": live.delay,
    "memory": live.memory,
    "watchers": live.watchers,
    "depth": depth.depth,
    "turns": growth.turns,
    "children": growth.children,
    "sessions": sessions.sessions,
    "history": history.history,
    "conversation": conversation.conversation,
    "attachments": attachments.attachments,
}

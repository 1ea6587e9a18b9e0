"""How much each figure measures."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    repeats: int = 5
    # For the figures whose one sample takes many seconds.
    slow_repeats: int = 3
    warm_up_runs: int = 50
    # As many conversations go on at once as each has turns.
    conversation_turns: int = 10
    realistic_rounds: int = 5
    # Of each conversation, in one sample.
    realistic_turns: int = 2
    # Short turns, many times over, so that a drift of the machine falls on all subjects alike.
    cpu_repeats: int = 21
    cpu_seconds: float = 0.5
    at_once: int = 200
    model_ms: int = 200
    throughput_seconds: float = 4
    account_pairs: int = 10
    account_seconds: float = 3
    postgres_pairs: int = 9
    postgres_seconds: float = 3
    streams: int = 100
    deltas: int = 200
    in_flight: int = 1000
    # Long enough for every run to start before the first reply.
    holding_ms: int = 2500
    watchers: int = 100
    watched_runs: int = 40
    # The turns before a late one. An early one has a tenth as many before it.
    depth: int = 200
    depth_pairs: int = 31
    # These three are also measured at a tenth.
    turns: int = 500
    children: int = 1000
    sessions: int = 100_000
    # In one session. It is also measured at a tenth, and at ten tasks.
    settled_tasks: int = 50_000
    restarts: int = 9
    # In one conversation, on a model with a window of `context_tokens`.
    messages: int = 5000
    context_tokens: int = 32_000
    conversation_restarts: int = 21
    # Of 1 MB each.
    attachments: int = 1000


FULL = Sizes()
QUICK = Sizes(
    repeats=3,
    slow_repeats=1,
    realistic_rounds=3,
    realistic_turns=3,
    cpu_repeats=6,
    throughput_seconds=3,
    account_pairs=4,
    postgres_pairs=3,
    depth_pairs=7,
    deltas=100,
    watched_runs=20,
    sessions=2000,
    settled_tasks=2000,
    restarts=3,
    messages=1000,
    conversation_restarts=5,
    attachments=200,
)
SMOKE = Sizes(
    repeats=1,
    slow_repeats=1,
    warm_up_runs=2,
    conversation_turns=2,
    realistic_rounds=1,
    realistic_turns=1,
    cpu_repeats=1,
    cpu_seconds=0.1,
    at_once=5,
    model_ms=10,
    throughput_seconds=0.1,
    account_pairs=1,
    account_seconds=0.1,
    postgres_pairs=1,
    postgres_seconds=0.1,
    depth=40,
    depth_pairs=1,
    streams=3,
    deltas=5,
    in_flight=5,
    holding_ms=300,
    watchers=3,
    watched_runs=2,
    turns=20,
    children=10,
    sessions=50,
    settled_tasks=200,
    restarts=1,
    messages=10,
    context_tokens=8000,
    conversation_restarts=1,
    attachments=10,
)

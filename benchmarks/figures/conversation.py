"""What a message costs late in a conversation that is many times its model's window, and after a restart."""

import itertools
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.processes import Failed, cpu_seconds
from benchmarks.rig import Rig, Samples, Subject

# The host gives up on a job that takes minutes.
_MESSAGES_IN_A_JOB = 500
_WARM_UP_MESSAGES = 5
# The daemon may save a snapshot after it has answered, and that is part of the message's cost.
_SETTLING_SECONDS = 0.05
# Requests count as being of the same size within this share.
_SIZE_TOLERANCE = 0.1


@dataclass(frozen=True)
class _Cost:
    cpu_ms: float
    prompt_tokens: float


@dataclass
class _Conversation:
    session: str
    messages: int = 0
    prompt_tokens: float = 0

    def send(self, sidecar: Subject, count: int = 1) -> bool:
        """Gives whether the conversation was compacted on the way."""
        done = sidecar.driver.do("chat", session=self.session, first=self.messages, count=count)
        self.messages += count
        self.prompt_tokens += done["prompt_tokens"]
        return done["compactions"] > 0

    def finish_cycle(self, sidecar: Subject) -> None:
        """Goes on up to and including the next message that needs a Summary."""
        while not self.send(sidecar):
            pass


class _Meter:
    """Measures a conversation from now on. Its daemon must have no other work."""

    def __init__(self, sidecar: Subject, conversation: _Conversation) -> None:
        self._pid = sidecar.pid
        self._conversation = conversation
        self._before = replace(conversation)
        self._cpu_before = self._settled_cpu_ms()

    def _settled_cpu_ms(self) -> float:
        time.sleep(_SETTLING_SECONDS)
        return cpu_seconds(self._pid) * 1000

    def per_message(self) -> _Cost:
        messages = self._conversation.messages - self._before.messages
        tokens = self._conversation.prompt_tokens - self._before.prompt_tokens
        return _Cost((self._settled_cpu_ms() - self._cpu_before) / messages, tokens / messages)


def conversation(rig: Rig) -> Samples:
    rig = replace(rig, context_tokens=rig.sizes.context_tokens)
    samples: Samples = defaultdict(list)
    folder = rig.folder()
    long = _Conversation("long")
    other = _Conversation("other")
    with rig.killed_sidecar(folder) as old, rig.sidecar() as young:
        other.finish_cycle(old)
        while long.messages < rig.sizes.messages:
            long.send(old, min(_MESSAGES_IN_A_JOB, rig.sizes.messages - long.messages))
        long.finish_cycle(old)
        old.start_profilers()
        for repeat in range(rig.sizes.repeats):
            new = _Conversation(f"new-{repeat}")
            new.finish_cycle(young)
            late, early = _cycles_in_turns((old, long), (young, new))
            _add_pair(samples, "late", late, early)
    _restarts(rig, folder, long, other, samples)
    for name in ("late", "warmed", "cold"):
        _check_sizes(samples, name)
    return samples


def _cycles_in_turns(*sides: tuple[Subject, _Conversation]) -> list[_Cost]:
    """One whole cycle of each side. They take turns by the message, so that a drift of the machine falls on all."""
    meters = [_Meter(sidecar, chat) for sidecar, chat in sides]
    unfinished = list(sides)
    while unfinished:
        unfinished = [(sidecar, chat) for sidecar, chat in unfinished if not chat.send(sidecar)]
    return [meter.per_message() for meter in meters]


def _restarts(rig: Rig, folder: Path, long: _Conversation, other: _Conversation, samples: Samples) -> None:
    """Compares the first message after a restart with the next few, whose requests are of nearly its size."""
    # The count varies, so that the restarts do not all come at one distance from the last snapshot.
    following_counts = itertools.cycle(range(3, 8))
    for name in ("warmed", "cold") * rig.sizes.conversation_restarts:
        costs: list[_Cost] = []
        # Where a compaction comes too soon to leave a message to compare with, the sample is taken again.
        while len(costs) < 2:
            with rig.killed_sidecar(folder) as sidecar:
                if name == "warmed":
                    other.send(sidecar, _WARM_UP_MESSAGES)
                costs = _costs_until_compaction(sidecar, long, 1 + next(following_counts))
        first, *following = costs
        cpu_ms = statistics.median(cost.cpu_ms for cost in following)
        tokens = statistics.median(cost.prompt_tokens for cost in following)
        _add_pair(samples, name, first, _Cost(cpu_ms, tokens))


def _costs_until_compaction(sidecar: Subject, chat: _Conversation, most_messages: int) -> list[_Cost]:
    costs = []
    for _ in range(most_messages):
        meter = _Meter(sidecar, chat)
        if chat.send(sidecar):
            break
        costs.append(meter.per_message())
    return costs


def _add_pair(samples: Samples, name: str, cost: _Cost, baseline: _Cost) -> None:
    samples[f"{name}.cpu_ms"].append(cost.cpu_ms)
    samples[f"{name}.tokens"].append(cost.prompt_tokens)
    samples[f"{name}.baseline_cpu_ms"].append(baseline.cpu_ms)
    samples[f"{name}.baseline_tokens"].append(baseline.prompt_tokens)
    samples[f"{name}.ratio"].append(cost.cpu_ms / baseline.cpu_ms)


def _check_sizes(samples: Samples, name: str) -> None:
    tokens = statistics.mean(samples[f"{name}.tokens"])
    baseline = statistics.mean(samples[f"{name}.baseline_tokens"])
    if abs(tokens / baseline - 1) > _SIZE_TOLERANCE:
        raise Failed(f"{name}: requests of {tokens:,.0f} tokens cannot be compared with those of {baseline:,.0f}")

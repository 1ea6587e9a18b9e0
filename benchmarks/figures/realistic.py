"""What a turn of a realistic conversation costs."""

import uuid
from collections import defaultdict

from benchmarks import realistic_workload, setups
from benchmarks.rig import Rig, Samples, Subject

_CHUNK_INTERVAL_MS = 2
# The lanes start this far apart, so that they are out of step as unrelated conversations are.
_STAGGER_MS = 13


class _Conversations:
    """Lanes that each hold one conversation after another, with as many lanes as a conversation has turns.

    Each lane is one turn ahead of the last. So a turn in every lane is one turn of each depth, and even a short sample
    costs what whole conversations do.
    """

    def __init__(self, subject: Subject, length: int) -> None:
        self._subject = subject
        self._length = length
        self._taken = [0] * length
        self._ids = [""] * length

    def warm_up(self) -> None:
        self._talk(list(range(self._length)), stream=False, interval_ms=0)
        if self._subject.stream:
            self.sample(1)
        self._subject.start_profilers()

    def reconnect(self) -> None:
        """Takes a hurried turn in each lane, which opens the connections that lapsed while other subjects ran."""
        self._talk([1] * self._length, stream=False, interval_ms=0)

    def sample(self, turns: int) -> dict[str, float]:
        return self._talk([turns] * self._length, stream=self._subject.stream, interval_ms=_CHUNK_INTERVAL_MS)

    def _talk(self, turns: list[int], *, stream: bool, interval_ms: int) -> dict[str, float]:
        lanes = [[self._next_turn(lane, interval_ms) for _ in range(count)] for lane, count in enumerate(turns)]
        return self._subject.measure("talk", lanes=lanes, stream=stream, stagger_ms=_STAGGER_MS if interval_ms else 0)

    def _next_turn(self, lane: int, interval_ms: int) -> dict[str, str]:
        turn = self._taken[lane] % self._length + 1
        self._taken[lane] += 1
        if turn == 1:
            self._ids[lane] = uuid.uuid4().hex[:16]
        key = f"{self._ids[lane]}-{turn}"
        prompt = realistic_workload.question(key, turn, interval_ms)
        return {"conversation": self._ids[lane], "key": key, "prompt": prompt}


def realistic(rig: Rig) -> Samples:
    samples: Samples = defaultdict(list)
    with rig.realistic().compared(setups.REALISTIC) as subjects:
        talks = {name: _Conversations(subject, rig.sizes.conversation_turns) for name, subject in subjects.items()}
        for talk in talks.values():
            talk.warm_up()
        for _ in range(rig.sizes.realistic_rounds):
            for name, talk in talks.items():
                if len(talks) > 1:
                    talk.reconnect()
                done = talk.sample(rig.sizes.realistic_turns)
                subjects[name].note_cpu(samples, name, done)
                samples[f"{name}.wall_ms"].append(done["seconds"] * 1000 / rig.sizes.realistic_turns)
    return samples

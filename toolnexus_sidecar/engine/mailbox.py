"""What waits for a session's next step. Callers and effects put things here, and never touch the session's state."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.reads import Read
from toolnexus_sidecar.core.step import Input
from toolnexus_sidecar.engine.refusals import store_unavailable

_LARGEST_BATCH = 256
_GATHER_SECONDS = 0.002


class EnvelopeKind(Enum):
    # It is answered from the state that is stored.
    READ = auto()
    # It is answered once its step is stored, and refused while the store fails.
    COMMAND = auto()
    # An effect's result. Nobody waits for it, and it is kept until it is stored.
    DELIVERY = auto()
    # It has a step to itself, which erases the session. Its answer is the uid of what was erased.
    ERASE = auto()


class Expire(NamedTuple):
    """Erases the session without loading it, if it has been idle since this time or longer."""

    idle_since: int


@dataclass(eq=False, slots=True)
class Envelope:
    kind: EnvelopeKind
    content: Input[Any] | Read[Any] | Expire
    future: asyncio.Future[Any] | None = None
    # Gets an answer that is no Refusal, before the session publishes or decides anything further.
    on_answer: Callable[[Any], None] | None = None
    # Where this is set, the content is only for the session with this uid, and not for a later one with its id.
    session_uid: str = ""
    # Its sender has taken it back.
    withdrawn: bool = False
    # On the monotonic clock.
    arrived: float = field(default_factory=lambda: time.monotonic())
    # What its rule gave, until the step is stored.
    answer: Any = None

    def is_for(self, session_uid: str) -> bool:
        return not self.withdrawn and self.session_uid in ("", session_uid)

    def settle(self, answer: Any) -> None:
        future = self.future
        if future is None:
            return
        # What a command has done stands though its caller has left, and may have to be logged.
        is_wanted = not future.done() or (future.cancelled() and self.kind is not EnvelopeKind.READ)
        if is_wanted and self.on_answer and not isinstance(answer, Refusal):
            self.on_answer(answer)
        if future.done():
            return
        if isinstance(answer, Refusal):
            future.set_exception(answer)
            # Its caller may be gone, and asyncio would then log an error that nobody has retrieved.
            future.exception()
        else:
            future.set_result(answer)


class Batch(NamedTuple):
    """What one step takes from the mailbox."""

    envelopes: list[Envelope]
    # False where the step only reads.
    writes: bool
    # Set where the step erases the session. That is then its only envelope.
    erasure: Envelope | None = None


def refuse(envelopes: Iterable[Envelope], refusal: Refusal) -> None:
    for envelope in envelopes:
        envelope.settle(refusal)


class Mailbox:
    def __init__(self, session_id: str, wake: Callable[[str], None]) -> None:
        """`wake` makes the session with the given id take its steps."""
        self.session_id = session_id
        self._wake = wake
        self.waiting: list[Envelope] = []
        # The deliveries that wait for the store to work again.
        self._parked: list[Envelope] = []
        # A step is wanted even where nothing waits.
        self._wants_write = False
        self._wants_read = False
        # What went wrong in a read of the session's history outside a step. The next step recovers from it.
        self._history_error: Exception | None = None
        self._gathering: asyncio.TimerHandle | None = None

    @property
    def wants_step(self) -> bool:
        return bool(self.waiting) or self._wants_write or self._wants_read

    @property
    def is_empty(self) -> bool:
        return not (self.wants_step or self._parked)

    def add(self, envelope: Envelope) -> None:
        self.waiting.append(envelope)
        self.wake()

    def add_and_gather(self, envelope: Envelope) -> None:
        """Waits a moment before the step, so that what else is about to come can share its commit."""
        self.waiting.append(envelope)
        self._gathering = self._gathering or asyncio.get_running_loop().call_later(_GATHER_SECONDS, self.wake)

    def deliver(self, given: Input[Any], session_uid: str = "") -> Envelope:
        envelope = Envelope(EnvelopeKind.DELIVERY, given, session_uid=session_uid)
        self.add(envelope)
        return envelope

    def request_write_step(self) -> None:
        """For a timer that is due, or for an effect that has got room."""
        self._wants_write = True
        self.wake()

    def request_read_step(self) -> None:
        """Such a step only catches up with the store."""
        self._wants_read = True
        self.wake()

    def note_history_error(self, error: Exception) -> None:
        self._history_error = error
        self.request_read_step()

    def raise_history_error(self) -> None:
        error = self._history_error
        self._history_error = None
        if error:
            raise error

    def wake(self) -> None:
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None
        self._wake(self.session_id)

    def take(self, *, writable: bool) -> Batch | None:
        """While the store is not writable, all but reads are put off. None where that leaves no step to take."""
        if writable and self._parked:
            self.waiting[:0] = self._parked
            self._parked = []
        envelopes: list[Envelope] = []
        writes = self._wants_write
        for envelope in self.waiting:
            if envelope.kind is EnvelopeKind.ERASE and not envelopes:
                # It has a step to itself, and is tried even on a full disk, which it may be the cure for.
                return Batch([self.waiting.pop(0)], writes=True, erasure=envelope)
            if envelope.kind is EnvelopeKind.ERASE or len(envelopes) == _LARGEST_BATCH:
                break
            envelopes.append(envelope)
            writes = writes or envelope.kind is not EnvelopeKind.READ
        del self.waiting[: len(envelopes)]
        wants_read = self._wants_read
        self._wants_write = self._wants_read = False
        if writable:
            return Batch(envelopes, writes)
        self.park_or_refuse([each for each in envelopes if each.kind is not EnvelopeKind.READ])
        reads = [each for each in envelopes if each.kind is EnvelopeKind.READ]
        return Batch(reads, writes=False) if reads or wants_read else None

    def retry(self, envelopes: list[Envelope]) -> None:
        """Their step was not stored, and is taken again."""
        self.waiting[:0] = envelopes
        self._wants_write = self._wants_read = True

    def park_or_refuse(self, envelopes: list[Envelope]) -> None:
        """The store is failing: callers are told so, and deliveries wait."""
        self._parked += [each for each in envelopes if each.kind is EnvelopeKind.DELIVERY]
        refuse(envelopes, store_unavailable())

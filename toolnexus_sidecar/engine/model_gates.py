"""The one way to a model for all of a process's tasks: choose among a turn's models, wait out a cool-down, get a slot.

A slot covers the request alone, so a parent never holds one for a child.
"""

import asyncio
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.state import Setbacks
from toolnexus_sidecar.core.values import Failure
from toolnexus_sidecar.engine.clock import Clock
from toolnexus_sidecar.engine.cool_down import CoolDown
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.models.errors import ModelError
from toolnexus_sidecar.models.retries import LONGEST_WAIT_MS, RetryPolicy


@dataclass(eq=False, slots=True)
class Ticket:
    """One request's claim on a model. It is ready once it has a slot, or a reason why it will get none in time."""

    policy: RetryPolicy
    # Those of its turn, before this request.
    setbacks: Setbacks
    deadline: int
    on_ready: Callable[[], None]
    # The model that it has a slot of, or waits for.
    model: str = ""
    refusal: Failure | None = None
    # From 0 to 1: how late it comes back after a cool-down.
    jitter: float = field(default_factory=random.random)
    admitted_time: int = 0
    # Since when cool-downs have held it back, with no request of the model succeeding in between. Zero where none has.
    held_time: int = 0
    has_slot: bool = False
    timer: asyncio.TimerHandle | None = None

    @property
    def models(self) -> tuple[str, ...]:
        """Those that it may go to, in order of preference."""
        return self.policy.models_for(self.setbacks)

    @property
    def troubled_since(self) -> int:
        return self.setbacks.since or self.held_time


@dataclass(slots=True)
class _Gate:
    free_slots: int
    cool_down: CoolDown
    # An ordered set of those that wait for a slot.
    queue: dict[Ticket, None] = field(default_factory=dict)


class ModelGates:
    def __init__(self, models: Mapping[str, Model], clock: Clock) -> None:
        configs = {name: model.config for name, model in models.items()}
        self.policies = {name: RetryPolicy(name, configs) for name in configs}
        self._gates = {name: _Gate(each.max_concurrent_requests, CoolDown(each)) for name, each in configs.items()}
        self._clock = clock

    def first_choice(self, models: tuple[str, ...], jitter: float = 0) -> str:
        """The first that is not cooling down or, where all are, the one that is back soonest."""
        if len(models) == 1:
            return models[0]
        now = self._clock.now()
        return min(models, key=lambda name: max(self._gates[name].cool_down.avoided_until(jitter), now))

    def enter(self, ticket: Ticket) -> bool:
        """True where the ticket is ready now. Otherwise its `on_ready` is called when it is."""
        now = self._clock.now()
        ticket.model = self.first_choice(ticket.models, ticket.jitter)
        gate = self._gates[ticket.model]
        if gate.cool_down.success_time > ticket.held_time:
            # The model serves, so this is a queue and no outage, however long it takes.
            ticket.held_time = 0
        if gate.cool_down.avoided_until(ticket.jitter) > now:
            ticket.held_time = ticket.held_time or now
            if (held_until := self._held_until(ticket, gate.cool_down, now)) is None:
                message = f'the model "{ticket.model}" is cooling down for longer than the task can wait'
                cause = gate.cool_down.cause
                ticket.refusal = Failure(Code.MODEL_UNAVAILABLE, f"{message}: {cause.message}", cause.http_status)
                return True
            if held_until > now:
                delay = (held_until - now + 1) / 1000
                ticket.timer = asyncio.get_running_loop().call_later(delay, self._enter_again, ticket)
                return False
        if not gate.free_slots:
            gate.queue[ticket] = None
            return False
        gate.free_slots -= 1
        ticket.has_slot, ticket.admitted_time = True, now
        return True

    @staticmethod
    def _held_until(ticket: Ticket, cool_down: CoolDown, now: int) -> int | None:
        """None where the provider asked for a longer wait than the ticket has time for."""
        asked, guessed = cool_down.asked, cool_down.guessed
        patient_until = ticket.troubled_since + ticket.policy.patience_ms(ticket.model, ticket.setbacks)
        latest = min(ticket.deadline - 1, max(ticket.held_time + LONGEST_WAIT_MS, patient_until))
        if asked.until > max(now, latest):
            return None
        # Our own guess is no reason to fail. A turn that is out of patience sits out one pause, and is then sent.
        guessed_end = min(guessed.end(ticket.jitter), max(patient_until, ticket.held_time + guessed.longest_ms))
        ends = (asked.end(ticket.jitter), guessed_end)
        return max(asked.until, *(end for end in ends if end < ticket.deadline), now)

    def _enter_again(self, ticket: Ticket) -> None:
        ticket.timer = None
        if self.enter(ticket):
            ticket.on_ready()

    def leave(self, ticket: Ticket) -> None:
        """For a ticket that has a slot, waits, or has left already."""
        gate = self._gates[ticket.model]
        gate.queue.pop(ticket, None)
        if ticket.timer:
            ticket.timer.cancel()
            ticket.timer = None
        if ticket.has_slot:
            ticket.has_slot = False
            gate.free_slots += 1
            while gate.queue and gate.free_slots:
                del gate.queue[following := next(iter(gate.queue))]
                self._enter_again(following)

    def succeeded(self, ticket: Ticket) -> None:
        self._gates[ticket.model].cool_down.succeeded(ticket.admitted_time, self._clock.now())

    def failed(self, ticket: Ticket, error: ModelError, failure: Failure) -> None:
        """To be called before the ticket leaves, so that its slot does not send the next one into the same limit."""
        gate = self._gates[ticket.model]
        if gate.cool_down.failed(error, failure, ticket.admitted_time, self._clock.now()):
            # Those in the queue may have a fallback to go to, or no time to wait.
            waiting, gate.queue = gate.queue, {}
            for each in waiting:
                self._enter_again(each)

"""The one place that admits a model request: choose its model, wait out a cool-down, get funds, a slot and memory.

A slot covers the request alone, so a parent never holds one for a child, and no request holds one while it waits for
funds. Where requests must wait for a slot, sessions take turns. All times here are by the steady clock.
"""

import asyncio
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.rules.turns import Retry
from toolnexus_sidecar.core.state import Setbacks
from toolnexus_sidecar.core.values import Failure
from toolnexus_sidecar.engine.clock import SteadyClock
from toolnexus_sidecar.engine.effects.cool_down import CoolDown
from toolnexus_sidecar.engine.funds.funds import Funds
from toolnexus_sidecar.engine.funds.ledger import Claim
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.models.errors import ModelError
from toolnexus_sidecar.models.retries import LONGEST_WAIT_MS, RetryPolicy
from toolnexus_sidecar.tools.fair_queue import FairQueue


@dataclass(eq=False, slots=True)
class ModelTicket:
    """One request's claim on a model. It is ready once it has a slot, or a reason why it will get none in time."""

    policy: RetryPolicy
    # How the earlier requests of its turn failed.
    setbacks: Setbacks
    deadline: int
    on_ready: Callable[[], None]
    # Called, with the reason, each time that a cool-down holds it back.
    on_held: Callable[[Failure], None]
    session_id: str = ""
    # About how much memory the request takes while it is in flight.
    request_bytes: int = 0
    # Set where an account pays for it.
    claim: Claim | None = None
    # The model that it has a slot of, or waits for.
    model: str = ""
    refusal: Failure | None = None
    # From 0 to 1: how late it comes back after a cool-down.
    jitter: float = field(default_factory=random.random)
    admitted_time: int = 0
    # Since when cool-downs have held it back, with no request of the model succeeding in between. Zero where none has.
    held_time: int = 0
    # The gate of `model` and, once it has had a slot there, the model as the config had it then.
    gate: "_Gate | None" = None
    target: Model | None = None
    has_slot: bool = False

    @property
    def models(self) -> tuple[str, ...]:
        """Those that it may go to, in order of preference."""
        return self.policy.models_for(self.setbacks)

    @property
    def troubled_since(self) -> int:
        return self.setbacks.since or self.held_time


@dataclass(slots=True)
class _Gate:
    model: Model
    cool_down: CoolDown
    slots_taken: int = 0
    # The tickets that wait for a slot.
    queue: FairQueue[ModelTicket] = field(default_factory=FairQueue)

    @property
    def has_free_slot(self) -> bool:
        return self.slots_taken < self.model.config.max_concurrent_requests


def model_gone(name: str) -> Failure:
    return Failure(Code.NOT_FOUND, f'the model "{name}" is no longer in the config')


class ModelGates:
    def __init__(
        self, models: Mapping[str, Model], clock: SteadyClock, room_bytes: Callable[[], int], funds: Funds
    ) -> None:
        """`room_bytes` gives the size that all the requests in flight may have together."""
        self._gates: dict[str, _Gate] = {}
        self._clock = clock
        self._funds = funds
        self._room_bytes = room_bytes
        self._bytes_in_flight = 0
        self._with_slots: set[ModelTicket] = set()
        # The tickets that would have a slot, and wait for other requests to end and free their memory.
        self._memory_queue = FairQueue[ModelTicket]()
        # Those that wait out a cool-down.
        self._held: dict[ModelTicket, asyncio.TimerHandle] = {}
        self.set_models(models)

    def set_models(self, models: Mapping[str, Model]) -> None:
        """A ticket that has a slot keeps the model that it got. Those that wait choose again."""
        configs = {name: model.config for name, model in models.items()}
        self.policies = {name: RetryPolicy(name, configs) for name in configs}
        before = self._gates
        self._gates = {name: before.get(name) or _Gate(model, CoolDown(model.config)) for name, model in models.items()}
        for name, gate in self._gates.items():
            gate.model = models[name]
            gate.cool_down = gate.cool_down.under(configs[name])
        for gate in before.values():
            self._empty_queue(gate)
        for ticket in list(self._held):
            self._enter_again(ticket)

    def models_in_use(self) -> set[Model | None]:
        return {ticket.target for ticket in self._with_slots}

    def first_choice(self, models: tuple[str, ...], jitter: float = 0) -> str:
        """The first that is not cooling down or, where all are, the one that is back soonest."""
        if len(models) == 1:
            return models[0]
        now = self._clock.now()
        return min(models, key=lambda name: max(self._gates[name].cool_down.avoided_until(jitter), now))

    def cooling_down(self) -> dict[str, bool]:
        now = self._clock.now()
        return {name: gate.cool_down.avoided_until(0) > now for name, gate in self._gates.items()}

    def enter(self, ticket: ModelTicket, *, has_waited_for_memory: bool = False) -> bool:
        """True where the ticket is ready now. Otherwise its `on_ready` is called when it is."""
        now = self._clock.now()
        if not self._renew_policy(ticket):
            ticket.refusal = model_gone(ticket.policy.models[0])
            return True
        ticket.model = self.first_choice(ticket.models, ticket.jitter)
        ticket.gate = gate = self._gates[ticket.model]
        if gate.cool_down.success_time > ticket.held_time:
            # The model serves, so this is a queue and no outage, however long it takes.
            ticket.held_time = 0
        if gate.cool_down.avoided_until(ticket.jitter) > now:
            ticket.held_time = ticket.held_time or now
            if (held_until := self._held_until(ticket, gate.cool_down, now)) is None:
                message = f'the model "{ticket.model}" is cooling down for longer than the task can wait'
                ticket.refusal = gate.cool_down.explained(message)
                return True
            if held_until > now:
                # Those behind it in its account's queue may have a model that serves.
                self._withdraw_claim(ticket)
                delay = (held_until - now + 1) / 1000
                self._held[ticket] = asyncio.get_running_loop().call_later(delay, self._enter_again, ticket)
                ticket.on_held(gate.cool_down.explained(f'the model "{ticket.model}" is cooling down'))
                return False
        if claim := ticket.claim:
            # It keeps its funds while it waits for a slot, so that its account's other requests can pass it.
            if not self._funds.offer(claim, ticket.model, gate.model):
                claim.resume = partial(self._enter_again, ticket)
                return False
            if isinstance(claim.verdict, Failure):
                return True
        if not gate.has_free_slot:
            gate.queue.add(ticket.session_id, ticket)
            return False
        if not has_waited_for_memory and (self._memory_queue or not self._fits_in_memory(ticket)):
            self._memory_queue.add(ticket.session_id, ticket)
            return False
        gate.slots_taken += 1
        self._bytes_in_flight += ticket.request_bytes
        self._with_slots.add(ticket)
        ticket.has_slot = True
        ticket.target = gate.model
        ticket.admitted_time = now
        return True

    def _renew_policy(self, ticket: ModelTicket) -> bool:
        """A reload may have changed it. False where the config no longer has the ticket's first model."""
        policy = self.policies.get(ticket.policy.models[0])
        ticket.policy = policy or ticket.policy
        return policy is not None

    def _end_hold(self, ticket: ModelTicket) -> None:
        if timer := self._held.pop(ticket, None):
            timer.cancel()

    def _withdraw_claim(self, ticket: ModelTicket) -> None:
        if ticket.claim:
            self._funds.withdraw(ticket.claim)

    def _fits_in_memory(self, ticket: ModelTicket) -> bool:
        """A request that is alone always does, so that no size stops a task for good."""
        return not self._bytes_in_flight or self._bytes_in_flight + ticket.request_bytes <= self._room_bytes()

    @staticmethod
    def _held_until(ticket: ModelTicket, cool_down: CoolDown, now: int) -> int | None:
        """None where the provider asked for a longer wait than the ticket has time for."""
        asked = cool_down.asked
        guessed = cool_down.guessed
        patient_until = ticket.troubled_since + ticket.policy.patience_ms(ticket.model, ticket.setbacks)
        latest = min(ticket.deadline - 1, max(ticket.held_time + LONGEST_WAIT_MS, patient_until))
        if asked.until > max(now, latest):
            return None
        # Our own guess is no reason to fail. A turn that is out of patience sits out one pause, and is then sent.
        guessed_end = min(guessed.end(ticket.jitter), max(patient_until, ticket.held_time + guessed.longest_ms))
        ends = (asked.end(ticket.jitter), guessed_end)
        return max(asked.until, *(end for end in ends if end < ticket.deadline), now)

    def _enter_again(self, ticket: ModelTicket, *, has_waited_for_memory: bool = False) -> None:
        self._end_hold(ticket)
        if self.enter(ticket, has_waited_for_memory=has_waited_for_memory):
            ticket.on_ready()

    def leave(self, ticket: ModelTicket) -> None:
        """For a ticket that has a slot, waits, or has left already."""
        gate = ticket.gate
        assert gate is not None
        gate.queue.discard(ticket.session_id, ticket)
        self._memory_queue.discard(ticket.session_id, ticket)
        self._withdraw_claim(ticket)
        self._end_hold(ticket)
        if ticket.has_slot:
            ticket.has_slot = False
            self._with_slots.remove(ticket)
            gate.slots_taken -= 1
            self._bytes_in_flight -= ticket.request_bytes
        while gate.queue and gate.has_free_slot:
            self._enter_again(gate.queue.pop())
        while self._memory_queue and self._fits_in_memory(self._memory_queue.first()):
            self._enter_again(self._memory_queue.pop(), has_waited_for_memory=True)

    def _gate_to_tell(self, ticket: ModelTicket) -> _Gate | None:
        """None where a reload has replaced the model that its request went to."""
        gate = self._gates.get(ticket.model)
        return gate if gate and gate.model is ticket.target else None

    def succeeded(self, ticket: ModelTicket) -> None:
        if gate := self._gate_to_tell(ticket):
            gate.cool_down.succeeded(ticket.admitted_time, self._clock.now())

    def failed(self, ticket: ModelTicket, error: ModelError, failure: Failure) -> None:
        """To be called before the ticket leaves, so that its slot does not send the next one into the same limit."""
        gate = self._gate_to_tell(ticket)
        if gate and gate.cool_down.failed(error, failure, ticket.admitted_time, self._clock.now()):
            # Those in the queue may have a fallback to go to, or no time to wait.
            self._empty_queue(gate)

    def _empty_queue(self, gate: _Gate) -> None:
        waiting = gate.queue
        gate.queue = FairQueue()
        while waiting:
            self._enter_again(waiting.pop())

    def retry_after(self, ticket: ModelTicket, error: ModelError) -> Retry | None:
        """When and where the turn of a request that failed is tried next. None where its task fails."""
        if not self._renew_policy(ticket):
            return None
        earlier = ticket.setbacks._replace(since=ticket.troubled_since)
        now = self._clock.now()
        return ticket.policy.after_failure(ticket.model, error, earlier, now, ticket.deadline, self.first_choice)

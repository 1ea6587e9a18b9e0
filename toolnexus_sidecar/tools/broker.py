"""Matches invocations with the workers that serve their tools. Where they must wait, sessions take turns."""

import math
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, Protocol

from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.views import Job
from toolnexus_sidecar.schemas.compatibility import is_compatible
from toolnexus_sidecar.tools.fair_queue import FairQueue, new_turn


class Worker(ABC):
    """Something that runs tools, for as long as it is attached."""

    def __init__(self, tools: Iterable[ToolSpec], capacity: int = 0) -> None:
        self.tools = {tool.name: tool for tool in tools}
        # Zero means no cap.
        self.capacity = capacity
        self.tickets: set[ToolTicket] = set()
        self.last_chosen = 0
        self.detached = False

    @property
    def room(self) -> float:
        return self.capacity - len(self.tickets) if self.capacity else math.inf

    @abstractmethod
    def start(self, job: Job) -> None: ...

    @abstractmethod
    def cancel(self, invocation_id: str, reason: Code) -> None: ...

    @abstractmethod
    def take_back(self, invocation_id: str) -> bool:
        """True where the job had not left the sidecar, and now never will."""


class Holder(Protocol):
    """The session of a ticket."""

    def assigned(self, ticket: "ToolTicket") -> None:
        """A ticket that had to wait has a worker now."""

    def abandoned(self, ticket: "ToolTicket", *, delivered: bool) -> None:
        """The worker of a ticket whose dispatch was recorded is gone."""

    def never_arrived(self, ticket: "ToolTicket") -> None:
        """The worker that abandoned a ticket has come back, and says that its job did not reach it."""

    def outdated(self, ticket: "ToolTicket") -> None:
        """A ticket has left its queue, since only other versions of its tool are served."""


class Need(NamedTuple):
    """What an invocation asks of a worker. Tickets with the same need wait in one queue."""

    # The tool as the task saw it.
    spec: ToolSpec
    is_approved: bool = False
    # The tool may have run, so only a worker whose tool is idempotent may take it.
    is_repeat: bool = False

    def is_same_tool(self, offered: ToolSpec) -> bool:
        spec = self.spec
        if (offered.source, offered.version) != (spec.source, spec.version):
            return False
        return (
            bool(spec.version)
            or not self.is_approved
            or is_compatible(spec.input_schema_json, offered.input_schema_json)
        )


@dataclass(eq=False, slots=True)
class ToolTicket:
    """An open invocation, as this process deals with it."""

    id: str
    need: Need
    session_id: str
    holder: Holder
    # The attempt that was recorded as dispatched, or zero.
    attempt: int = 0
    # Its job was handed to a worker.
    started: bool = False
    worker: Worker | None = None
    earlier_attempts: int = 0
    # Until this time on the monotonic clock, it waits for a worker with the schema that the model saw.
    any_schema_from: float = 0.0
    # Another replica drives its session.
    foreign: bool = False
    # Counts up in the order in which tickets were placed.
    serial: int = 0


class Broker:
    def __init__(self) -> None:
        self._workers: dict[str, list[Worker]] = {}
        self._queues: dict[Need, FairQueue[ToolTicket]] = {}
        self._serials = count(1)

    def room(self, uncapped: int) -> dict[str, int]:
        """For each tool that is served: its workers' free places, less the sessions of other replicas that wait here.

        A worker without a cap counts as having `uncapped` free places.
        """
        room = {
            name: sum(each.capacity - len(each.tickets) if each.capacity else uncapped for each in workers)
            for name, workers in self._workers.items()
        }
        for need, queue in self._queues.items():
            if need.spec.name in room:
                room[need.spec.name] -= sum(ticket.foreign for _, ticket in queue.firsts())
        return room

    def worker_count(self, name: str) -> int:
        return len(self._workers.get(name, ()))

    def waiting_calls(self) -> dict[str, int]:
        waiting = Counter[str]()
        for need, queue in self._queues.items():
            waiting[need.spec.name] += sum(1 for _ in queue)
        return waiting

    def attach(self, worker: Worker) -> None:
        for name in worker.tools:
            self._workers.setdefault(name, []).append(worker)
        self.serve_queues()

    def retire(self, worker: Worker) -> None:
        """The worker gets no more tickets, and keeps those that it has."""
        for name in worker.tools:
            if worker in (workers := self._workers.get(name, [])):
                workers.remove(worker)
                if not workers:
                    del self._workers[name]
        worker.tools = {}

    def drain(self, worker: Worker) -> None:
        """The worker gets no more tickets, and keeps only those whose jobs it has been handed."""
        self.retire(worker)
        self._take_away(worker, {ticket for ticket in worker.tickets if not ticket.started})

    def detach(self, worker: Worker) -> None:
        self.retire(worker)
        worker.detached = True
        self._take_away(worker, worker.tickets)

    def _take_away(self, worker: Worker, tickets: set[ToolTicket]) -> None:
        worker.tickets = worker.tickets - tickets
        for ticket in sorted(tickets, key=lambda ticket: ticket.serial):
            ticket.worker = None
            if ticket.attempt:
                ticket.holder.abandoned(ticket, delivered=ticket.started and not worker.take_back(ticket.id))
            else:
                self._enqueue(ticket)
        self.serve_queues()

    def place(self, ticket: ToolTicket) -> bool:
        """Gives the ticket a worker, or else a place in the queue."""
        ticket.serial = next(self._serials)
        if ticket.need not in self._queues and (worker := self._choose(ticket)):
            self.give(ticket, worker)
            return True
        self._enqueue(ticket)
        return False

    def give(self, ticket: ToolTicket, worker: Worker) -> None:
        ticket.worker = worker
        worker.last_chosen = next(self._serials)
        worker.tickets.add(ticket)

    def release(self, ticket: ToolTicket) -> None:
        if worker := ticket.worker:
            ticket.worker = None
            worker.tickets.discard(ticket)
            if worker.capacity:
                self.serve_queues()
        else:
            self._dequeue(ticket)

    def _enqueue(self, ticket: ToolTicket) -> None:
        self._queues.setdefault(ticket.need, FairQueue()).add(ticket.session_id, ticket)

    def _dequeue(self, ticket: ToolTicket) -> None:
        if (queue := self._queues.get(ticket.need)) is not None:
            queue.discard(ticket.session_id, ticket)
            if not queue:
                del self._queues[ticket.need]

    def _workers_for(self, need: Need) -> list[Worker]:
        name = need.spec.name
        return [each for each in self._workers.get(name, ()) if need.is_same_tool(each.tools[name])]

    def unmet_needs(self) -> Iterator[Need]:
        """Those of the waiting tickets whose tool no worker here has in the right version."""
        return (need for need in list(self._queues) if not self._workers_for(need))

    def give_up(self, need: Need) -> None:
        """Nobody will meet this need. Tickets that are still left to the hosts of other processes go on waiting."""
        now = time.monotonic()
        for ticket in list(self._queues[need]):
            if now >= ticket.any_schema_from:
                self._dequeue(ticket)
                ticket.holder.outdated(ticket)

    def _choose(self, ticket: ToolTicket) -> Worker | None:
        """While any worker has the schema that the model saw, the call waits for room on one of those."""
        spec = ticket.need.spec
        workers = self._workers_for(ticket.need)
        if ticket.need.is_repeat:
            workers = [each for each in workers if each.tools[spec.name].idempotent]
        same = [each for each in workers if each.tools[spec.name].input_schema_json == spec.input_schema_json]
        if same or time.monotonic() < ticket.any_schema_from:
            workers = same
        best = min(workers, key=lambda worker: (-worker.room, len(worker.tickets), worker.last_chosen), default=None)
        return best if best and best.room > 0 else None

    def serve_queues(self) -> None:
        while self._queues and (match := self._next_match()):
            ticket, worker = match
            self._dequeue(ticket)
            # A host's places are shared by all its tools, so the session's turn ends in every queue.
            turn = new_turn()
            for queue in self._queues.values():
                queue.send_to_back(ticket.session_id, turn)
            self.give(ticket, worker)
            ticket.holder.assigned(ticket)

    def _next_match(self) -> tuple[ToolTicket, Worker] | None:
        """Among the first tickets of all queues, the one whose turn is earliest and that a worker has room for."""
        firsts = [next(queue.firsts()) for queue in self._queues.values()]
        for _, ticket in sorted(firsts, key=lambda first: (first[0], first[1].serial)):
            if worker := self._choose(ticket):
                return ticket, worker
        return None

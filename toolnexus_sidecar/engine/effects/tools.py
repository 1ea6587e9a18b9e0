"""One session's invocations. Each gets a worker, is recorded as dispatched, and only then is handed over."""

import asyncio
import time
from collections.abc import Iterator, Mapping

from toolnexus_sidecar.core.definitions import HOST_SOURCE
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.rules.invocations import AttemptLost, Dispatch, ToolChanged
from toolnexus_sidecar.core.views import Job
from toolnexus_sidecar.core.work import EndedInvocation, OpenInvocation
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.mailbox import Envelope, Mailbox
from toolnexus_sidecar.store.errors import StoreFailed
from toolnexus_sidecar.tools.broker import Need, ToolTicket, Worker

_Statuses = Mapping[str, OpenInvocation | EndedInvocation]


class ToolEffects:
    """An orphan is a dispatched invocation that no worker here has. Only the session's driver looks out for those."""

    def __init__(self, context: Context, mailbox: Mailbox) -> None:
        self._context = context
        self._mailbox = mailbox
        self._broker = context.broker
        self._tickets: dict[str, ToolTicket] = {}
        # An ordered set of the tickets that have a worker, and whose dispatch has yet to be recorded.
        self._assigned: dict[ToolTicket, None] = {}
        # For each orphan, the wait after which it is lost.
        self._graces: dict[ToolTicket, asyncio.Task[None]] = {}
        # The delivery that says that a ticket is lost or outdated.
        self._deliveries: dict[ToolTicket, Envelope] = {}
        # The attempts that a failed step dispatched, by invocation. That step may have been stored all the same.
        self._unsent: dict[str, int] = {}

    @property
    def busy(self) -> bool:
        return any(ticket.worker or ticket.attempt for ticket in self._tickets.values())

    @property
    def open_count(self) -> int:
        return len(self._tickets)

    def invocation_ids(self) -> list[str]:
        return [*self._tickets, *self._unsent]

    def running(self) -> Iterator[str]:
        """The ids of the invocations that workers of this process have."""
        return (ticket.id for ticket in self._tickets.values() if ticket.worker and ticket.attempt)

    # What the broker and hosts say

    def assigned(self, ticket: ToolTicket) -> None:
        self._assigned[ticket] = None
        self._mailbox.request_write_step()

    def abandoned(self, ticket: ToolTicket, *, delivered: bool) -> None:
        if delivered:
            self._start_grace(ticket)
        else:
            self._deliver_loss(ticket, delivered=False)

    def never_arrived(self, ticket: ToolTicket) -> None:
        # It has no grace any more where it has ended or was claimed.
        if ticket not in self._deliveries and (grace := self._graces.pop(ticket, None)):
            grace.cancel()
            self._deliver_loss(ticket, delivered=False)

    def outdated(self, ticket: ToolTicket) -> None:
        self._deliveries[ticket] = self._mailbox.deliver(ToolChanged(ticket.id))

    def claim(self, statuses: _Statuses, worker: Worker) -> None:
        """A host that has reconnected is still running these invocations. It must cancel those that have ended."""
        for invocation_id, status in statuses.items():
            ticket = self._tickets.get(invocation_id)
            is_being_dispatched = ticket is not None and ticket.attempt and not ticket.started
            if isinstance(status, EndedInvocation):
                worker.cancel(invocation_id, status.cancel_reason or Code.TOOL_CANCELLED)
            elif status.spec.source != HOST_SOURCE:
                worker.cancel(invocation_id, Code.TOOL_CANCELLED)
            elif status.running and not worker.detached and not is_being_dispatched:
                if ticket:
                    self._drop(ticket)
                self._broker.give(self._adopt(invocation_id, status), worker)

    # Before the commit

    def seek_room(self, statuses: _Statuses, *, driving: bool) -> None:
        for invocation_id, status in statuses.items():
            unsent_attempt = self._unsent.pop(invocation_id, 0)
            if isinstance(status, EndedInvocation):
                continue
            if (ticket := self._tickets.get(invocation_id)) and not _is_current(ticket, status):
                self._drop(ticket)
            if invocation_id in self._tickets:
                continue
            if not status.running:
                self._place(invocation_id, status, driving=driving)
            elif (status.attempt, status.sender) == (unsent_attempt, self._context.sender):
                self._deliver_loss(self._adopt(invocation_id, status), delivered=False)
            elif driving:
                self._start_grace(self._adopt(invocation_id, status))

    def _place(self, invocation_id: str, status: OpenInvocation, *, driving: bool) -> None:
        context = self._context
        waited_seconds = (context.clock.now() - status.open_time) / 1000
        self._tickets[invocation_id] = ticket = ToolTicket(
            invocation_id,
            Need(status.spec, status.is_approved, is_repeat=status.attempt > 0),
            self._mailbox.session_id,
            self,
            earlier_attempts=status.attempt,
            any_schema_from=time.monotonic() - waited_seconds + context.cluster.schema_patience_seconds,
            foreign=not driving,
        )
        if self._broker.place(ticket):
            self._assigned[ticket] = None

    def _adopt(self, invocation_id: str, status: OpenInvocation) -> ToolTicket:
        """Makes the ticket of an invocation that is dispatched already."""
        ticket = ToolTicket(
            invocation_id, Need(status.spec), self._mailbox.session_id, self, status.attempt, started=True
        )
        self._tickets[invocation_id] = ticket
        return ticket

    @property
    def has_grants(self) -> bool:
        return bool(self._assigned)

    def take_grants(self, *, driving: bool) -> list[Dispatch]:
        assigned = self._assigned
        self._assigned = {}
        grants = []
        for ticket in assigned:
            if ticket.worker is None:
                # Its worker has gone, and it is back in the queue.
                continue
            if self._context.draining and not driving:
                # A replica that drains would never run out of work if it served the sessions of others.
                self._drop(ticket)
                continue
            offered = ticket.worker.tools.get(ticket.need.spec.name)
            ticket.attempt = ticket.earlier_attempts + 1
            grants.append(Dispatch(ticket.id, offered is not None and offered.idempotent, self._context.sender))
        return grants

    # After the commit

    def end_finished(self, statuses: _Statuses) -> None:
        for invocation_id, status in statuses.items():
            if isinstance(status, EndedInvocation) and (ticket := self._tickets.get(invocation_id)):
                self._end(ticket, status.cancel_reason)

    def start(self, job: Job) -> None:
        ticket = self._tickets.get(job.id)
        if ticket and ticket.worker and ticket.attempt and not ticket.started:
            ticket.started = True
            ticket.worker.start(job)

    def forget_step(self) -> None:
        for ticket in [ticket for ticket in self._tickets.values() if not ticket.started]:
            self._drop(ticket)
            if ticket.attempt:
                self._unsent[ticket.id] = ticket.attempt

    def stop(self) -> None:
        """Hosts keep what they run, and can claim it on whichever process goes on. That sends the rest."""
        for ticket in list(self._tickets.values()):
            is_unsent = not ticket.started or (ticket.worker is not None and ticket.worker.take_back(ticket.id))
            self._drop(ticket)
            if ticket.attempt and is_unsent:
                self._mailbox.deliver(AttemptLost(ticket.id, ticket.attempt, False, self._context.sender))

    def cancel_all(self) -> None:
        for ticket in list(self._tickets.values()):
            self._end(ticket, Code.TOOL_CANCELLED)

    def _end(self, ticket: ToolTicket, cancel_reason: Code | None) -> None:
        if ticket.worker and ticket.started and cancel_reason:
            ticket.worker.cancel(ticket.id, cancel_reason)
        self._drop(ticket)

    def _drop(self, ticket: ToolTicket) -> None:
        del self._tickets[ticket.id]
        self._broker.release(ticket)
        self._assigned.pop(ticket, None)
        if grace := self._graces.pop(ticket, None):
            grace.cancel()
        if delivery := self._deliveries.pop(ticket, None):
            delivery.withdrawn = True

    # Orphans

    def _start_grace(self, ticket: ToolTicket) -> None:
        self._graces[ticket] = asyncio.create_task(self._wait_out_grace(ticket))

    async def _wait_out_grace(self, ticket: ToolTicket) -> None:
        context = self._context
        # A source's call cannot outlive the process that made it.
        is_hosts = ticket.need.spec.source == HOST_SOURCE
        left = grace = context.host_grace_seconds if is_hosts else context.cluster.least_grace_seconds
        while left > 0:
            await asyncio.sleep(max(left, 0.01))
            # Time in which the host could not have got through does not count.
            left = grace - context.health.steady_for()
            if left <= 0:
                try:
                    left = await context.cluster.seconds_held_elsewhere(ticket.id)
                except StoreFailed as error:
                    context.health.failed(error)
                    left = grace
        self._deliver_loss(ticket, delivered=True)

    def _deliver_loss(self, ticket: ToolTicket, *, delivered: bool) -> None:
        loss = AttemptLost(ticket.id, ticket.attempt, delivered, self._context.sender)
        self._deliveries[ticket] = self._mailbox.deliver(loss)


def _is_current(ticket: ToolTicket, status: OpenInvocation) -> bool:
    if status.running:
        return ticket.attempt == status.attempt
    return not ticket.attempt and ticket.earlier_attempts == status.attempt

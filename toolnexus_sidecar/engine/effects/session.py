"""All the effects of one session, as its steps deal with them."""

from collections.abc import Iterator

from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.ready import Ready
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.step import Input
from toolnexus_sidecar.core.views import Job
from toolnexus_sidecar.core.work import Work, open_work, work_of
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.effects.models import ModelEffects
from toolnexus_sidecar.engine.effects.plans import PlanEffects
from toolnexus_sidecar.engine.effects.tools import ToolEffects
from toolnexus_sidecar.engine.mailbox import Mailbox
from toolnexus_sidecar.engine.watch.audience import Audience


class Effects:
    """Only the process that drives a session makes its model requests. Any process dispatches to its own hosts."""

    def __init__(self, context: Context, mailbox: Mailbox, audience: Audience) -> None:
        self._context = context
        self._mailbox = mailbox
        self.models = ModelEffects(context, mailbox, audience)
        self.tools = ToolEffects(context, mailbox)
        self._plans = PlanEffects(context, mailbox)

    def needs(self) -> Iterator[HistoryKey]:
        """The history that `all_work` looks at."""
        yield from (HistoryKey(Kind.TASK, *task_id) for task_id in self.models.task_ids())
        yield from (HistoryKey(Kind.INVOCATION, invocation_id) for invocation_id in self.tools.invocation_ids())

    def all_work(self, session: Session) -> Work:
        """What is open in the session, and what is in hand here and may have ended."""
        work = open_work(session)
        in_hand = work_of(session, self.models.task_ids(), self.tools.invocation_ids())
        return Work(work.turns | in_hand.turns, work.invocations | in_hand.invocations)

    def follow(self, work: Work, *, driving: bool) -> None:
        """Brings the effects into line with stored work: ends what has finished, and seeks room for the rest."""
        self._end_finished(work)
        self._seek_room(work, driving=driving)
        if driving:
            self._plans.follow(work.turns)

    def _seek_room(self, work: Work, *, driving: bool) -> None:
        """Gets a ticket for whatever has none. Nothing leaves the process, so the work need not be stored yet."""
        if work.invocations:
            self.tools.seek_room(work.invocations, driving=driving)
        if driving:
            self.models.seek_room(work.turns)

    def grants_for(self, work: Work, *, driving: bool) -> list[Input[None]]:
        """Seeks room for the work, and gives the inputs that record all that there is room for by now."""
        self._seek_room(work, driving=driving)
        grants: list[Input[None]] = []
        if self.tools.has_grants:
            grants += self.tools.take_grants(driving=driving)
        if self.models.has_grants:
            grants += self.models.take_grants()
        return grants

    def act(self, session: Session, ready: Ready, *, driving: bool) -> None:
        """The step is stored: ends what it has ended, and sends what it has recorded."""
        self._end_finished(ready.work)
        if driving:
            for request in ready.model_requests:
                self.models.send(request)
            self._plans.follow(ready.work.turns)
        else:
            self.stop_driving()
        for job in ready.jobs:
            self.tools.start(self._traced(session, job))
        if (self.models.has_grants or self.tools.has_grants) and not self._context.stopped:
            self._mailbox.request_write_step()

    def stop_driving(self) -> None:
        self.models.stop()
        self._plans.stop()

    def forget_step(self) -> None:
        """The step was not stored, so what it recorded must not be sent."""
        self.models.forget_step()
        # The session is loaded again, and then asks anew for the plans that it lacks.
        self._plans.stop()
        self.tools.forget_step()

    def _end_finished(self, work: Work) -> None:
        self.models.end_finished(work.turns)
        self.tools.end_finished(work.invocations)

    def _traced(self, session: Session, job: Job) -> Job:
        for observer in self._context.observers:
            if traceparent := observer.traceparent(session, session.invocations[job.id]):
                return job._replace(traceparent=traceparent)
        return job

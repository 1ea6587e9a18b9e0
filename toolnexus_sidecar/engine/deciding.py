"""The part of a step that runs the core's rules. Nothing here waits, so the state cannot change meanwhile."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.history import HistoryKey
from toolnexus_sidecar.core.reads import Read
from toolnexus_sidecar.core.ready import Ready, finish
from toolnexus_sidecar.core.records import Dispatched, ModelRequested
from toolnexus_sidecar.core.rules.flow import ClockSetBack, decide, pass_time
from toolnexus_sidecar.core.rules.tasks import ReviewSourceWaits
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.step import Input, Step
from toolnexus_sidecar.core.work import Work, work_after
from toolnexus_sidecar.engine.clock import CLOCK_JUMP_MS
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.effects.session import Effects
from toolnexus_sidecar.engine.load import Share
from toolnexus_sidecar.engine.mailbox import Batch, Envelope, EnvelopeKind, Expire, Mailbox


class FaultyEnvelope(Exception):
    """A fault in the rule of one command or read. The step can be taken again without it."""

    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope


class _ClockReading(NamedTuple):
    """How far the wall clock was ahead of the steady one, at a step after which the session was at this page."""

    session_uid: str
    position: int
    lead_ms: int


def needs(session: Session, batch: Batch) -> Iterator[HistoryKey]:
    for envelope in batch.envelopes:
        if envelope.is_for(session.uid) and not isinstance(envelope.content, Expire):
            yield from envelope.content.needs(session)


def answer_reads(session: Session, batch: Batch) -> None:
    """Call it before anything is decided, while all of the state is stored."""
    for envelope in batch.envelopes:
        if isinstance(envelope.content, Read):
            try:
                envelope.settle(envelope.content.answer(session))
            except Refusal as refusal:
                envelope.settle(refusal.with_traceback(None))
            except Exception as error:
                raise FaultyEnvelope(envelope) from error


class Decider:
    def __init__(self, context: Context, mailbox: Mailbox, effects: Effects, share: Share) -> None:
        self._context = context
        self._mailbox = mailbox
        self._effects = effects
        self._share = share
        self._last_reading: _ClockReading | None = None

    def decide(self, session: Session, batch: Batch, *, driving: bool) -> Ready:
        context = self._context
        now = context.clock.now()
        step = Step(session, now, context.registry.catalog, context.caps, self._effects.models.progress)
        if not batch.writes:
            return finish(step, Work({}, {}))
        lead_ms = now - context.clock.steady.now()
        if session.uid and (back_ms := self._clock_set_back_ms(session, now, lead_ms)) > CLOCK_JUMP_MS:
            decide(step, ClockSetBack(now, back_ms))
        if session.schedule_count:
            step.overload = context.load.overload()
        for envelope in batch.envelopes:
            if isinstance(envelope.content, Input) and envelope.is_for(session.uid):
                pass_time(step, _arrival_time(step, envelope))
                self._decide_input(step, envelope, envelope.content)
                self._share.count(session, driving=driving)
        # A timer must not overtake an input that arrived before it was due, and is still in the mailbox.
        pass_time(step, _arrival_time(step, self._mailbox.waiting[0]) if self._mailbox.waiting else step.now)
        if driving and session.awaiting_source:
            decide(step, ReviewSourceWaits())
        ready = finish(step, self._grant_room(step, driving=driving))
        self._last_reading = _ClockReading(session.uid, session.position, lead_ms)
        return ready

    def _clock_set_back_ms(self, session: Session, now: int, lead_ms: int) -> int:
        """Exact where this process took the session's last step. Otherwise it is the least that the clock went back."""
        back_ms = session.time - now
        last = self._last_reading
        if last and (last.session_uid, last.position) == (session.uid, session.position):
            return max(back_ms, last.lead_ms - lead_ms)
        return back_ms

    def _decide_input(self, step: Step, envelope: Envelope, given: Input[object]) -> None:
        step.overload = self._context.load.overload()
        try:
            envelope.answer = decide(step, given)
        except Refusal as refusal:
            # From here on it is an answer, and the frames of its rule are of no use to anyone.
            envelope.answer = refusal.with_traceback(None)
        except Exception as error:
            if envelope.kind is EnvelopeKind.DELIVERY:
                raise
            raise FaultyEnvelope(envelope) from error

    def _grant_room(self, step: Step, *, driving: bool) -> Work:
        """Records the model requests and dispatches that there is room for, so that they share the step's commit."""
        work = news = work_after(step.session, step.records)
        while not self._context.stopped and (grants := self._effects.grants_for(news, driving=driving)):
            granted_from = len(step.records)
            for grant in grants:
                decide(step, grant)
            # A grant that is taken up only records itself. One that ends a task instead may lead to further work.
            further = [each for each in step.records[granted_from:] if type(each) not in (ModelRequested, Dispatched)]
            if not further:
                break
            news = work_after(step.session, further)
            work.turns.update(news.turns)
            work.invocations.update(news.invocations)
        return work


def _arrival_time(step: Step, envelope: Envelope) -> int:
    return step.now - int((time.monotonic() - envelope.arrived) * 1000)

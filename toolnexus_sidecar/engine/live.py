"""A session in memory, and the loop that takes its steps: catch up, decide, store, publish, answer, act.

Inputs that arrive during a commit are decided together in the next step. Reads are inputs too, so nobody ever sees
state that is not stored. If a step fails, the state is thrown away and folded again.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

import structlog

from toolnexus_sidecar.core import views
from toolnexus_sidecar.core.errors import Refusal, Stalled
from toolnexus_sidecar.core.flow import Rule, decide, pass_time
from toolnexus_sidecar.core.records import Page
from toolnexus_sidecar.core.state import Handle, Session, no_session
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.values import HandleView
from toolnexus_sidecar.engine import refusals
from toolnexus_sidecar.engine.alarm_clock import AlarmClock
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.feed import Feed, Reader
from toolnexus_sidecar.engine.inputs import Batch, Input, Inputs, Kind, refuse
from toolnexus_sidecar.engine.model_effects import ModelEffects
from toolnexus_sidecar.engine.tool_effects import ToolEffects
from toolnexus_sidecar.engine.waiters import Probe, Waiters
from toolnexus_sidecar.store.base import Transaction
from toolnexus_sidecar.store.errors import Raced, StoreFailed, Unreadable
from toolnexus_sidecar.store.queries import Cursor, News
from toolnexus_sidecar.store.statements import Change

_T = TypeVar("_T")
_log = structlog.get_logger()
_RACES = 20
_GATHER_SECONDS = 0.002


class _BadCommand(Exception):
    """A fault in the rule of one command, which the other inputs of the step can do without."""


class LiveSession:
    def __init__(self, context: Context, session_id: str, on_rest: Callable[["LiveSession"], None]) -> None:
        self.id, self._context, self._on_rest = session_id, context, on_rest
        self.feed = Feed(session_id)
        self.waiters = Waiters()
        self.models, self.tools = ModelEffects(context, self), ToolEffects(context, self)
        # None until it is loaded. Only between steps is it all stored.
        self.state: Session | None = None
        # The state that it had before an erasure, which a stream may still be reading.
        self._former: Session | None = None
        # The lease under which this process runs the session's effects, and when it was last extended.
        self.epoch = 0
        self.renewed = 0.0
        self.pins = 0
        # The bytes of its journal, as a measure of its memory.
        self.weight = 0
        # Why it is set aside.
        self.fault = ""
        # The next step must fold it anew.
        self.stale = False
        self._stored_uid = ""
        self._inputs = Inputs()
        # A write failed, which may yet have been stored. Only a later one tells whether the session has work.
        self._in_doubt = False
        # Handles with waiters that have not been looked at yet.
        self._unchecked: list[str] = []
        self._running_tasks = 0
        self._pump: asyncio.Task[None] | None = None
        self._gathering: asyncio.TimerHandle | None = None
        self._alarm = AlarmClock(context.clock, self.poke)

    @property
    def at_rest(self) -> bool:
        """Nothing would be lost if it left memory."""
        stepping = self._pump or self._gathering or self._inputs.parked or self._in_doubt
        return not (self.pins or stepping or self.epoch or self.tools.busy)

    def submit(self, rule: Rule[_T], kind: Kind = Kind.COMMAND) -> asyncio.Future[_T]:
        """Answers once the step is stored. Cancelling the future does not take the input back."""
        future: asyncio.Future[_T] = asyncio.get_running_loop().create_future()
        self._add(Input(kind, rule, future))
        return future

    def submit_result(self, rule: Rule[_T]) -> asyncio.Future[_T]:
        """For a tool's result. While other tools of the session still run, it waits a moment to share their commit."""
        if self._pump or len(self._inputs.waiting) + 1 >= self.tools.open_count:
            return self.submit(rule)
        loop = asyncio.get_running_loop()
        future: asyncio.Future[_T] = loop.create_future()
        self._inputs.waiting.append(Input(Kind.COMMAND, rule, future))
        self._gathering = self._gathering or loop.call_later(_GATHER_SECONDS, self._add, None)
        return future

    def read(self, look: Callable[[Session], _T]) -> asyncio.Future[_T]:
        return self.submit(lambda step: look(step.session), Kind.READ)

    def report(self, rule: Rule[object]) -> None:
        self._add(Input(Kind.REPORT, rule))

    def poke(self) -> None:
        self._inputs.poked = True
        self._add(None)

    def refresh(self) -> None:
        """Catches up with what other replicas have stored."""
        if not self._inputs.waiting:
            self._add(Input(Kind.READ, lambda step: None))

    def until(self, uid: str, handle_id: str, probe: Probe[_T]) -> asyncio.Future[_T]:
        """The first thing that the probe finds in stored state, now or after a change of the handle."""
        if self.feed.uid != uid:
            raise no_session(self.id)
        if self.fault:
            raise refusals.set_aside()
        future = self.waiters.add(handle_id, probe)
        self._unchecked.append(handle_id)
        if self.state and self._pump is None:
            self._check_waiters(self.state, ())
        else:
            # The inputs that already wait may lead to no step: while the store fails, only a read does.
            self._add(Input(Kind.READ, lambda step: None))
        return future

    def follow(self, after: int, *, with_deltas: bool, uid: str | None = None) -> Reader:
        """A reader of the events past `after`, to be closed by the caller."""
        if uid is not None and self.feed.uid != uid:
            raise no_session(self.id)
        reader = Reader(self.feed, self._context.store.queries, after, self.models.drafts() if with_deltas else None)
        if self._context.stopped:
            reader.refusal = refusals.shutting_down()
        elif self.fault:
            reader.refusal = refusals.set_aside()
        return reader

    async def settled(self) -> None:
        if self._gathering:
            self._add(None)
        while self._pump:
            await asyncio.shield(self._pump)

    def give_up_lease(self) -> None:
        self.epoch = 0
        self._count_running(0)
        self.models.stop()

    def unload(self) -> None:
        self.give_up_lease()
        self.tools.stop()
        self._alarm.clear()

    def leave_memory(self) -> None:
        """Only at rest, when nothing else has its state."""
        self.unload()
        for state in filter(None, (self.state, self._former)):
            state.dismantle()
        self.state = self._former = None

    def turn_away(self, refusal: Refusal) -> None:
        """Ends all waits and watches."""
        self.waiters.fail(refusal)
        self.feed.end(refusal)

    def _add(self, given: Input | None) -> None:
        if given:
            self._inputs.waiting.append(given)
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None
        if self._pump is None:
            self._context.stepping += 1
            self._pump = asyncio.get_running_loop().create_task(self._take_steps())

    async def _take_steps(self) -> None:
        inputs, races = self._inputs, 0
        try:
            while inputs.waiting or inputs.poked:
                batch = inputs.take(writable=self._context.health.ok)
                try:
                    if batch.inputs or (batch.writes and not self.fault):
                        await self._step(batch)
                    races = 0
                except Stalled as stalled:
                    self._recover(batch, stalled)
                    await self._context.sources.listed(stalled.prefix)
                except Exception as error:
                    races += 1
                    self._recover(batch, StoreFailed(str(error)) if races > _RACES else error)
        finally:
            self._pump = None
            self._context.stepping -= 1
            self._on_rest(self)

    async def _step(self, batch: Batch) -> None:
        if self.stale:
            self.state, self.stale = None, False
        context, state, held = self._context, self.state, self.epoch
        cursor = Cursor(state.uid, state.position, state.sequence) if state else None
        claims = not context.stopped and (not context.draining or context.on_commit is None)
        transaction = await context.store.begin(self.id, cursor, write=batch.writes, epoch=held, may_claim=claims)
        try:
            if self.fault and await self._stays_aside(transaction, batch):
                return
            session = await self._catch_up(transaction)
            if transaction.registry_version is not None:
                await context.registry.catch_up(transaction.queries, transaction.registry_version)
            driving = bool(transaction.epoch) and not context.stopped
            if self.epoch and transaction.epoch != self.epoch:
                self.give_up_lease()
            if taking := driving and not self.epoch:
                session.stir_open_work()
            step = self._decide(session, batch, driving)
            erase = batch.erasure is not None and batch.erasure.answer is True
            touched, session.touched = session.touched, {}
            change, active = None, session.running_tasks > 0
            if page := step.seal():
                alone = context.stepping == 1 and context.running_tasks == self._running_tasks <= 1
                change = Change(session, page, step.definitions, _listed(session, touched), alone)
            committing = time.monotonic()
            await (transaction.erase(session.uid, change) if erase else transaction.commit(change, active=active))
        finally:
            await transaction.close()
        # A lease that was given up during the commit is taken anew, by the step that follows.
        self.epoch = transaction.epoch if driving and (taking or self.epoch) and active and not context.stopped else 0
        if self.epoch != held:
            self.renewed = committing
        if batch.writes:
            self._in_doubt = False
        if change:
            self._publish(change, time.monotonic() - committing)
        for each in batch.inputs:
            each.settle(each.answer)
        self._check_waiters(session, touched)
        self._act(session)
        if erase:
            self._erased(_listed(session, session.handles.values()))

    async def _catch_up(self, transaction: Transaction) -> Session:
        context, session, news = self._context, self.state, transaction.news
        if news is None:
            assert session is not None
            return session
        if self.feed.uid and self.feed.uid != news.uid:
            self._erased([])
        elif news.position < self.feed.position:
            self.give_up_lease()
            self._start_over(refusals.store_unavailable())
            raise Raced("the store has forgotten pages of the session")
        if session is None or session.uid != news.uid:
            session, self.weight = Session(self.id), 0
        self.state, self._stored_uid = None, news.uid
        pages = await context.loader.catch_up(session, news, transaction.queries)
        self.state = session
        self.tools.keep_only(session.invocations)
        self._publish_stored(session, pages, news)
        return session

    def _decide(self, session: Session, batch: Batch, driving: bool) -> Step:
        context = self._context
        step = Step(session, context.clock.now(), context.registry.catalog, context.caps, self.models.progress)
        if batch.writes:
            pass_time(step)
        for each in batch.inputs:
            step.saturated = context.running_tasks >= context.limits.running_tasks
            try:
                each.answer = decide(step, each.rule)
            except Refusal as refusal:
                # Its traceback would tie every input of the step into a cycle.
                each.answer = refusal.with_traceback(None)
            except Exception as error:
                if each.kind is Kind.REPORT or isinstance(error, Stalled):
                    raise
                raise _BadCommand(each) from error
            self._count_running(session.running_tasks if driving else 0)
        while batch.writes and not context.stopped and session.uid:
            if not (self.tools.prepare(step, driving=driving) | (driving and self.models.prepare(step))):
                break
        return step

    def _publish_stored(self, session: Session, pages: list[Page], news: News) -> None:
        feed = self.feed
        # Only a session that was being followed has news for anyone: a first load is history.
        followed, feed.uid, feed.root_closed = bool(feed.uid), session.uid, session.closed
        sequences = [*(page.after_sequence for page in pages[1:]), session.sequence]
        for page, body, sequence in zip(pages, news.bodies, sequences, strict=False):
            if followed and page.position > feed.position:
                self._context.sources.notice(self.id, page)
            feed.publish(page, len(body), sequence)
            self.weight += len(body)
        touched, session.touched = session.touched, {}
        if followed and pages and not self._context.on_commit:
            # The last write failed, and may have been stored all the same.
            self._context.board.publish(_listed(session, touched))
        self._check_waiters(session, touched)

    def _publish(self, change: Change, seconds: float) -> None:
        context, session, feed = self._context, change.session, self.feed
        self.weight += change.size
        feed.uid, feed.root_closed, self._stored_uid = session.uid, session.closed, session.uid
        feed.publish(change.page, change.size, session.sequence)
        if context.on_commit:
            context.on_commit(session.uid, bool(session.undispatched))
        else:
            context.board.publish(change.views)
        context.sources.notice(self.id, change.page)
        for observer in context.observers:
            try:
                observer.committed(session, change.page, seconds)
            except Exception:
                _log.exception("an observer failed", session_id=self.id)

    def _check_waiters(self, session: Session, touched: Iterable[Handle]) -> None:
        unchecked, self._unchecked = self._unchecked, []
        self.waiters.check(session, {*unchecked, *[handle.id for handle in touched]})
        if self._context.stopped:
            self.waiters.fail(refusals.shutting_down())
        elif not self._context.health.ok:
            self.waiters.fail(refusals.store_unavailable())

    def _act(self, session: Session) -> None:
        stopped = self._context.stopped
        self._count_running(session.running_tasks if self.epoch else 0)
        if self.epoch:
            self.models.act(session)
        else:
            session.stirred_tasks.clear()
            self.models.stop()
        if not stopped:
            self.tools.act(session, driving=bool(self.epoch))
        # A session that runs elsewhere has its timers there.
        if (first := session.timers.first()) and (self.epoch or not session.running_tasks) and not stopped:
            self._alarm.set(first[0])
        else:
            self._alarm.clear()

    def _count_running(self, tasks: int) -> None:
        self._context.running_tasks += tasks - self._running_tasks
        self._running_tasks = tasks

    def _erased(self, last_views: list[HandleView]) -> None:
        context = self._context
        if context.on_commit:
            context.on_commit(self._stored_uid, False)
        else:
            context.board.publish(last_views, erased=True)
        self.tools.keep_only(())
        self.unload()
        self._start_over(no_session(self.id))

    def _start_over(self, refusal: Refusal) -> None:
        self.turn_away(refusal)
        self._former = self.state
        self.feed, self.state, self.weight, self.fault = Feed(self.id), None, 0, ""

    def _recover(self, batch: Batch, error: Exception) -> None:
        self.state, inputs = None, batch.inputs
        self.models.forget_step()
        self.tools.forget_step()
        self._alarm.clear()
        if isinstance(error, StoreFailed):
            self._in_doubt |= batch.writes and not self.fault
            self._context.health.failed(error)
            self._inputs.put_off(inputs)
            self.waiters.fail(refusals.store_unavailable())
        elif isinstance(error, Stalled) and self._context.stopped:
            refuse(inputs, refusals.shutting_down())
        elif isinstance(error, Raced | Stalled):
            self._inputs.put_back(inputs)
        elif isinstance(error, _BadCommand):
            _log.error("a command failed unexpectedly", session_id=self.id, exc_info=error.__cause__)
            error.args[0].settle(refusals.internal())
            self._inputs.put_back([each for each in inputs if each is not error.args[0]])
        elif self.fault:
            refuse(inputs, refusals.set_aside())
        else:
            self._set_aside(error)
            self._inputs.put_back(inputs)

    def _set_aside(self, error: Exception) -> None:
        """Its journal stays as it is, and the next start tries it again."""
        damaged = isinstance(error, Unreadable)
        self.fault = str(error) if damaged else "the sidecar failed to handle it"
        _log.error("a session is set aside", session_id=self.id, reason=self.fault, exc_info=None if damaged else error)
        self.unload()
        self.turn_away(refusals.set_aside())

    async def _stays_aside(self, transaction: Transaction, batch: Batch) -> bool:
        """Such a session can only be erased. False where another replica has done that."""
        assert transaction.news is not None
        if transaction.news.uid != self._stored_uid:
            self._erased([])
            return False
        if self._stored_uid and (erasure := batch.erasure):
            last_views = await transaction.queries.indexed_views(self._stored_uid)
            await transaction.erase(self._stored_uid, None)
            self._erased(last_views)
            erasure.settle(True)
        refuse(batch.inputs, refusals.set_aside())
        return True


def _listed(session: Session, handles: Iterable[Handle]) -> list[HandleView]:
    return [views.handle_view(session, handle) for handle in handles if handle.parent]

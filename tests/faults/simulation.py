"""The real engine and servicers in one thread and on virtual time, so that a seed and a plan decide everything.

A boundary is a moment before or after a commit, a model request, or a message to a client or host. A plan says
which fault strikes at each: a crash, a failed or slow commit, the host's death, or a step of the wall clock.
"""

import asyncio
import contextlib
import contextvars
import random
import selectors
import sqlite3
import time
from collections import Counter
from types import SimpleNamespace
from unittest import mock

import grpc

from tests.chaos.audit import audit
from tests.chaos.host import Host
from tests.chaos.link import Link, NotFound, Unavailable, message_types
from tests.chaos.workload import Story, play, watch
from tests.support.contract import pb
from tests.support.invariants import check_store
from toolnexus_sidecar.engine import stored_state
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.models.scripted import ScriptedModel
from toolnexus_sidecar.server.rpc import Streams
from toolnexus_sidecar.server.services import add_services
from toolnexus_sidecar.store import sqlite, sqlite_file, sqlite_writer
from toolnexus_sidecar.store.base import Store
from toolnexus_sidecar.store.errors import StoreFailed
from toolnexus_sidecar.store.queries import Queries

CRASH, FAILURE, HOST_DEATH = "crash", "failure", "host death"
# The commit waits this long before it begins, so that those of other sessions overtake it.
SLOW_COMMIT, SLOW_COMMIT_SECONDS = "slow commit", 0.2
# The wall clock steps by this many seconds, and the monotonic clock does not.
CLOCK_STEPS = {"clock forward": 3600, "clock back": -3600, "clock a little forward": 5, "clock a little back": -5}
# So few bytes that the story has a snapshot every few steps.
SNAPSHOT_AFTER = 200_000
APPROVAL_SECONDS = 3
BEFORE_COMMIT, AFTER_COMMIT = "before a commit", "after a commit"
_TABLES_TO_EMPTY = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'sidecar_meta'"
_process = contextvars.ContextVar("process", default=None)


class _VirtualTime(selectors.DefaultSelector):
    """Where the loop would sleep, time jumps."""

    now = 1000.0

    def select(self, timeout=None):
        self.now += timeout
        return []


class _Process:
    """The tasks that die together."""

    def __init__(self):
        self.tasks, self.dead = {}, False

    def start(self, coroutine):
        context = contextvars.copy_context()
        context.run(_process.set, self)
        return context.run(asyncio.create_task, coroutine)

    def kill(self):
        self.dead = True
        for task in self.tasks:
            task.cancel()


def _make_task(loop, coroutine, **options):
    task = asyncio.Task(coroutine, loop=loop, **options)
    if process := _process.get():
        process.tasks[task] = None
        task.add_done_callback(process.tasks.pop)
        if process.dead:
            task.cancel()
    return task


class _Store(Store):
    """The real SQL on a real file, without the writer's thread."""

    def __init__(self, world):
        self._world, self.queries = world, Queries(self._fetch)

    async def _fetch(self, sql, values):
        await self._world.latency()
        return self._world.database.execute(sql, values).fetchall()

    async def begin(self, session_id, *, want_head, **_):
        transaction = sqlite._Transaction(self.queries, self)
        if want_head:
            transaction.head = await self.queries.head(session_id)
        return transaction

    async def write(self, writes, size=None, **_):
        """It also stands in for the transactions' writer."""
        world = self._world
        await world.latency()
        if world.boundary(BEFORE_COMMIT) == SLOW_COMMIT:
            await asyncio.sleep(SLOW_COMMIT_SECONDS)
        try:
            for sql, values in [("BEGIN", ()), *writes, ("COMMIT", ())]:
                world.database.execute(sql, values)
        except sqlite3.IntegrityError as error:
            world.database.rollback()
            world.refused_commits += 1
            raise sqlite_writer._translated(error) from None
        world.boundary(AFTER_COMMIT)

    async def purge(self, batch):
        await self.write(batch.deletions)

    async def tidy(self):
        pass

    async def close(self):
        pass


class _Model(ScriptedModel):
    def __init__(self, settings, world):
        super().__init__(settings)
        self._world = world

    async def complete(self, agent, prompt, draft, rendered=None):
        self._world.requests += 1
        self._world.boundary("after a model request")
        reply = await super().complete(agent, prompt, draft)
        self._world.boundary("after a model reply")
        return reply


class _Exchange:
    """One RPC's gRPC context."""

    def __init__(self, world):
        self._world, self.messages = world, asyncio.Queue()

    def invocation_metadata(self):
        return ()

    async def write(self, data):
        self._world.boundary("before a message")
        self.messages.put_nowait(data)
        self._world.boundary("after a message")

    async def abort(self, code, message, trailers):
        if code is grpc.StatusCode.NOT_FOUND:
            raise NotFound(message)
        raise Unavailable if code is grpc.StatusCode.UNAVAILABLE else AssertionError(f"{code}: {message}")


class World(Link):
    """It plays the story of `tests/chaos/workload.py`. For another, override `_models`, `_story` and `_audit`."""

    def __init__(self, config, seed, plan, *, timed=False):
        """With `timed`, an approval in a second session runs out during the story."""
        self._timed = timed
        # How far the wall clock is ahead of the monotonic one, after each of its steps so far.
        self._wall_leads = [1.7e9]
        self._step_time = 0
        self._config, self._rng, self._plan = config, random.Random(seed), plan
        self.boundaries, self.faults, self.ledger, self.requests = [], Counter(), [], 0
        self.refused_commits = 0
        self._sidecar, self._host, self._services = _Process(), _Process(), []

    def add_generic_rpc_handlers(self, services):
        self._services += services

    async def latency(self):
        await asyncio.sleep(self._rng.uniform(0, 0.003))
        if _process.get() and _process.get().dead:
            raise asyncio.CancelledError

    def boundary(self, kind):
        if _process.get().dead:
            raise asyncio.CancelledError
        fault = self._plan(len(self.boundaries), kind)
        self.boundaries.append(kind)
        self.faults.update(filter(None, [fault]))
        if fault == HOST_DEATH:
            self._host.kill()
            self._start_host()
        elif fault in CLOCK_STEPS:
            self._wall_leads.append(self._wall_leads[-1] + CLOCK_STEPS[fault])
            self._step_time = time.monotonic()
        elif fault == FAILURE:
            raise StoreFailed("the simulated disk failed")
        elif fault == CRASH:
            self._sidecar.kill()
            self._start_sidecar()
            raise asyncio.CancelledError
        return fault

    def _start_host(self):
        async def serve():
            await asyncio.sleep(self._rng.uniform(0, 0.3))
            await Host(self, self.ledger.append, self._rng).serve()

        self._host = _Process()
        self._host.start(serve())

    def _models(self):
        return {"default": _Model(self._config.settings.models["default"], self)}

    def _start_sidecar(self):
        async def serve():
            await asyncio.sleep(self._rng.uniform(0, 0.5))
            settings = self._config.settings
            engine = Engine(_Store(self), settings.limits, self._models(), self._config.agents)
            await engine.start()
            add_services(self, engine, settings, Streams())

        self._sidecar, self._services = _Process(), []
        self._sidecar.start(serve())

    async def stream(self, name, /, **fields):
        path, request, response = message_types(name)
        await self.latency()
        handlers = [each for service in self._services if (each := service.service(SimpleNamespace(method=path)))]
        if not handlers:
            raise Unavailable
        exchange, data = _Exchange(self), request(**fields).SerializeToString()

        async def serve():
            if (last := await (handlers[0].unary_unary or handlers[0].unary_stream)(data, exchange)) is not None:
                await exchange.write(last)

        serving = self._sidecar.start(serve())
        serving.add_done_callback(lambda _: exchange.messages.put_nowait(None))
        try:
            while (message := await exchange.messages.get()) is not None:
                yield self._checked(response.FromString(message))
            if serving.cancelled():
                raise Unavailable
            serving.result()
        finally:
            if not serving.cancel() and not serving.cancelled():
                serving.exception()

    def _checked(self, message):
        """A host holds a deadline against its own wall clock. Only a call sent around a step may have the old one."""
        if isinstance(message, pb.ServeToolsResponse) and message.HasField("invoke"):
            deadline = message.invoke.deadline.ToMilliseconds() / 1000 - time.monotonic()
            leads = self._wall_leads[-2:] if time.monotonic() < self._step_time + 0.1 else self._wall_leads[-1:]
            assert any(55 < deadline - lead <= 61 for lead in leads), "a deadline is not by the wall clock"
        return message

    async def _time_an_approval(self):
        clerk = {"name": "clerk", "tools": ["pay"], "require_approval": ["pay"]}
        definition = clerk | {"approval_timeout_ms": APPROVAL_SECONDS * 1000}
        began = time.monotonic()
        run = await self.insist("Run", session_id="timed", definition=definition, prompt="unanswered")
        await self.insist("Wait", session_id="timed", handle_id=run.result.handle_id, until_settled=True)
        self.approval_seconds = time.monotonic() - began

    async def call(self, name, /, **fields):
        async with contextlib.aclosing(self.stream(name, **fields)) as messages:
            return await anext(messages)

    async def _story(self):
        """Gives what `_audit` needs."""
        story = Story("s")
        async with asyncio.TaskGroup() as group:
            group.create_task(play(self, story, self._rng))
            if self._timed:
                group.create_task(self._time_an_approval())
        self._plan = lambda index, kind: None
        return story, await watch(self, story.session_id, [])

    def _audit(self, played, sessions):
        """`sessions` are those in the store, as the checker has folded them. Gives counts."""
        recorded = sum(session.handles["root"].usage.model_requests for session in sessions.values())
        assert recorded >= self.requests, "a model request was not recorded"
        return audit(*played, [entry for entry in self.ledger if entry["kind"] != "ready"])

    async def _play(self):
        self._start_sidecar()
        self._start_host()
        try:
            async with asyncio.timeout(600):
                while not self.ledger:
                    await asyncio.sleep(0.1)
                return await self._story()
        finally:
            self._sidecar.kill()
            self._host.kill()

    def run(self):
        """Plays the story to its end, and checks it."""
        clock, path, escaped = _VirtualTime(), self._config.store, []
        self.database = sqlite_file.open_for_writing(path)
        self.database.execute("PRAGMA synchronous = OFF")
        with contextlib.closing(self.database):
            for (table,) in self.database.execute(_TABLES_TO_EMPTY).fetchall():
                self.database.execute(f"DELETE FROM {table}")
            with (
                mock.patch.multiple(time, monotonic=lambda: clock.now, time=lambda: clock.now + self._wall_leads[-1]),
                mock.patch.object(stored_state, "SNAPSHOT_AFTER", SNAPSHOT_AFTER),
                asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
            ):
                runner.get_loop().set_task_factory(_make_task)
                runner.get_loop().set_exception_handler(lambda _, context: escaped.append(context))
                played = runner.run(self._play())
            assert not escaped
            self.snapshots = self.database.execute("SELECT count(*) FROM sidecar_snapshots").fetchone()[0]
            sessions = check_store(f"sqlite:///{path}")
        self.counts = self._audit(played, sessions)
        return self

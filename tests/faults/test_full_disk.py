"""Writes that the kernel refuses, a store that another program has locked, and waits that begin amid a fault."""

import asyncio
import contextlib
import resource
import sqlite3
from unittest import mock

import grpc
import pytest

from tests.support.contract import error_info, eventually, fails
from tests.support.invariants import check_store
from tests.support.model import calls, hang
from toolnexus_sidecar.config.settings import Limits
from toolnexus_sidecar.core.errors import Code, Refusal
from toolnexus_sidecar.core.reads import Read
from toolnexus_sidecar.core.rules.commands import CreateSession, NewSession
from toolnexus_sidecar.core.step import Input
from toolnexus_sidecar.core.values import ROOT
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.engine.watch.events import Deltas
from toolnexus_sidecar.store.errors import StoreFailed
from toolnexus_sidecar.store.sqlite import SqliteStore

pytestmark = [pytest.mark.sqlite, pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs prlimit")]


@contextlib.contextmanager
def files_limited(daemon, size):
    """No file of the daemon, its log included, can be written past `size`."""
    before = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    yield
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, before)


@contextlib.contextmanager
def locked(daemon):
    with contextlib.closing(sqlite3.connect(daemon.config["store"].removeprefix("sqlite:///"))) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("outage", [lambda daemon: files_limited(daemon, 1), locked], ids=["full", "locked"])
def test_an_outage_refuses_writes_keeps_what_is_in_flight_and_ends_by_itself(daemon, model, store, outage):
    model.plays(calls("pay"), turn := hang("kept"), "over")
    host = daemon.host({"pay": None})
    paying, thinking = daemon.handle(tools=["pay"]), daemon.handle("thinker", "t")
    daemon.Wake(**paying, prompt="pay")
    invocation = host.invocation()
    daemon.Wake(**thinking, prompt="think")
    model.request(1)
    stream = daemon.Watch(session_id="t")
    assert next(stream).session_uid
    with outage(daemon):
        with fails("UNAVAILABLE", "UNAVAILABLE"):
            host.finish(invocation, "paid")
        eventually(lambda: daemon.health() == "NOT_SERVING")
        turn.hold.set()
        with fails("UNAVAILABLE"):
            daemon.Post(**thinking, item={"text": "refused"})
        with fails("UNAVAILABLE"):
            daemon.PutAgent(agent={"name": "refused"})
        with fails("UNAVAILABLE"):
            daemon.result(thinking)
        assert not [event for event in daemon.events("t") if event.HasField("model_replied")]
    eventually(lambda: daemon.health() == "SERVING")
    assert host.finish(invocation, "paid").accepted
    assert [daemon.result(handle).text for handle in (thinking, paying)] == ["kept", "over"]
    assert (len(model.requests), host.called, daemon.Inspect(**thinking).handle.inbox_size) == (3, ["pay"], 0)
    assert "refused" not in [agent.name for agent in daemon.ListAgents().agents]
    daemon.CloseHandle(session_id="t")
    assert [event for message in stream for event in message.events] == daemon.events("t")
    check_store(store)


def test_a_store_that_fills_up_keeps_exactly_what_it_acknowledged(daemon, store):
    daemon.PutAgent(agent={"name": "a"})
    acknowledged = set()

    def fill():
        for number in range(2000):
            try:
                daemon.Spawn(session_id=f"s{number}", agent="a", labels={"pad": "x" * 3000})
            except grpc.RpcError as error:
                assert error_info(error).reason == "UNAVAILABLE"
                # It may go on for a while, as it moves its log into the room that the main file has left.
                if len(acknowledged) < number - 200:
                    return
            else:
                acknowledged.add(f"s{number}")
        raise AssertionError("the store never filled up")

    with files_limited(daemon, 1 << 20):
        fill()
        daemon.kill()
        daemon.start()
    assert len(acknowledged) > 5
    assert check_store(store).keys() == acknowledged


UID = "0a"


@contextlib.asynccontextmanager
async def session_in_process(folder):
    """An engine and one stored session, for an order of inputs that calls to a daemon meet only by chance."""
    store = SqliteStore(folder / "sidecar.db")
    engine = Engine(store, Limits(), {}, {})
    try:
        with engine.visit("s") as visit:
            await visit.submit(CreateSession(NewSession(UID, {})))
            yield store, engine, visit
    finally:
        await engine.close()


class Harmless(Input):
    def rule(self, step):
        return None


class FaultyInput(Input):
    def rule(self, step):
        raise RuntimeError("a fault in a rule")


class FaultyRead(Read):
    def answer(self, session):
        raise RuntimeError("a fault in a read")


class StoredAlready(Read):
    def answer(self, session):
        return session.id


class NotYet(Read):
    def answer(self, session):
        return None


# During an outage, none of these leads to a step that completes.
INPUTS_WITHOUT_A_STEP = {
    "report": lambda visit: visit.deliver(Harmless(), UID),
    "command": lambda visit: visit.submit(Harmless()),
    "faulty read": lambda visit: visit.read(FaultyRead()),
}


@pytest.mark.parametrize("add_input", INPUTS_WITHOUT_A_STEP.values(), ids=INPUTS_WITHOUT_A_STEP)
def test_a_wait_that_begins_behind_another_input_is_answered_during_an_outage(tmp_path, add_input):
    async def wait_behind_the_input(question):
        async with session_in_process(tmp_path / question.__name__) as (store, engine, visit):
            store.probe = mock.AsyncMock(side_effect=StoreFailed("full"))
            engine.store_failed(StoreFailed("full"))
            add_input(visit)
            return await asyncio.wait_for(visit.until(UID, ROOT, question()), 10)

    assert asyncio.run(wait_behind_the_input(StoredAlready)) == "s"
    with pytest.raises(Refusal) as refused:
        asyncio.run(wait_behind_the_input(NotYet))
    assert refused.value.code is Code.UNAVAILABLE


LISTENERS = {
    "wait": lambda visit: visit.until(UID, ROOT, NotYet()),
    "watch": lambda visit: visit.follow(0, Deltas()).read(),
}


@pytest.mark.parametrize("listen", LISTENERS.values(), ids=LISTENERS)
def test_a_wait_or_watch_that_begins_just_after_its_session_is_set_aside_is_refused(tmp_path, listen):
    async def listen_too_late():
        async with session_in_process(tmp_path) as (_, _, visit):
            visit.deliver(FaultyInput(), UID)
            await asyncio.wait([visit.submit(Harmless())])
            await asyncio.wait_for(listen(visit), 10)

    with pytest.raises(Refusal, match="set aside") as refused:
        asyncio.run(listen_too_late())
    assert refused.value.code is Code.INTERNAL

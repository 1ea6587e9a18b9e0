"""A disk that neither finishes a sync nor fails it."""

import pytest

from tests.faults.disk import Disk
from tests.support.contract import eventually, fails
from tests.support.invariants import check_store

pytestmark = pytest.mark.sqlite


@pytest.fixture
def daemon(daemons):
    """Not yet started."""
    return daemons(limits={"drain_ms": 200})


@pytest.fixture
def disk(daemon):
    return Disk(daemon)


def started_tasks(daemon):
    return [event.task for event in daemon.events() if event.HasField("task_started")]


def test_a_hung_sync_is_an_outage_that_health_shows_and_that_ends_with_the_hang(daemon, disk, model, store):
    handle = daemon.start().handle()
    other = daemon.handle("other", "other")
    daemon.ask(other)

    def is_not_serving():
        status = daemon.health()
        assert status is not None, "health does not answer"
        return status == "NOT_SERVING"

    with disk.hung():
        wake = daemon.Wake.later(**handle, prompt="once", idempotency_key="k")
        disk.await_hung_sync()
        eventually(is_not_serving)
        with fails("UNAVAILABLE", "UNAVAILABLE"):
            wake.result(30)
        with fails("UNAVAILABLE", "UNAVAILABLE"):
            daemon.Post(**other, item={"text": "refused"})
        assert daemon.Inspect(**handle).handle.task == 0
        assert daemon.GetTranscript(**other).entries[-1].reply.text == "fine"
        assert len(daemon.ListHandles().handles) == 2
        assert is_not_serving()

    eventually(lambda: daemon.health() == "SERVING")
    assert daemon.Wake(**handle, prompt="once", idempotency_key="k").task == 1
    assert daemon.result(handle).text == "fine"
    assert started_tasks(daemon) == [1]
    assert [request.said for request in model.requests] == [["begin"], ["once"]]
    assert daemon.Inspect(**other).handle.inbox_size == 0
    check_store(store)


def test_sigterm_ends_a_daemon_whose_disk_hangs(daemon, disk, store):
    handle = daemon.start().handle()
    with disk.hung():
        wake = daemon.Wake.later(**handle, prompt="once", idempotency_key="k")
        disk.await_hung_sync()
        daemon.terminate()
        assert wake.exception().code().name == "UNAVAILABLE"

    assert daemon.start().Wake(**handle, prompt="once", idempotency_key="k").task == 1
    assert daemon.result(handle).text == "fine"
    assert started_tasks(daemon) == [1]
    check_store(store)

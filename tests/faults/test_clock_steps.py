"""Steps of the wall clock: forward, as after a laptop's sleep, and back, as when a wrong clock is set right."""

import time

import pytest

from tests.faults.wall_clock import WallClock
from tests.support.contract import eventually, pb
from tests.support.invariants import check_store
from tests.support.model import calls, hang

HOUR = 3600
TIMERS = ("tool", "run", "approval")


@pytest.fixture
def daemon(daemons, model):
    """Not yet started. Its model calls the tool that the prompt names, and never answers the prompt "think"."""

    def behaviour(seen):
        if seen.said[-1] == "think":
            return hang()
        return calls(seen.said[-1]) if seen.turn == 1 else "fine"

    model.behaviour = behaviour
    # The long grace leaves a call whose host has gone to its timeout.
    return daemons(limits={"host_grace_ms": 600_000, "drain_ms": 0})


@pytest.fixture
def clock(daemon):
    return WallClock(daemon)


def is_idle(daemon, session_id):
    """A listing does not load the session, so it cannot be what makes a timer fire."""
    [view] = daemon.ListHandles(filter={"session_id": session_id}).handles
    return view.state == pb.HANDLE_STATE_IDLE


def test_after_a_step_forward_deadlines_and_events_are_by_the_new_clock(daemon, clock, store):
    host = daemon.start().host({"pay": "paid"}, timeout_ms=20_000)
    handle = daemon.handle(tools=["pay"])
    daemon.ask(handle, "pay")
    earlier = len(daemon.events())
    clock.step(HOUR)
    clock.await_daemon()

    assert daemon.ask(handle, "pay").tool_calls[0].result.output == "paid"
    assert clock.is_about_now(host.invocation(1).deadline)
    assert {clock.is_about_now(event.time) for event in daemon.events(after=earlier)} == {True}
    check_store(store)


def test_a_step_forward_expires_the_approvals_that_it_passes_and_no_others(daemon, clock, store):
    host = daemon.start().host({"pay": "paid"})
    approving = {"tools": ["pay"], "require_approval": ["pay"]}
    passed = daemon.handle("passed", "passed", approval_timeout_ms=HOUR * 1000 // 2, **approving)
    ahead = daemon.handle("ahead", "ahead", approval_timeout_ms=HOUR * 1000 * 2, **approving)
    assert daemon.ask(passed, "pay").status == pb.TASK_STATUS_PENDING
    request = daemon.ask(ahead, "pay").pending
    clock.step(HOUR)

    eventually(lambda: is_idle(daemon, "passed"))
    assert daemon.result(passed).tool_calls[0].error_code == pb.ERROR_CODE_TOOL_DENIED
    daemon.Resume(session_id="ahead", answer={"id": request.id, "ok": True})
    assert daemon.result(ahead).tool_calls[0].result.output == "paid"
    assert host.called == ["pay"]
    check_store(store)


class Timers:
    """Sets a tool's timeout, a run's and an approval's, each in a session of its own that is named after it."""

    def __init__(self, daemon, model, seconds):
        self._daemon = daemon
        self._earliest = time.monotonic() + seconds
        timeout_ms = seconds * 1000
        host = daemon.host({"stall": None}, timeout_ms=timeout_ms)
        asked = len(model.requests)

        self._run = daemon.Run.later(session_id="run", prompt="think", timeout_ms=timeout_ms, detach=True)
        model.request(asked)
        self._tool = daemon.Run.later(session_id="tool", definition={"tools": ["stall"]}, prompt="stall", detach=True)
        self.deadline = host.invocation().deadline
        approving = {"tools": ["stall"], "require_approval": ["stall"], "approval_timeout_ms": timeout_ms}
        self.expiry = daemon.Run(session_id="approval", definition=approving, prompt="stall").result.pending.expires_at
        self._host = host

    def await_all(self):
        """None may fire early, and each must end its work in its own way."""
        pending = set(TIMERS)

        def all_have_fired():
            for name in [name for name in pending if is_idle(self._daemon, name)]:
                assert time.monotonic() > self._earliest - 0.2, f"the {name}'s timer fired early"
                pending.remove(name)
            return not pending

        eventually(all_have_fired)
        results = {name: self._daemon.result({"session_id": name, "handle_id": "root/assistant.1"}) for name in TIMERS}
        assert results["run"].status == pb.TASK_STATUS_INTERRUPTED
        assert results["tool"].tool_calls[0].error_code == pb.ERROR_CODE_TOOL_TIMEOUT
        assert results["approval"].tool_calls[0].error_code == pb.ERROR_CODE_TOOL_DENIED
        self._host.disconnect()


@pytest.mark.parametrize("restart", [False, True], ids=["while it runs", "across a restart"])
def test_after_a_step_back_timers_keep_their_durations_and_deadlines_are_by_the_new_clock(
    daemon, clock, model, store, restart
):
    set_before = Timers(daemon.start(), model, seconds=3)
    if restart and store.startswith("sqlite"):
        daemon.kill()
    elif restart:
        # A killed replica's leases would last until the database's clock had caught up with them.
        assert daemon.terminate() == 0
    clock.step(-HOUR)
    if restart:
        daemon.start()
    set_before.await_all()

    clock.await_daemon()
    set_after = Timers(daemon, model, seconds=2)
    assert clock.is_about_now(set_after.deadline)
    assert clock.is_about_now(set_after.expiry)
    set_after.await_all()
    check_store(store)

"""`close` and `interrupt` by label."""

import os
import subprocess

import pytest

from tests.cli.driving import objects
from tests.support.contract import eventually, pb
from tests.support.daemon import COMMAND, clean_environment
from toolnexus_sidecar.cli import listing

pytestmark = pytest.mark.sqlite


@pytest.fixture
def busy(sidecar, session):
    def make(suffix, agent="sleeper", tasks=1, case=session):
        view = sidecar.Spawn(session_id=f"{session}-{suffix}", agent=agent, labels={"case": case}).handle
        handle = {"session_id": view.session_id, "handle_id": view.id}
        for _ in range(tasks):
            sidecar.Wake(**handle, prompt="x")
        return handle

    return make


@pytest.fixture
def after_listing(monkeypatch):
    """Has something happen between a command's listing and its calls."""

    def arrange(name, happen):
        real = getattr(listing, name)

        def listed(*given):
            found = list(real(*given))
            happen()
            return found

        monkeypatch.setattr(listing, name, listed)

    return arrange


@pytest.mark.parametrize(
    "command",
    [
        *("close", "close -l a=", "close -l =b", "close s -l a=b"),
        *("interrupt", "interrupt --all", "interrupt s", "interrupt -l a=", "interrupt s -l a=b"),
        "interrupt -l a=b --task=1",
    ],
)
def test_an_empty_or_mixed_selector_is_a_usage_error(cli, command):
    assert cli(*command.split()).exit_code == 2


def test_interrupt_stops_the_listed_tasks_parents_first_and_no_later_one(cli, sidecar, session, busy, after_listing):
    gone, moved_on, parent = busy("gone"), busy("next", tasks=2), busy("tree", "listener")
    other = busy("other", case="other")
    busy("idle", tasks=0)
    eventually(lambda: len(sidecar.ListHandles(filter={"session_id": parent["session_id"]}).handles) == 2)
    after_listing(
        "every", lambda: (sidecar.DeleteSession(session_id=gone["session_id"]), sidecar.Interrupt(**moved_on))
    )
    done = cli("interrupt", f"--label=case={session}")
    assert (done.exit_code, *done.stderr.splitlines()) == (
        0,
        "1 queued task will start next. --all drops queued tasks too.",
        f"root/sleeper.1 in {session}-gone: it has ended meanwhile",
    )
    assert [line.split()[1] for line in done.stdout.splitlines()] == [
        "root/sleeper.1",
        "root/listener.1",
        "root/listener.1/drawler.1",
    ]
    view = sidecar.Inspect(**parent).handle
    assert (view.last_status, view.own_usage.model_requests) == (pb.TASK_STATUS_INTERRUPTED, 1)
    assert [sidecar.Inspect(**each).handle.state for each in (moved_on, other)] == [pb.HANDLE_STATE_RUNNING] * 2


def test_interrupt_all_drops_the_queues_too(cli, sidecar, session, busy):
    handle = busy("a", tasks=3)
    assert cli("interrupt", "-l", f"case={session}", "--all").exit_code == 0
    view = sidecar.Inspect(**handle).handle
    assert (view.state, view.queued_tasks) == (pb.HANDLE_STATE_IDLE, 0)
    again = cli("interrupt", "-l", f"case={session}")
    assert (again.exit_code, again.stdout, again.stderr) == (0, "", "No session that matches has work.\n")


def test_close_takes_the_open_sessions_that_match_and_is_safe_to_repeat(cli, sidecar, session, busy):
    busy("a")
    other = busy("other", case="other")
    sidecar.CreateSession(session_id=f"{session}-empty", labels={"case": session})
    done = objects(cli("close", "-l", f"case={session}", "--force", "--json").stdout)
    assert sorted(each["session_id"] for each in done) == [f"{session}-a", f"{session}-empty"]
    assert [each.closed for each in sidecar.ListSessions(labels={"case": session}).sessions] == [True, True]
    assert sidecar.Inspect(**other).handle.state == pb.HANDLE_STATE_RUNNING
    again = cli("close", "-l", f"case={session}")
    assert (again.exit_code, again.stdout, again.stderr) == (0, "", "No open session matches.\n")


def test_a_refusal_fails_the_command_after_the_others_are_done(cli, sidecar, session, busy, monkeypatch):
    busy("a", tasks=0)
    real = listing.sessions
    monkeypatch.setattr(listing, "sessions", lambda *given: [pb.Session(id="no\nid"), *real(*given)])
    done = cli("close", "-l", f"case={session}")
    assert (done.exit_code, done.stdout) == (1, f"Closed {session}-a.\n")
    assert "INVALID_REQUEST" in done.stderr and "1 of 2 calls failed" in done.stderr


@pytest.mark.parametrize("command", ["interrupt", "close --force", "close --json"])
def test_a_pipe_without_a_reader_does_not_stop_the_work_halfway(sidecar, session, busy, command):
    for number in range(40):
        busy(number)
    unread, output = os.pipe()
    os.close(unread)
    words = [*COMMAND, *command.split(), "-l", f"case={session}", "--address", sidecar.address]
    assert subprocess.run(words, stdout=output, env=clean_environment()).returncode == 1
    os.close(output)
    assert not sidecar.ListHandles(filter={"labels": {"case": session}, "states": listing.LIVE_STATES}).handles

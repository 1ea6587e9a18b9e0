"""The console of `watch`, on a pseudo-terminal: reading a Request, and acting on exactly that."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest

from tests.support.contract import eventually, pb
from tests.support.daemon import COMMAND, clean_environment
from tests.support.host import arguments
from tests.support.model import calls, hang

pytestmark = pytest.mark.sqlite

ESCAPE = "\x1b"
HOME = "\x1b[H"
PAYER = {"tools": ["pay"], "require_approval": ["pay"]}


def answers(daemon, session):
    return [event.request_answered for event in daemon.events(session) if event.HasField("request_answered")]


@pytest.fixture
def console(sidecar, start, session):
    """Opens it on the sessions that `pending` makes."""
    return lambda: start("watch", f"--label=case={session}", size=(24, 80), TOOLNEXUS_ADDRESS=sidecar.address)


@pytest.fixture
def pending(sidecar, session):
    def make(agent, session_id=session):
        return sidecar.Run(session_id=session_id, agent=agent, prompt="go", labels={"case": session}).result.pending

    return make


def test_an_approval_takes_the_whole_request_and_its_number_and_pays_only_that(daemons, model, start):
    daemon = daemons({"token": "c"}, auth={"tokens": [{"name": "desk", "token": "c", "scopes": ["control"]}]}).start()
    host = daemon.host({"pay": "paid"})
    first = {"orders": [f"A-{number}" for number in range(300)], "cents": 5}
    model.plays(calls(("pay", first)), calls(("pay", {"cents": 900})))
    request = daemon.ask(daemon.handle(**PAYER)).pending
    screen = start("watch", size=(24, 80), TOOLNEXUS_ADDRESS=daemon.address, TOOLNEXUS_TOKEN="c", LOGNAME="ana")
    screen.draws("1 Request")
    screen.press("\r")
    top = screen.draws(f"Request {request.id} (approval)")
    screen.press("a")
    screen.draws("Read the Request to its end first")
    screen.press(" ")
    middle = screen.draws("lines 21-40")
    screen.press(" ")
    end = screen.draws("waiting on  answer")
    assert set(re.findall(r'"(A-\d+)"', "".join(top + middle + end))) == set(first["orders"])

    # A paste that the terminal marks, and then the same as keys, and then held keys.
    screen.press("\x1b[200~a\ry\ryes\r\x1b[201~a")
    screen.draws(f"Approve {request.id}?")
    screen.press("yes\r")
    screen.draws("Nothing was sent")
    screen.press("a\ry\rayes\r" + "a" * 40 + "\r" * 40)
    eventually(lambda: screen.press("t") or "r reload" in screen.frame[-1])
    assert (answers(daemon, "s"), host.invocations) == ([], [])

    screen.press(ESCAPE)
    screen.draws("a approve")
    screen.press("a")
    number = screen.number()
    screen.press(f"{number}\r")
    screen.draws(f"Approved {request.id} in s.")
    screen.draws("no longer open. The handle has 1 more")
    screen.press("G")
    screen.draws(f"ok {request.id} with token desk")
    # The same keys again do not reach the Request that has taken its place.
    screen.press("a")
    screen.draws(f"Approve {request.id}?")
    screen.consent()
    screen.draws(f"Approved {request.id} in s.")
    assert [arguments(each) for each in host.invocations] == [first]
    assert [(each.id, each.actor, each.token_name) for each in answers(daemon, "s")] == [(request.id, "ana", "desk")]


def test_the_selection_and_the_page_stay_with_their_request_as_rows_move(sidecar, session, console, pending):
    earlier = pending("payer", f"{session}-a")
    chosen = pending("payer", f"{session}-b")
    screen = console()
    screen.draws("2 Requests")
    # The first key is a byte that is not UTF-8.
    screen.press("\udce9Gt")
    screen.draws(f"{session}-b  root/payer.1")
    screen.press(ESCAPE)
    screen.draws("2 Requests")
    # The selected session moves to the top, and another comes to where it was.
    sidecar.Resume(session_id=f"{session}-a", answer={"id": earlier.id, "ok": True})
    pending("payer", f"{session}-c")
    screen.draws("2 suspended · 1 idle")
    screen.press("\r")
    screen.draws(f"Request {chosen.id}")
    screen.press("da quick \x1b[200~[b]voucher\x1b[201~.")
    screen.draws("a quick [b]voucher.")
    screen.press(HOME)
    eventually(lambda: screen.frame and screen.cursor.x == 0)
    screen.press("Offer \r")
    screen.consent()
    screen.draws(f"Declined {chosen.id}")
    [answer] = answers(sidecar, f"{session}-b")
    assert (answer.ok, answer.reason, answer.message) == (False, "declined", "Offer a quick [b]voucher.")
    assert answers(sidecar, f"{session}-c") == []


def test_a_request_that_is_replaced_is_not_answered_in_its_place(sidecar, session, console, pending):
    asked = pending("asker")
    screen = console()
    screen.draws("1 Request")
    screen.press("\r")
    screen.draws("Which code?")

    def approve(meanwhile):
        screen.press("a")
        screen.draws("A JSON object for the tool")
        screen.press('{"code": 7}\r')
        screen.number()
        meanwhile()
        screen.consent()

    def replace_the_session():
        sidecar.DeleteSession(session_id=session)
        assert pending("asker").id == asked.id

    approve(lambda: sidecar.Interrupt(session_id=session, handle_id=asked.handle_id))
    screen.draws("Failed: CLOSED")
    approve(replace_the_session)
    screen.draws("Failed: this session was deleted")
    assert answers(sidecar, session) == []

    screen.press(ESCAPE)
    screen.draws("1 Request")
    screen.press("\r")
    screen.draws("a approve")
    approve(lambda: None)
    assert json.loads(eventually(lambda: answers(sidecar, session))[0].data_json) == {"code": 7}


def test_an_interrupt_is_of_the_task_that_was_shown_and_refusals_do_not_end_the_console(daemons, model, start):
    tokens = [{"token": "c", "scopes": ["control"]}, {"token": "o", "scopes": ["watch", "operate"]}]
    daemon = daemons({"token": "c"}, auth={"tokens": tokens}).start()
    daemon.host({"pay": "paid"})
    model.plays(calls("pay"), hang())
    handle = daemon.handle(**PAYER)
    daemon.ask(handle)
    daemon.Wake(**handle, prompt="next")
    screen = start("watch", size=(24, 120), TOOLNEXUS_ADDRESS=daemon.address, TOOLNEXUS_TOKEN="o")
    screen.draws("1 Request")
    screen.press("t")
    screen.draws("FORBIDDEN")
    screen.press(ESCAPE)
    screen.draws("1 Request")
    screen.press("\r")
    screen.draws("a approve")
    screen.press("d")
    screen.draws("A message for the model")
    screen.press("\r")
    screen.consent()
    screen.draws("Failed: FORBIDDEN")

    screen.press("i")
    screen.draws("Interrupt task 1 of root/worker.1?")
    daemon.Interrupt(**handle)
    screen.consent()
    screen.draws("Interrupted root/worker.1")
    screen.draws("task        2")
    assert daemon.Inspect(**handle).handle.state == pb.HANDLE_STATE_RUNNING
    screen.press("i")
    screen.draws("Interrupt task 2")
    screen.consent()
    assert daemon.result(handle, 2).status == pb.TASK_STATUS_INTERRUPTED

    model.plays(hang())
    daemon.Wake(**handle, prompt="again")
    screen.draws("task        3")
    screen.press("i")
    screen.number()
    daemon.kill()
    screen.consent()
    screen.draws("Failed: ")
    screen.press(ESCAPE)
    screen.draws("reconnecting")
    screen.press("\x03")
    assert (screen.finish(), screen.echoes()) == (0, True)


def test_it_needs_only_its_standard_output_and_a_signal_restores_the_terminal(sidecar, start, session, monkeypatch):
    monkeypatch.setattr("tests.cli.driving.COMMAND", ["sh", "-c", 'exec "$@" </dev/null 2>/dev/null', "sh", *COMMAND])
    screen = start("watch", f"--label=case={session}", size=(10, 80), TOOLNEXUS_ADDRESS=sidecar.address)
    screen.draws("No handle matches")
    assert screen.finish(signal.SIGTERM) == 128 + signal.SIGTERM
    assert "\x1b[?1049l" in screen.raw


def test_it_ends_with_its_terminal_though_no_signal_comes(sidecar):
    ours, theirs = pty.openpty()
    environment = clean_environment(TERM="xterm", TOOLNEXUS_ADDRESS=sidecar.address)
    process = subprocess.Popen([*COMMAND, "watch"], stdin=theirs, stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)
    try:
        seen = b""
        while b"quits" not in seen:
            seen += os.read(ours, 1 << 16)
        os.close(ours)
        assert process.wait(60) == 1
    finally:
        process.kill()

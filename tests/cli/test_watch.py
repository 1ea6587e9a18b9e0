"""`watch`, on a terminal and in a pipe."""

import re
import signal

import pytest

from tests.cli.driving import objects
from tests.support.model import hang

pytestmark = pytest.mark.sqlite


def test_the_tree_puts_requests_first_scrolls_through_500_handles_and_restores_the_terminal(sidecar, start, session):
    labels = {"case": session}
    screen = start("watch", f"--label=case={session}", size=(20, 120), TOOLNEXUS_ADDRESS=sidecar.address)
    screen.draws("No handle matches")
    sidecar.CreateSession(session_id=f"{session}-a", labels=labels)
    for spawn in [sidecar.Spawn.later(session_id=f"{session}-a", agent="assistant") for _ in range(498)]:
        spawn.result()
    request = sidecar.Run(session_id=f"{session}-z", agent="boss", prompt="x", labels=labels).result.pending
    frame = screen.draws("2 suspended · 498 idle · 1 Request")
    assert len(frame) == 20
    assert frame[3] == f"{session}-z  case={session}"
    assert re.fullmatch(r"└ boss\.1 +suspended +\d+s  child, answer +\d+ +0\.\d+", frame[4])
    assert re.fullmatch(r"  └ payer\.1 +suspended +\d+s  answer +\d+/5k  ━─+ +0\.\d+", frame[5])
    assert frame[6] == f'    ? approval {request.id} pay {{"cents":500}}'
    assert frame[8].startswith("├ assistant.1 ")

    screen.press("\x1b[6~")
    screen.draws("rows 16-30 of 503")
    screen.press("j" * 14)
    screen.draws("rows 17-31 of 503")
    screen.press("G")
    assert screen.draws("rows 489-503 of 503")[-3].startswith("└ assistant.498 ")
    sidecar.CloseHandle(session_id=f"{session}-a")
    assert screen.draws("2 handles in 1 session")[3].startswith(f"{session}-z")

    assert not screen.echoes()
    screen.press("q")
    assert screen.finish() == 0
    assert screen.echoes()
    assert "\x1b[?1049l" in screen.raw and "\x1b[?25h" in screen.raw


def test_a_stop_shows_on_a_narrow_ascii_terminal(sidecar, start, session):
    sidecar.Run(session_id=session, agent="looper", prompt="x", labels={"case": session})
    options = {"size": (10, 60), "PYTHONIOENCODING": "ascii", "TOOLNEXUS_ADDRESS": sidecar.address}
    screen = start("watch", "--agent=looper", "--state=idle", f"--label=case={session}", **options)
    frame = screen.draws("looper.1")
    assert re.fullmatch(r"` looper\.1 +idle +\d+s  maxToolCalls", frame[4])
    assert max(map(len, frame)) <= 60
    assert screen.finish(signal.SIGINT) == 0


def test_every_form_of_watch_outlasts_a_crash_and_repeats_nothing(daemon, model, start):
    model.plays(turn := hang("Half"))
    handle = daemon.handle()
    daemon.handle(session_id="gone")
    daemon.Wake(**handle, prompt="x")
    where = {"TOOLNEXUS_ADDRESS": daemon.address, "FORCE_COLOR": "1"}
    screen, changes = start("watch", size=(20, 100), **where), start("watch", "--json", **where)
    log, events = start("watch", "s", **where), start("watch", "s", "--json", **where)
    screen.draws("2 handles")
    changes.shows('"gone"')
    log.shows("Half")
    events.shows("Half")

    daemon.kill()
    screen.draws("reconnecting")
    # While the watchers cannot reach it, the daemon runs at another address and a session is deleted.
    aside = type(daemon)(daemon.folder, daemon.config | {"listen": f"{daemon.address}-aside"})
    try:
        aside.start().DeleteSession(session_id="gone")
    finally:
        aside.kill()
        aside.channel.close()
    daemon.start()
    turn.hold.set()
    assert "live" in screen.draws("1 handle in")[0]
    changes.shows('"last_status":"done"')
    changes.shows('"removed":true')
    assert changes.finish(signal.SIGINT) == 0
    daemon.CloseHandle(session_id="s")

    assert (log.finish(), events.finish()) == (0, 0)
    assert [log.text.count(words) for words in ("task 1", "settled  done", "reconnected")] == [1] * 3
    # The request that the crash lost is sent again, and its text starts over.
    assert re.search(r"says +Half\n.*retry.*says +Half \(mock-1", log.text, re.DOTALL)
    assert "\x1b" not in log.raw

    def printed(process):
        return objects("\n".join(line for line in process.text.splitlines() if line.startswith("{")))

    assert [each["sequence"] for each in printed(events) if each["sequence"]] == [e.sequence for e in daemon.events()]
    assert [each["removed"] for each in printed(changes) if each["session_id"] == "gone"] == [False, True]


def test_in_a_pipe_it_prints_a_plain_line_for_each_change(sidecar, start, session):
    piped = start("watch", f"--label=case={session}", TOOLNEXUS_ADDRESS=sidecar.address, FORCE_COLOR="1")
    request = sidecar.Run(session_id=session, agent="payer", prompt="x", labels={"case": session}).result.pending
    piped.shows(request.id)
    assert f"{session}  root/payer.1  suspended  waiting on answer" in piped.text
    sidecar.CloseHandle(session_id=session)
    piped.shows("closed (removed)")
    assert "\x1b" not in piped.raw


def test_one_handle_of_a_session_can_be_followed(cli, sidecar, session):
    sidecar.Run(session_id=session, agent="boss", prompt="x")
    sidecar.CloseHandle(session_id=session)
    lines = cli("watch", session, "boss.1/payer.1").stdout.splitlines()
    assert {line.split()[1] for line in lines} == {"boss.1/payer.1"}
    assert any("Paying. (scripted model" in line for line in lines)
    assert cli("watch", session, "--agent=boss").exit_code == 2
    assert "NOT_FOUND" in cli("watch", "no-such-session").stderr

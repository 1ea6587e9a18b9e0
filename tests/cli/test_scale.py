"""Long listings: a terminal gets the live and the recent work, and a pipe all of it."""

import re

import pytest

from tests.cli.driving import invoke, objects
from tests.support.contract import fails, pb
from tests.support.daemon import PYTHON
from tests.support.model import Bytes
from toolnexus_sidecar.cli import handle_table, listing, tree
from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.console import feed

pytestmark = pytest.mark.sqlite

# As the first release, it does not see the newer fields of a listing.
_WITHOUT_FILTERS = """
import runpy
from toolnexus_sidecar.server.watch_service import WatchService
def blind(real):
    def method(self, request, rpc):
        request.filter.ClearField("last_statuses")
        request.filter.ClearField("updated_after")
        if hasattr(request, "include_total"):
            request.include_total = False
        return real(self, request, rpc)
    return method
WatchService.ListHandles = blind(WatchService.ListHandles)
WatchService.WatchHandles = blind(WatchService.WatchHandles)
runpy.run_module("toolnexus_sidecar", run_name="__main__")
"""


def spawn(daemon, session, number, agent="assistant"):
    """In tens, so that no more than ten change in one millisecond."""
    for done in range(0, number, 10):
        fields = {"session_id": session, "agent": agent, "labels": {"case": session.partition("-")[0]}}
        for each in [daemon.Spawn.later(**fields) for _ in range(min(10, number - done))]:
            each.result()


def test_a_terminal_gets_old_live_work_and_the_latest_and_a_count_of_the_rest(sidecar, start, session):
    sidecar.Run(session_id=f"{session}-stuck", agent="payer", prompt="x", labels={"case": session})
    spawn(sidecar, f"{session}-many", 600)
    # It was made first of them, and has changed last.
    sidecar.ask({"session_id": f"{session}-many", "handle_id": "root/assistant.1"})
    where = {"size": (24, 80), "TOOLNEXUS_ADDRESS": sidecar.address}
    table, screen = start("ps", f"--label=case={session}", **where), start("watch", f"--label=case={session}", **where)

    plain = start("watch", f"--label=case={session}", TERM="dumb", **where)
    plain.shows("root/assistant.600")
    assert "that changed earlier" in plain.text and "root/assistant.2 " not in plain.text

    assert table.finish() == 0
    shown = re.findall(r"root/assistant\.(\d+) ", table.text)
    assert 20 <= len(shown) <= 40
    assert ("1" in shown, "2" in shown, "600" in shown, "root/payer.1" in table.text) == (True, False, True, True)
    assert table.text.endswith(f"Not shown: {600 - len(shown)} idle. A pipe gets all: add `| less`.\n")

    frame = screen.draws("1 suspended · 600 idle")
    hidden = int(re.fullmatch(r"Not shown: (\d+) idle\. .*", frame[-3])[1])
    assert 100 <= hidden <= 350 and frame[-2].startswith(f"{601 - hidden} handles in 2 sessions")
    assert frame[3].startswith(f"{session}-stuck")
    sidecar.DeleteSession(session_id=f"{session}-stuck")
    screen.draws("in 1 session")


def test_the_console_fills_up_as_a_backlog_is_answered_and_lets_go_as_it_grows(sidecar, session, monkeypatch):
    for name, value in {
        "_MOST_RECENT": 2,
        "_MOST_LIVE": 3,
        "_MOST_OLDEST": 1,
        "_MOST_GROWTH": 30,
        "_FRAME_SECONDS": 0,
    }.items():
        monkeypatch.setattr(feed, name, value)
    for number in range(12):
        sidecar.Run(session_id=f"{session}-{number}", agent="payer", prompt="x", labels={"case": session})
    connection = Connection(sidecar.address)
    with connection.channel:
        boards = feed.boards(connection, pb.HandleFilter(labels={"case": session}))
        board, answered = next(boards), set()
        assert board.totals().plain == "12 suspended"
        assert board.rows[0].handle.session_id == f"{session}-0"
        while len(answered) < 12:
            rows = [row for row in board.rows if isinstance(row, tree.RequestRow)]
            assert len(rows) <= 4
            for row in rows:
                sidecar.Resume(session_id=row.handle.session_id, answer={"id": row.request.id, "ok": True})
                answered.add(row.request.id)
            board = next(boards)
        for number in range(60):
            spawn(sidecar, f"{session}-more{number}", 1)
        assert next(each for each in boards if each.totals().plain == "72 idle" and len(each.rows) < 70).left_out()


def test_a_pipe_gets_rows_before_the_listing_ends_and_every_tree_whole(cli, sidecar, session, monkeypatch, small_pages):
    for name in "cba":
        spawn(sidecar, f"{session}-{name}", 2)
        sidecar.Spawn(session_id=f"{session}-{name}", parent_id="root/assistant.1", agent="assistant")

    def sessions():
        rows = [line.split()[:2] for line in cli("ps", f"--label=case={session}").stdout.splitlines()[1:]]
        assert [row[1] for row in rows] == ["root/assistant.1", "root/assistant.1/assistant.1", "root/assistant.2"] * 3
        return "".join(row[0][-1] for row in rows[::3])

    assert sessions() == "abc"
    monkeypatch.setattr(handle_table, "_BATCH", 2)
    assert sessions() == "cba"

    every = listing.every

    def cut_short(*given):
        yield from list(every(*given))[:4]
        raise KeyboardInterrupt

    monkeypatch.setattr(listing, "every", cut_short)
    assert len(cli("ps", f"--label=case={session}").stdout.splitlines()) == 1 + 3


def test_a_daemon_that_ignores_the_new_filters_gives_the_right_handles(daemons, model, start):
    daemon = daemons({"command": [PYTHON, "-c", _WITHOUT_FILTERS]}).start()
    model.plays(Bytes([b"{}"], 400))
    daemon.ask(daemon.handle("broken"))
    spawn(daemon, "many", 210, "broken")
    failed = objects(invoke("ps", "--failed", "--json", TOOLNEXUS_ADDRESS=daemon.address).stdout)
    assert [each["session_id"] for each in failed] == ["s"]
    table = start("ps", size=(24, 120), TOOLNEXUS_ADDRESS=daemon.address)
    assert (table.finish(), table.text.count("root/broken."), "Not shown" in table.text) == (0, 211, False)


def test_a_timeout_is_not_crowded_out_by_later_interrupts(sidecar, start, session):
    labels = {"case": session}
    with fails("RUN_TIMEOUT"):
        sidecar.Run(session_id=f"{session}-late", agent="sleeper", prompt="x", timeout_ms=20, labels=labels)
    for number in range(210):
        view = sidecar.Spawn(session_id=f"{session}-{number}", agent="sleeper", labels=labels).handle
        sidecar.Wake(**(handle := {"session_id": view.session_id, "handle_id": view.id}), prompt="x")
        sidecar.Interrupt(**handle)
    table = start("ps", "--failed", f"--label=case={session}", size=(24, 120), TOOLNEXUS_ADDRESS=sidecar.address)
    assert (table.finish(), re.findall(rf"{session}-(\w+) ", table.text)) == (0, ["late"])

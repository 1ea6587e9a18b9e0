"""A Request that is named by the start of its id."""

import pytest

from tests.cli.driving import invoke, objects
from tests.support.host import arguments
from tests.support.model import calls

pytestmark = pytest.mark.sqlite


def test_a_prefix_names_one_request_and_a_whole_id_always_wins(daemon, model):
    daemon.host(
        {"ask": lambda job: "ok" if job.HasField("answer") else {"pending": {"kind": "input", **arguments(job)}}}
    )

    def opened(session, *ids):
        model.plays(calls(*(("ask", {"id": each}) for each in ids)))
        daemon.ask(daemon.handle(session_id=session, tools=["ask"]))

    def cli(*words):
        return invoke(*words, TOOLNEXUS_ADDRESS=daemon.address)

    def still_open():
        return [each.id for each in daemon.Inspect(session_id="s", handle_id="root/worker.1").handle.open_requests]

    opened("s", "pay-1", "pay-12", "ship-7", "wait")
    ambiguous = cli("approve", "s", "pay")
    assert (ambiguous.exit_code, ambiguous.stderr) == (1, "Error: pay begins 2 Requests; open: pay-1, pay-12\n")
    assert [cli("approve", "s", each).exit_code for each in ("", "x")] == [1, 1]
    assert len(still_open()) == 4

    # The second time, pay-12 is the only open Request that begins so.
    assert [cli("approve", "s", "pay-1").stdout for _ in range(2)] == ["Approved pay-1 in s.\n"] * 2
    assert "CONFLICT" in cli("decline", "s", "pay-1").stderr
    assert still_open() == ["pay-12", "ship-7", "wait"]
    for _ in range(2):
        assert objects(cli("decline", "s", "sh", "--json").stdout)[0]["answer"]["id"] == "ship-7"
    # A prefix that has once named a Request never names another.
    assert cli("approve", "s", "pay").stderr == "Error: pay begins 2 Requests; open: pay-12\n"
    assert still_open() == ["pay-12", "wait"]

    # A handle's view lists only the first 32.
    opened("many", "pay-1", *(f"other-{number}" for number in range(31)), "pay-2", "ship-1")
    assert cli("approve", "many", "pay").stderr == "Error: pay begins 2 Requests; open: pay-1, pay-2\n"
    assert cli("approve", "many", "sh").stdout == "Approved ship-1 in many.\n"

"""`inspect`."""

import click
from rich.text import Text

from toolnexus_sidecar.cli import advice, canonical, listing, parameters, phrases
from toolnexus_sidecar.cli.answers import RecentAnswers
from toolnexus_sidecar.cli.connection import Connection, with_connection
from toolnexus_sidecar.cli.facts import print_facts
from toolnexus_sidecar.cli.handle_table import print_handles
from toolnexus_sidecar.cli.requests import print_how_to_answer, print_request
from toolnexus_sidecar.cli.terminal import open_console, print_records
from toolnexus_sidecar.v1 import handle_pb2, watch_pb2


def _schedule(handle: handle_pb2.Handle, schedule: handle_pb2.Schedule) -> dict[str, Text | str]:
    return {
        "SCHEDULE": schedule.name,
        "HANDLE": handle.id,
        "DUE": f"{phrases.day(schedule.time)} {phrases.clock(schedule.time)}",
        "EVERY": phrases.milliseconds(schedule.every_ms) if schedule.every_ms else "once",
        "PROMPT": schedule.prompt,
    }


@click.command()
@parameters.session_argument
@click.argument("handle", type=parameters.handle_id, required=False)
@parameters.json_option
@with_connection
def inspect(connection: Connection, session: str, handle: str | None, as_json: bool) -> None:
    """Show a session or a handle. Its schedules, latest Answers and open Requests are shown too."""
    view = listing.one(connection, session, handle or "")
    if as_json:
        canonical.print_json(view)
        return
    console = open_console()
    print_facts(console, view)
    members = list(listing.every(connection, watch_pb2.HandleFilter(session_id=session))) if view.id == "root" else []
    if members:
        console.print()
        print_handles(console, members, without=("SESSION", "LABELS"))
        for hint in sorted({advice.on_handle(member) for member in members} - {""}):
            console.print(phrases.aside(hint))
    if schedules := [_schedule(member, each) for member in (view, *members) for each in member.schedules]:
        console.print()
        print_records(console, schedules, without=() if members else ("HANDLE",))
    answers = RecentAnswers()
    answers.catch_up(connection, view)
    answers.print(console)
    for request in {each.id: each for member in (view, *members) for each in member.open_requests}.values():
        console.print()
        print_request(console, request)
        print_how_to_answer(console, connection, session, request)

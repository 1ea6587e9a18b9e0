"""`watch`."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import click
from rich.text import Text

from toolnexus_sidecar.cli import advice, canonical, listing, parameters, phrases, streams
from toolnexus_sidecar.cli.connection import Connection, with_connection
from toolnexus_sidecar.cli.events import EventLog
from toolnexus_sidecar.cli.following import Lost, handle_changes, session_events, stored_events
from toolnexus_sidecar.cli.terminal import open_console, shown, spaced
from toolnexus_sidecar.v1 import handle_pb2, suspension_pb2, watch_pb2

_Item = TypeVar("_Item")
# A terminal that cannot show the console begins with the lines of at most this many handles.
_MOST_LINES = 200


@click.command()
@click.argument("session", type=parameters.session_id, required=False)
@click.argument("handle", type=parameters.handle_id, required=False)
@click.option("--no-follow", is_flag=True, help="With SESSION: print the stored events, and exit.")
@parameters.with_filter
@parameters.json_option
@with_connection
def watch(
    connection: Connection,
    session: str | None,
    handle: str | None,
    wanted: watch_pb2.HandleFilter,
    no_follow: bool,
    as_json: bool,
) -> None:
    """Show every agent live, or follow one SESSION.

    Without SESSION: a console with a tree of sessions and handles, where you can read and answer Requests. In a pipe,
    a line for each change. With SESSION: its events and text from the start until it is closed; with HANDLE, only
    those of that handle and its descendants. Both reconnect by themselves.
    """
    if session and wanted != watch_pb2.HandleFilter():
        raise click.UsageError("--label, --agent, --state and --all are for `watch` without a SESSION")
    if no_follow:
        if not session:
            raise click.UsageError("--no-follow needs a SESSION; `ps` lists the handles once")
        _print_stored(connection, session, handle or "", as_json)
        return
    streams.exit_with_the_reader()
    # Ctrl-C is the usual way out.
    with contextlib.suppress(KeyboardInterrupt):
        if session:
            _watch_session(connection, session, handle or "", as_json)
        else:
            _watch_handles(connection, wanted, as_json)


def _noting_outages(stream: Iterable[_Item | Lost], address: str, pause: Callable[[], None]) -> Iterator[_Item]:
    notes, lost = open_console(stderr=True), False
    for item in stream:
        if isinstance(item, Lost):
            pause()
            notes.print(shown(f"lost the daemon at {address}; reconnecting", "red"))
        else:
            if lost:
                notes.print(Text("reconnected", "green"))
            yield item
        lost = isinstance(item, Lost)


def _print_stored(connection: Connection, session: str, handle: str, as_json: bool) -> None:
    show: Callable[[watch_pb2.Event], None] = canonical.print_json if as_json else EventLog(open_console()).show
    for event in stored_events(connection, listing.one(connection, session, handle)):
        show(event)


def _watch_session(connection: Connection, session: str, handle: str, as_json: bool) -> None:
    log = EventLog(open_console())
    show: Callable[[watch_pb2.Event], None] = canonical.print_json if as_json else log.show
    try:
        for events in _noting_outages(session_events(connection, session, handle), connection.address, log.pause):
            for event in events:
                show(event)
    finally:
        log.pause()


def _watch_handles(connection: Connection, wanted: watch_pb2.HandleFilter, as_json: bool) -> None:
    console = open_console()
    if console.is_terminal and not (as_json or console.is_dumb_terminal):
        # No other command pays for the import of Textual.
        from toolnexus_sidecar.cli.console.app import run_console

        run_console(connection, wanted)
        return
    if console.is_terminal and not as_json:
        recent = listing.recent(connection, wanted, _MOST_LINES)
        if recent != wanted:
            left_out = listing.count(connection, wanted) - listing.count(connection, recent)
            click.echo(f"Not shown: {left_out:,} that changed earlier. `ps` shows the live ones.", err=True)
        wanted = recent
    for changes in _noting_outages(handle_changes(connection, wanted), connection.address, lambda: None):
        for removed, handles in ((True, changes.removed), (False, changes.changed)):
            for handle in handles:
                if as_json:
                    canonical.print_json(handle, removed=removed)
                else:
                    console.print(_change(handle, removed))


def _request(request: suspension_pb2.Request) -> str:
    hint = advice.on_request(request)
    return f"{request.id} ({request.kind}: {hint})" if hint else request.id


def _change(handle: handle_pb2.Handle, removed: bool) -> Text:
    facts = {
        "waiting on": phrases.waiting_on(handle),
        "tokens": phrases.tokens(handle),
        "cost": phrases.cost(handle.usage),
        "last task": phrases.last_ending(handle).plain,
        "Requests": " ".join(map(_request, handle.open_requests)),
        "schedules": " ".join(schedule.name for schedule in handle.schedules),
        "note": advice.on_handle(handle),
        "open calls": " ".join(handle.waiting_tools),
        "failure": phrases.trouble(handle),
    }
    clock = phrases.clock(handle.update_time)
    state = canonical.word(handle, "state") + (" (removed)" if removed else "")
    details = (f"{name} {value}" for name, value in facts.items() if value)
    return spaced(clock, handle.session_id, handle.id, state, *details, gap="  ")

"""`ps` and `inspect`."""

import time
from collections.abc import Iterator

import click
from rich.text import Text

from toolnexus_sidecar.cli import advice, canonical, parameters, phrases, tree
from toolnexus_sidecar.cli.connection import Connection, with_connection
from toolnexus_sidecar.cli.requests import print_how_to_answer, print_request
from toolnexus_sidecar.cli.terminal import open_console, print_records, print_table, spaced
from toolnexus_sidecar.v1 import handle_pb2, watch_pb2, watch_pb2_grpc


def _listed(connection: Connection, wanted: watch_pb2.HandleFilter) -> Iterator[handle_pb2.Handle]:
    rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).ListHandles
    for page in connection.pages(rpc, watch_pb2.ListHandlesRequest(filter=wanted)):
        yield from page.handles


def _columns(handle: handle_pb2.Handle, now: float) -> dict[str, Text | str]:
    return {
        "SESSION": handle.session_id,
        "HANDLE": handle.id,
        "STATE": phrases.styled(canonical.word(handle, "state")),
        "FOR": phrases.age(handle.state_time, now),
        "WAITING ON": phrases.waiting(handle, now),
        "TOKENS": phrases.tokens(handle),
        "COST": phrases.cost(handle.usage),
        "LAST TASK": phrases.last_ending(handle),
        "LABELS": phrases.labels(handle.labels),
    }


def _print_handles(handles: list[handle_pb2.Handle], without: tuple[str, ...] = ()) -> None:
    now = time.time()
    rows = [_columns(handle, now) for handle in sorted(handles, key=lambda each: (each.session_id, tree.place(each)))]
    print_records(open_console(), rows, without)


def _notes(handle: handle_pb2.Handle) -> Iterator[str]:
    """Each begins with the word in the handle's row that it explains."""
    if hint := advice.on_handle(handle):
        yield f"{'funds' if handle.waiting_on else phrases.last_limit(handle)}: {hint}"
    for request in handle.open_requests:
        if hint := advice.on_request(request):
            yield f"{request.kind}: `inspect SESSION` shows the call; {hint}"


@click.command()
@click.argument("session", type=parameters.session_id, required=False)
@parameters.with_filter
@parameters.json_option
@with_connection
def ps(connection: Connection, session: str | None, wanted: watch_pb2.HandleFilter, as_json: bool) -> None:
    """List the handles of every session, or of one."""
    wanted.session_id = session or ""
    if as_json:
        for handle in _listed(connection, wanted):
            canonical.print_json(handle)
    elif handles := list(_listed(connection, wanted)):
        _print_handles(handles)
        for note in sorted({note for handle in handles for note in _notes(handle)}):
            click.echo(note, err=True)
    else:
        click.echo("No handle matches." + ("" if wanted.states else " --all adds the closed ones."), err=True)


def _facts(handle: handle_pb2.Handle) -> dict[str, Text | str]:
    usage, now, is_root = handle.usage, time.time(), handle.id == "root"
    state = phrases.styled(canonical.word(handle, "state"))
    if is_root and state.plain == "idle":
        # The root never runs, however busy its session is.
        state = Text("open")
    ceilings = (f"{field.json_name} {value:,}" for field, value in handle.budget.ListFields())
    split = f"{usage.prompt_tokens:,} prompt ({usage.cached_tokens:,} cached), {usage.completion_tokens:,} completion"
    return {
        "session": handle.session_id,
        "handle": handle.id,
        "agent": "" if is_root else handle.agent,
        "model": handle.model,
        "labels": phrases.labels(handle.labels),
        "state": spaced(state, f"for {phrases.age(handle.state_time, now)}"),
        "waiting on": phrases.waiting(handle, now),
        "task": str(handle.task or ""),
        "backlog": phrases.backlog(handle),
        "last task": phrases.last_ending(handle),
        "note": advice.on_handle(handle),
        "budget": ", ".join(ceilings),
        "tokens": f"{usage.total_tokens:,}: {split}",
        "own tokens": "" if is_root else f"{handle.own_usage.total_tokens:,}",
        "requests": f"{usage.model_requests:,} to models",
        "tool calls": f"{usage.tool_calls:,}",
        "cost": phrases.cost(usage),
    }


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
    """Show a session or a handle. Its schedules and open Requests are shown too."""
    rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).Inspect
    view = connection.call(rpc, watch_pb2.InspectRequest(session_id=session, handle_id=handle or "")).handle
    if as_json:
        canonical.print_json(view)
        return
    console = open_console()
    print_table(console, (), ([Text(name, "dim"), value] for name, value in _facts(view).items() if value), cut=False)
    members = list(_listed(connection, watch_pb2.HandleFilter(session_id=session))) if view.id == "root" else []
    if members:
        console.print()
        _print_handles(members, without=("SESSION", "LABELS"))
        for hint in sorted({advice.on_handle(member) for member in members} - {""}):
            console.print(phrases.aside(hint))
    if schedules := [_schedule(member, each) for member in (view, *members) for each in member.schedules]:
        console.print()
        print_records(console, schedules, without=() if members else ("HANDLE",))
    for request in {each.id: each for member in (view, *members) for each in member.open_requests}.values():
        console.print()
        print_request(console, request)
        print_how_to_answer(console, connection, session, request)

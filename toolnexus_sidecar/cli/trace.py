"""`trace`."""

import time
from collections.abc import Iterable
from typing import Any

import click
from google.protobuf.timestamp_pb2 import Timestamp
from rich.console import Console
from rich.text import Text

from toolnexus_sidecar.cli import canonical, escaping, listing, parameters, phrases
from toolnexus_sidecar.cli.connection import Connection, with_connection
from toolnexus_sidecar.cli.following import stored_events
from toolnexus_sidecar.cli.lines import Lines
from toolnexus_sidecar.cli.terminal import open_console, shown, spaced
from toolnexus_sidecar.cli.timelines.chart import print_chart
from toolnexus_sidecar.cli.timelines.steps import Kind, Row, Step, rows_of
from toolnexus_sidecar.cli.timelines.timeline import Timeline
from toolnexus_sidecar.v1 import vocabulary_pb2, watch_pb2

# Each task has one or more of these, and one of them is its first event.
_TASK_EVENTS = ("task_queued", "task_started", "task_settled")


def _prompt(event: watch_pb2.Event) -> str | None:
    if event.HasField("task_settled"):
        return None
    return event.task_queued.prompt or event.task_started.input.prompt


def _is_delegated(first: watch_pb2.Event, spawned: watch_pb2.Event) -> bool:
    """A delegation spawns a handle and wakes it in one step. So does a Run, but always as a child of the root."""
    is_at_once = (spawned.handle_id, spawned.time) == (first.handle_id, first.time)
    return is_at_once and first.task == 1 and spawned.spawned.parent_id != "root"


def chosen_task(events: Iterable[watch_pb2.Event], handle_id: str | None, task: int | None, now: int) -> Step | None:
    """The latest task that has this handle and number. Without a handle, it is one that was not delegated."""
    timeline = None
    unsettled: set[tuple[str, int]] = set()
    spawned = last = watch_pb2.Event()
    for last in events:
        kind = last.WhichOneof("kind")
        if kind == "spawned":
            spawned = last
        elif kind in _TASK_EVENTS and (last.handle_id, last.task) not in unsettled:
            unsettled.add((last.handle_id, last.task))
            is_delegated = _is_delegated(last, spawned)
            if task in (None, last.task) and (last.handle_id == handle_id if handle_id else not is_delegated):
                timeline = Timeline(last.handle_id, last.task, last.time.ToMilliseconds())
            elif timeline and is_delegated:
                timeline.delegate(spawned, _prompt(last))
        if kind == "task_settled":
            unsettled.remove((last.handle_id, last.task))
        if timeline:
            timeline.add(last)
            if task and timeline.is_settled:
                break
    # The daemon's clock may be ahead of this one.
    return timeline.step(max(now, last.time.ToMilliseconds())) if timeline else None


def _print_row(row: Row) -> None:
    step = row.step
    start = Timestamp()
    start.FromMilliseconds(step.start)
    fields: dict[str, Any] = {
        "handle_id": row.owner.name,
        "task": row.owner.task,
        "depth": row.depth,
        "kind": step.kind,
        "name": step.name,
        "text": step.text,
        "start_time": start.ToJsonString(),
        "duration_ms": step.stretch.length,
        "finished": not step.is_open,
    }
    if step.request_id:
        fields["request_id"] = step.request_id
    failure = step.failure
    if step.result:
        fields["status"] = canonical.word(step.result, "status")
        fields["limit"] = canonical.word(step.result, "limit") or None
        failure = step.result.failure if step.result.HasField("failure") else None
    messages = {"usage": step.usage, "failure": failure, "answer": step.answer}
    canonical.print_json(**fields, **{name: canonical.fields(each) for name, each in messages.items() if each})


def _print_waits(connection: Connection, console: Console, session: str, task: Step) -> None:
    """The events do not say what an unfinished task waits for, but its handle does."""
    for step, _, _ in rows_of(task):
        if step.kind is Kind.TASK and step.is_open:
            view = listing.one(connection, session, step.name)
            is_behind = view.task < step.task and view.state != vocabulary_pb2.HANDLE_STATE_IDLE
            if why := Text(f"behind task {view.task}") if is_behind else phrases.why_waiting(view):
                name = shown(step.name.removeprefix("root/"))
                Lines(console).entry(Text("now     ", "bold"), spaced(name, "waits", why))


def _read_task(connection: Connection, session: str, handle: str | None, task: int | None) -> Step | None:
    events = stored_events(connection, listing.one(connection, session, handle or ""))
    return chosen_task(events, handle, task, time.time_ns() // 1_000_000)


@click.command()
@parameters.session_argument
@click.argument("handle", type=parameters.handle_id, required=False)
@click.option("--task", type=parameters.positive, metavar="N", help="This task of HANDLE, not its latest.")
@parameters.json_option
@with_connection
def trace(connection: Connection, session: str, handle: str | None, task: int | None, as_json: bool) -> None:
    """Draw a task as a timeline of model requests, guards, tools and waits.

    Without HANDLE, it is the session's latest task that was not delegated.
    """
    if task and not handle:
        raise click.UsageError("--task goes with HANDLE")
    found = _read_task(connection, session, handle, task)
    if found and found.is_open and not task:
        view = listing.one(connection, session, found.name)
        if view.state in listing.LIVE_STATES and view.task < found.task:
            # The latest task only waits in the queue, and the one before it is what holds things up.
            found = _read_task(connection, session, view.id, view.task)
    if found is None:
        raise click.ClickException(escaping.line(f"{handle or session} has no task {task or 'yet'}"))
    if as_json:
        for row in rows_of(found):
            _print_row(row)
    else:
        console = open_console()
        print_chart(console, found)
        _print_waits(connection, console, session, found)

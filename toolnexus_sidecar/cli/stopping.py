"""`interrupt` and `close`. Without --label they make no other call, so the scope `operate` will do."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import click
import grpc

from toolnexus_sidecar.cli import escaping, listing, parameters, phrases, revisions, tree
from toolnexus_sidecar.cli.connection import Connection, error_info, with_connection
from toolnexus_sidecar.cli.reports import report
from toolnexus_sidecar.v1 import runtime_pb2, runtime_pb2_grpc, watch_pb2

_Request = TypeVar("_Request", runtime_pb2.InterruptRequest, runtime_pb2.CloseHandleRequest)

# A close may wait out the daemon's grace, so several are under way at once.
_CLOSES_AT_ONCE = 32
# Every later call would fail in the same way. A failure with no reason is one of the connection.
_HOPELESS_REASONS = ("", "UNAUTHENTICATED", "FORBIDDEN")


def send_interrupt(connection: Connection, request: runtime_pb2.InterruptRequest) -> str:
    """Gives the words that say what was done."""
    connection.call(runtime_pb2_grpc.RuntimeServiceStub(connection.channel).Interrupt, request)
    return f"Interrupted {_target(request)}, if it had work."


def _send_close(connection: Connection, request: runtime_pb2.CloseHandleRequest) -> str:
    # It lasts as long as the daemon's grace, which may be any length.
    connection.call(runtime_pb2_grpc.RuntimeServiceStub(connection.channel).CloseHandle, request, None)
    return f"Closed {_target(request)}."


def _target(request: runtime_pb2.InterruptRequest | runtime_pb2.CloseHandleRequest) -> str:
    return request.session_id if request.handle_id == "root" else f"{request.handle_id} in {request.session_id}"


def _report_call(connection: Connection, request: _Request, sent: Future[str], as_json: bool) -> bool:
    """Waits for the call, and says whether it is as good as done. One whose target has gone is."""
    try:
        report(request, sent.result(), as_json)
    except grpc.RpcError as error:
        if (reason := error_info(error)[0]) in _HOPELESS_REASONS:
            raise
        has_ended = reason in ("NOT_FOUND", "CLOSED")
        problem = "it has ended meanwhile" if has_ended else connection.explain(error)
        click.echo(escaping.line(f"{_target(request)}: {problem}"), err=True)
        return has_ended
    return True


def _send_each(
    connection: Connection,
    send: Callable[[Connection, _Request], str],
    requests: Sequence[_Request],
    at_once: int,
    as_json: bool,
) -> None:
    """One that fails does not keep the others from being sent."""
    failures = 0
    # Leaving this block waits for all the calls, so a pipe that has lost its reader does not stop the work halfway.
    with ThreadPoolExecutor(at_once) as pool:
        calls = [pool.submit(send, connection, request) for request in requests]
        try:
            for request, sent in zip(requests, calls, strict=True):
                failures += not _report_call(connection, request, sent, as_json)
        except (KeyboardInterrupt, grpc.RpcError):
            unsent = sum(call.cancel() for call in calls)
            if unsent:
                click.echo(f"{unsent:,} of {len(calls):,} calls were not sent. It is safe to run this again.", err=True)
            # This ends the calls that are still under way.
            connection.channel.close()
            raise
    if failures:
        raise click.ClickException(f"{failures:,} of {phrases.count(len(requests), 'call')} failed")


def _interrupts(connection: Connection, labels: dict[str, str], everything: bool) -> list[runtime_pb2.InterruptRequest]:
    """A parent comes before its children, or it would take their interruption for a result and go on."""
    handles = listing.every(connection, watch_pb2.HandleFilter(labels=labels))
    busy = [handle for handle in handles if handle.state in listing.LIVE_STATES or handle.queued_tasks]
    if not everything and (
        queued := sum(handle.queued_tasks for handle in busy if handle.state in listing.LIVE_STATES)
    ):
        click.echo(f"{phrases.count(queued, 'queued task')} will start next. --all drops queued tasks too.", err=True)
    return [
        runtime_pb2.InterruptRequest(
            session_id=handle.session_id,
            handle_id=handle.id,
            # The number keeps a task that has started since the listing from being interrupted by mistake.
            task=handle.task if handle.state in listing.LIVE_STATES and not everything else 0,
            all=everything,
        )
        for handle in sorted(busy, key=lambda handle: (handle.session_uid, tree.place(handle)))
    ]


@click.command()
@click.argument("session", type=parameters.session_id, required=False)
@click.argument("handle", type=parameters.handle_id, required=False)
@parameters.label_option("Every busy handle of the sessions with this label. Repeat it to need several.")
@click.option("--task", type=parameters.positive, metavar="N", help="Only this task, current or queued.")
@click.option("--all", "everything", is_flag=True, help="Also drop every queued task.")
@parameters.json_option
@with_connection
def interrupt(
    connection: Connection,
    session: str | None,
    handle: str | None,
    labels: dict[str, str],
    task: int | None,
    everything: bool,
    as_json: bool,
) -> None:
    """Abort a handle's task and what it delegated. The handle lives on."""
    if session and handle and not labels:
        request = runtime_pb2.InterruptRequest(session_id=session, handle_id=handle, task=task or 0, all=everything)
        report(request, send_interrupt(connection, request), as_json)
        return
    if session or task or not labels:
        raise click.UsageError("give either SESSION and HANDLE, or --label without --task")
    parameters.require_values(labels)
    if not (requests := _interrupts(connection, labels, everything)):
        click.echo("No session that matches has work.", err=True)
    _send_each(connection, send_interrupt, requests, 1, as_json)


@click.command()
@click.argument("session", type=parameters.session_id, required=False)
@click.argument("handle", type=parameters.handle_id, default="root")
@parameters.label_option("Every open session with this label. Repeat it to need several.")
@click.option("--force", is_flag=True, help="Abort running tasks now, not after the daemon's close_grace_ms.")
@parameters.json_option
@with_connection
def close(
    connection: Connection, session: str | None, handle: str, labels: dict[str, str], force: bool, as_json: bool
) -> None:
    """Close a handle and its descendants, or the whole session."""
    if bool(session) == bool(labels):
        raise click.UsageError("give either SESSION or --label")
    if session:
        request = runtime_pb2.CloseHandleRequest(session_id=session, handle_id=handle, force=force)
        report(request, _send_close(connection, request), as_json)
        return
    parameters.require_values(labels)
    revisions.require(connection, "`close --label`")
    open_ids = [each.id for each in listing.sessions(connection, labels) if not each.closed]
    if not open_ids:
        click.echo("No open session matches.", err=True)
    requests = [runtime_pb2.CloseHandleRequest(session_id=each, handle_id="root", force=force) for each in open_ids]
    _send_each(connection, _send_close, requests, _CLOSES_AT_ONCE, as_json)

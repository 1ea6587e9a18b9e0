"""`approve`, `decline`, `interrupt` and `close`. The last two make no other call, so the scope `operate` will do."""

import getpass
from collections.abc import Callable

import click
from google.protobuf.message import Message

from toolnexus_sidecar.cli import canonical, parameters
from toolnexus_sidecar.cli.connection import Connection, with_connection
from toolnexus_sidecar.cli.terminal import open_console, shown
from toolnexus_sidecar.v1 import runtime_pb2, runtime_pb2_grpc, suspension_pb2


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no name.
        return ""


def _answering(command: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        with_connection,
        parameters.json_option,
        click.option("--actor", type=parameters.utf8, default=_user, metavar="NAME", help="Default: your user name."),
        click.option("--data", type=parameters.utf8, default="", metavar="JSON", help="An object for the tool."),
        click.argument("request_id", type=parameters.utf8),
        parameters.session_argument,
    ):
        command = decorate(command)
    return command


def report(request: Message, text: str, as_json: bool) -> None:
    """The responses are empty, so the JSON is the request that was accepted."""
    if as_json:
        canonical.print_json(request)
    else:
        open_console().print(shown(text))


def _answer(
    connection: Connection, ok: bool, session: str, request_id: str, data: str, actor: str, as_json: bool
) -> None:
    answer = suspension_pb2.Answer(id=request_id, ok=ok, data_json=data, reason="" if ok else "declined", actor=actor)
    request = runtime_pb2.ResumeRequest(session_id=session, answer=answer)
    connection.call(runtime_pb2_grpc.RuntimeServiceStub(connection.channel).Resume, request)
    report(request, f"{'Approved' if ok else 'Declined'} {request_id} in {session}.", as_json)


@click.command()
@_answering
def approve(connection: Connection, session: str, request_id: str, data: str, actor: str, as_json: bool) -> None:
    """Let the call that waits on a Request go on."""
    _answer(connection, True, session, request_id, data, actor, as_json)


@click.command()
@_answering
def decline(connection: Connection, session: str, request_id: str, data: str, actor: str, as_json: bool) -> None:
    """Refuse the call that waits on a Request. Its model is told."""
    _answer(connection, False, session, request_id, data, actor, as_json)


@click.command()
@parameters.session_argument
@click.argument("handle", type=parameters.handle_id)
@click.option("--task", type=parameters.positive, metavar="N", help="Only this task, current or queued.")
@click.option("--all", "everything", is_flag=True, help="Also drop every queued task.")
@parameters.json_option
@with_connection
def interrupt(
    connection: Connection, session: str, handle: str, task: int | None, everything: bool, as_json: bool
) -> None:
    """Abort a handle's task and what it delegated. The handle lives on."""
    request = runtime_pb2.InterruptRequest(session_id=session, handle_id=handle, task=task or 0, all=everything)
    connection.call(runtime_pb2_grpc.RuntimeServiceStub(connection.channel).Interrupt, request)
    report(request, f"Interrupted {handle} in {session}, if it had work.", as_json)


@click.command()
@parameters.session_argument
@click.argument("handle", type=parameters.handle_id, default="root")
@click.option("--force", is_flag=True, help="Abort running tasks now, not after the daemon's close_grace_ms.")
@parameters.json_option
@with_connection
def close(connection: Connection, session: str, handle: str, force: bool, as_json: bool) -> None:
    """Close a handle and its descendants, or the whole session."""
    request = runtime_pb2.CloseHandleRequest(session_id=session, handle_id=handle, force=force)
    # It lasts as long as the daemon's grace, which may be any length.
    connection.call(runtime_pb2_grpc.RuntimeServiceStub(connection.channel).CloseHandle, request, None)
    report(request, f"Closed {session}." if handle == "root" else f"Closed {handle} in {session}.", as_json)

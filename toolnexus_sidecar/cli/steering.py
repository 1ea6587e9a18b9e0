"""`approve`, `decline`, `interrupt` and `close`. The last two make no other call, so the scope `operate` will do."""

import getpass
from collections.abc import Callable

import click
from google.protobuf.message import Message

from toolnexus_sidecar.cli import canonical, outcomes, parameters, revisions
from toolnexus_sidecar.cli.connection import Connection, with_connection
from toolnexus_sidecar.cli.terminal import open_console, shown
from toolnexus_sidecar.v1 import runtime_pb2, runtime_pb2_grpc, suspension_pb2, watch_pb2, watch_pb2_grpc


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
        click.option("--data", type=parameters.utf8, default="", metavar="JSON", help="For the tool; not arguments."),
        click.argument("request_id", type=parameters.utf8),
        parameters.session_argument,
    ):
        command = decorate(command)
    return command


def _message_option(text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--message", type=parameters.utf8, default="", metavar="TEXT", help=text)


def report(request: Message, text: str, as_json: bool) -> None:
    """The responses are empty, so the JSON is the request that was accepted."""
    if as_json:
        canonical.print_json(request)
    else:
        open_console().print(shown(text))


def _open_request(connection: Connection, session: str, request_id: str) -> suspension_pb2.Request | None:
    """None where it is not open, or comes after the first 32 of its handle."""
    rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).ListHandles
    pages = connection.pages(rpc, watch_pb2.ListHandlesRequest(filter=watch_pb2.HandleFilter(session_id=session)))
    requests = (request for page in pages for handle in page.handles for request in handle.open_requests)
    return next((request for request in requests if request.id == request_id), None)


def _confirmation(session: str, answer: suspension_pb2.Answer, asked: suspension_pb2.Request | None) -> str:
    where = f"{answer.id} in {session}"
    if answer.arguments_json:
        return f"Approved {where}, with the arguments {answer.arguments_json}."
    if asked and outcomes.is_asked_by(asked):
        return f"Answered {where}: the call {outcomes.verdict(answer.ok)}."
    return f"{'Approved' if answer.ok else 'Declined'} {where}."


def _send(connection: Connection, session: str, answer: suspension_pb2.Answer, as_json: bool) -> None:
    if answer.arguments_json or answer.message:
        revisions.require(connection, "--args" if answer.arguments_json else "--message")
    asked = None if as_json else _open_request(connection, session, answer.id)
    request = runtime_pb2.ResumeRequest(session_id=session, answer=answer)
    connection.call(runtime_pb2_grpc.RuntimeServiceStub(connection.channel).Resume, request)
    report(request, _confirmation(session, answer, asked), as_json)


@click.command()
@click.option(
    "--args",
    "arguments",
    type=parameters.json_object,
    metavar="JSON",
    help="Run the call with this object in place of all of the model's arguments.",
)
@_message_option("For the model: why the call was edited. For an outcome: the call's output.")
@_answering
def approve(
    connection: Connection,
    session: str,
    request_id: str,
    arguments: str | None,
    message: str,
    data: str,
    actor: str,
    as_json: bool,
) -> None:
    """Let the call that waits on a Request go on.

    On a Request of the kind "outcome" nothing runs: this says that the call took effect, with --message as its output.
    """
    answer = suspension_pb2.Answer(
        id=request_id, ok=True, arguments_json=arguments or "", message=message, data_json=data, actor=actor
    )
    _send(connection, session, answer, as_json)


@click.command()
@_message_option("For the model: why.")
@_answering
def decline(
    connection: Connection, session: str, request_id: str, message: str, data: str, actor: str, as_json: bool
) -> None:
    """Refuse the call that waits on a Request. Its model is told.

    On a Request of the kind "outcome", this says that the call did not take effect and no longer can.
    """
    answer = suspension_pb2.Answer(id=request_id, reason="declined", message=message, data_json=data, actor=actor)
    _send(connection, session, answer, as_json)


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

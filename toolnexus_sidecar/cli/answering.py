"""`approve` and `decline`."""

import getpass
from collections.abc import Callable

import click
import grpc

from toolnexus_sidecar.cli import escaping, listing, outcomes, parameters, revisions
from toolnexus_sidecar.cli.connection import Connection, error_info, with_connection
from toolnexus_sidecar.cli.following import stored_events
from toolnexus_sidecar.cli.reports import report
from toolnexus_sidecar.v1 import runtime_pb2, runtime_pb2_grpc, suspension_pb2, watch_pb2


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no name.
        return ""


def _answering(command: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        with_connection,
        parameters.json_option,
        click.option(
            "--actor", type=parameters.utf8, default=user_name, metavar="NAME", help="Default: your user name."
        ),
        click.option("--data", type=parameters.utf8, default="", metavar="JSON", help="For the tool; not arguments."),
        click.argument("request_id", type=parameters.utf8),
        parameters.session_argument,
    ):
        command = decorate(command)
    return command


def _message_option(text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--message", type=parameters.utf8, default="", metavar="TEXT", help=text)


def _completed(connection: Connection, session: str, prefix: str) -> str | None:
    """The id of the session's one Request that begins with `prefix`, or None where none does.

    Closed Requests count too. Otherwise, running the same command twice would approve the next payment.
    """
    is_open: dict[str, bool] = {}
    for event in stored_events(connection, listing.one(connection, session)) if prefix else ():
        request_id = event.request_opened.id or event.request_answered.id
        if request_id.startswith(prefix):
            is_open[request_id] = event.HasField("request_opened")
    if len(is_open) > 1:
        still_open = ", ".join(sorted(filter(is_open.get, is_open))) or "none"
        raise click.ClickException(escaping.line(f"{prefix} begins {len(is_open)} Requests; open: {still_open}"))
    return next(iter(is_open), None)


def confirmation(session: str, answer: suspension_pb2.Answer, asked: suspension_pb2.Request | None) -> str:
    where = f"{answer.id} in {session}"
    if answer.arguments_json:
        return f"Approved {where}, with the arguments {answer.arguments_json}."
    if asked and outcomes.is_asked_by(asked):
        return f"Answered {where}: the call {outcomes.verdict(answer.ok)}."
    return f"{'Approved' if answer.ok else 'Declined'} {where}."


def resume(connection: Connection, request: runtime_pb2.ResumeRequest) -> None:
    if request.answer.arguments_json or request.answer.message:
        revisions.require(connection, "--args" if request.answer.arguments_json else "--message")
    connection.call(runtime_pb2_grpc.RuntimeServiceStub(connection.channel).Resume, request)


def _send(connection: Connection, session: str, answer: suspension_pb2.Answer, as_json: bool) -> None:
    handles = list(listing.every(connection, watch_pb2.HandleFilter(session_id=session)))
    request = runtime_pb2.ResumeRequest(session_id=session, answer=answer)
    try:
        # The id is tried as it is first. One Request's may begin another's, as req_1 does req_12.
        resume(connection, request)
    except grpc.RpcError as error:
        if error_info(error)[0] != "NOT_FOUND" or not (whole := _completed(connection, session, answer.id)):
            raise
        request.answer.id = whole
        resume(connection, request)
    asked = (each for handle in handles for each in handle.open_requests if each.id == request.answer.id)
    report(request, confirmation(session, request.answer, next(asked, None)), as_json)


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

    REQUEST_ID may be a prefix that only one Request of the session has.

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

    REQUEST_ID may be a prefix that only one Request of the session has.

    On a Request of the kind "outcome", this says that the call did not take effect and no longer can.
    """
    answer = suspension_pb2.Answer(id=request_id, reason="declined", message=message, data_json=data, actor=actor)
    _send(connection, session, answer, as_json)

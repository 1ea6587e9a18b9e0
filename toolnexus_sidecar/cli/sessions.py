"""`sessions` and `delete`."""

import time
from collections.abc import Sequence

import click
import grpc
from rich.console import Console
from rich.text import Text

from toolnexus_sidecar.cli import canonical, definitions, listing, parameters, phrases, revisions
from toolnexus_sidecar.cli.connection import Connection, error_info, with_connection
from toolnexus_sidecar.cli.reports import report
from toolnexus_sidecar.cli.terminal import open_console, print_records, require_consent, require_terminal
from toolnexus_sidecar.v1 import handle_pb2, runtime_pb2, runtime_pb2_grpc

# `delete --label` gives up after erasing this many listings, since an app may go on making such sessions.
_MOST_ROUNDS = 3


def _columns(session: handle_pb2.Session, now: float) -> dict[str, Text | str]:
    return {
        "SESSION": session.id,
        "STATE": phrases.styled("closed" if session.closed else "open"),
        "AGE": phrases.age(session.create_time, now),
        "UPDATED": phrases.age(session.update_time, now),
        "TOKENS": phrases.tokens(session),
        "COST": phrases.cost(session.usage),
        "ACCOUNT": session.account,
        "LABELS": phrases.labels(session.labels),
    }


def _print_sessions(console: Console, listed: Sequence[handle_pb2.Session]) -> None:
    now = time.time()
    print_records(console, [_columns(session, now) for session in listed])


@click.command()
@parameters.label_option("Only sessions with this label. Repeat it to need several.")
@parameters.account_option("Only sessions that this account pays for.")
@parameters.json_option
@with_connection
def sessions(connection: Connection, labels: dict[str, str], account: str | None, as_json: bool) -> None:
    """List the sessions, closed and empty ones too."""
    revisions.require(connection, "`sessions`")
    matching = listing.sessions(connection, labels, account or "")
    if as_json:
        for session in matching:
            canonical.print_json(session)
    elif listed := list(matching):
        _print_sessions(open_console(), listed)
    else:
        click.echo("No session matches." if labels or account else "There are no sessions.", err=True)


@click.command()
@click.argument("session_ids", type=parameters.session_id, nargs=-1, metavar="[SESSION]...")
@parameters.label_option("Every session with this label, in place of ids. Repeat it to need several.")
@click.option("--tool", type=parameters.not_empty, metavar="NAME", help="A host's tool that no host serves now.")
@click.option("--agent", type=parameters.not_empty, metavar="NAME", help="An agent that a host put.")
@parameters.yes_option
@parameters.json_option
@with_connection
def delete(
    connection: Connection,
    session_ids: tuple[str, ...],
    labels: dict[str, str],
    tool: str | None,
    agent: str | None,
    yes: bool,
    as_json: bool,
) -> None:
    """Erase sessions by id or by label, or a tool or an agent.

    It lists the sessions and asks first. Their tasks are aborted, and their transcripts and attachments are erased.
    """
    if sum(map(bool, (session_ids, labels, tool, agent))) != 1:
        raise click.UsageError("give one of SESSION ids, --label, --tool and --agent")
    parameters.require_values(labels)
    if not yes:
        require_terminal()
    if tool:
        definitions.delete_tool(connection, tool, yes, as_json)
    elif agent:
        definitions.delete_agent(connection, agent, yes, as_json)
    elif labels:
        _delete_labelled(connection, labels, yes, as_json)
    else:
        _delete_named(connection, list(dict.fromkeys(session_ids)), yes, as_json)


def _delete_named(connection: Connection, session_ids: list[str], yes: bool, as_json: bool) -> None:
    # All are looked up first, so that a mistyped id fails the command before anything is erased.
    roots = [listing.one(connection, each) for each in session_ids]
    if not yes:
        records: list[dict[str, Text | str]] = [
            {"SESSION": root.session_id, "TOKENS": phrases.tokens(root), "LABELS": phrases.labels(root.labels)}
            for root in roots
        ]
        print_records(open_console(stderr=True), records)
        _ask(len(roots))
    for session_id in session_ids:
        _erase(connection, session_id, as_json)


def _delete_labelled(connection: Connection, labels: dict[str, str], yes: bool, as_json: bool) -> None:
    """A listing may miss a session that is updated meanwhile, so this lists again until none is left."""
    revisions.require(connection, "`delete --label`")
    listed = list(listing.sessions(connection, labels))
    if not listed:
        click.echo("No session matches.", err=True)
        return
    for _ in range(_MOST_ROUNDS):
        if not yes:
            _print_sessions(open_console(stderr=True), listed)
            _ask(len(listed))
        for session in listed:
            _erase(connection, session.id, as_json)
        if not (listed := list(listing.sessions(connection, labels))):
            return
    raise click.ClickException("new sessions with these labels keep appearing; stop what makes them, and delete again")


def _ask(number: int) -> None:
    require_consent(f"Erase {phrases.count(number, 'session')} for good?")


def _erase(connection: Connection, session_id: str, as_json: bool) -> None:
    request = runtime_pb2.DeleteSessionRequest(session_id=session_id)
    try:
        # Erasing a long session may take any length of time.
        connection.call(runtime_pb2_grpc.RuntimeServiceStub(connection.channel).DeleteSession, request, None)
    except grpc.RpcError as error:
        # One that has expired or been deleted since it was listed must not keep the others from being erased.
        if error_info(error)[0] != "NOT_FOUND":
            raise
    report(request, f"Deleted {session_id}.", as_json)

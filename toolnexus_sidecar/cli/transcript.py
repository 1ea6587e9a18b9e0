"""`transcript`."""

from collections.abc import Iterator

import click
from rich.text import Text

from toolnexus_sidecar.cli import canonical, parameters, phrases
from toolnexus_sidecar.cli.connection import Connection, with_connection
from toolnexus_sidecar.cli.lines import Lines, prose
from toolnexus_sidecar.cli.terminal import fitted, open_console, shown, spaced
from toolnexus_sidecar.v1 import handle_pb2, watch_pb2, watch_pb2_grpc


def _parts(entry: handle_pb2.Entry) -> Iterator[tuple[Text, Text]]:
    match entry.WhichOneof("kind"):
        case "input":
            if entry.input.prompt:
                yield Text("prompt", "green"), prose(entry.input.prompt)
            for item in entry.input.inbox:
                origin = shown(f"from {item.sender} on {item.channel}:", "dim")
                yield Text("inbox", "green"), spaced(origin, prose(item.text))
            if entry.input.completion_feedback:
                yield Text("feedback", "magenta"), prose(entry.input.completion_feedback)
        case "reply":
            if entry.reply.reasoning:
                yield Text("thinks", "dim"), prose(entry.reply.reasoning, "dim")
            note = shown(f"({phrases.model(entry.reply.model)}, {phrases.spending(entry.reply.usage)})", "dim")
            yield Text("reply", "blue"), spaced(prose(entry.reply.text), note)
            for call in entry.reply.tool_calls:
                yield Text("calls", "cyan"), phrases.tool_call(call)
        case "tool":
            head, text = phrases.tool_result(entry.tool)
            yield Text("result", "cyan"), spaced(head, prose(text))


@click.command()
@parameters.session_argument
@click.argument("handle", type=parameters.handle_id)
@parameters.json_option
@with_connection
def transcript(connection: Connection, session: str, handle: str, as_json: bool) -> None:
    """Print all that a handle's model was told, said and called."""
    rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).GetTranscript
    lines, task = Lines(open_console()), 0
    for page in connection.pages(rpc, watch_pb2.GetTranscriptRequest(session_id=session, handle_id=handle)):
        for entry in page.entries:
            if as_json:
                canonical.print_json(entry)
                continue
            if entry.task != task:
                lines.entry(Text(f"task {(task := entry.task)}", "bold"))
            for role, text in _parts(entry):
                lines.entry(Text.assemble("  ", fitted(role, 9)), text)
    if not (task or as_json):
        click.echo("The transcript is empty.", err=True)

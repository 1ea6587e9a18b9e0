"""A Request in full, as whoever answers it must see it. Nothing of it is cut."""

from rich.console import Console
from rich.text import Text

from toolnexus_sidecar.cli import outcomes
from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.lines import Lines
from toolnexus_sidecar.cli.terminal import shown
from toolnexus_sidecar.v1 import suspension_pb2


def print_request(console: Console, request: suspension_pb2.Request) -> None:
    lines = Lines(console)
    lines.entry(Text("Request "), shown(f"{request.id} ({request.kind})", "bold yellow"))
    details = {
        "from": request.handle_id,
        "prompt": request.prompt,
        "url": request.url,
        "data": request.data_json,
        "expires": request.expires_at.ToJsonString() if request.HasField("expires_at") else "",
    }
    for name, value in details.items():
        if value:
            lines.entry(Text(f"  {name:<9}", "dim"), shown(value))


def print_how_to_answer(
    console: Console, connection: Connection, session_id: str, request: suspension_pb2.Request
) -> None:
    def command(verb: str, *flags: str) -> Text:
        return Text(f"  {connection.command(verb, session_id, request.id, flags=flags)}", "cyan")

    if not outcomes.is_asked_by(request):
        console.print(command("approve"), command("decline"), sep="\n")
        return
    console.print("Look the call up in the tool's own records. Neither answer runs it again.")
    console.print("If it took effect, give the output that the model should see:")
    console.print(command("approve", "--message", "OUTPUT"))
    console.print("If it did not, and no longer can:")
    console.print(command("decline"))

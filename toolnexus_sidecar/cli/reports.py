"""What a command prints once the daemon has accepted a change."""

from google.protobuf.message import Message

from toolnexus_sidecar.cli import canonical
from toolnexus_sidecar.cli.terminal import open_console, shown


def report(request: Message, text: str, as_json: bool) -> None:
    """The responses are empty, so the JSON is the request that was accepted."""
    if as_json:
        canonical.print_json(request)
    else:
        open_console().print(shown(text))

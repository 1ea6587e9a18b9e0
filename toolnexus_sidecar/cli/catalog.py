"""`tools` and `vocabulary`."""

import click
from rich.text import Text

from toolnexus_sidecar.cli import canonical, parameters, phrases
from toolnexus_sidecar.cli.connection import Connection, with_connection
from toolnexus_sidecar.cli.terminal import open_console, print_records, print_table
from toolnexus_sidecar.v1 import tool_pb2, tool_pb2_grpc, vocabulary_pb2, vocabulary_pb2_grpc


def _columns(tool: tool_pb2.Tool) -> dict[str, Text | str]:
    hosts = Text(str(tool.connected_hosts), "" if tool.connected_hosts else "red") if tool.source == "host" else ""
    return {
        "TOOL": tool.name,
        "SOURCE": tool.source,
        "HOSTS": hosts,
        "IDEMPOTENT": "yes" if tool.idempotent else "no",
        "VERSION": tool.version,
        "DESCRIPTION": tool.description.strip().partition("\n")[0],
    }


@click.command()
@parameters.json_option
@with_connection
def tools(connection: Connection, as_json: bool) -> None:
    """List the tools, and the state of their sources."""
    rpc = tool_pb2_grpc.ToolServiceStub(connection.channel).ListTools
    pages = list(connection.pages(rpc, tool_pb2.ListToolsRequest()))
    listed, sources = [tool for page in pages for tool in page.tools], pages[0].sources
    if as_json:
        for each in (*listed, *sources):
            canonical.print_json(each)
        return
    console = open_console()
    if listed:
        without = () if any(tool.version for tool in listed) else ("VERSION",)
        print_records(console, [_columns(tool) for tool in listed], without)
    else:
        click.echo("No tools. Hosts register theirs with ServeTools; the config names the others.", err=True)
    if sources:
        if listed:
            console.print()
        rows = ((source.name, source.kind, phrases.styled(source.state), source.detail) for source in sources)
        print_table(console, ("SOURCE", "KIND", "STATE", "DETAIL"), rows, cut=False)


@click.command()
@parameters.json_option
@with_connection
def vocabulary(connection: Connection, as_json: bool) -> None:
    """Print the daemon's statuses, limits and states."""
    rpc = vocabulary_pb2_grpc.VocabularyServiceStub(connection.channel).GetVocabulary
    table = connection.call(rpc, vocabulary_pb2.GetVocabularyRequest())
    if as_json:
        canonical.print_json(table)
        return
    terms = ((field.name, term) for field, members in table.ListFields() if field.is_repeated for term in members)
    rows = ([name, term.canonical, str(term.number), term.name] for name, term in terms)
    print_table(open_console(), ("SET", "CANONICAL", "NUMBER", "PROTO"), rows, cut=False)

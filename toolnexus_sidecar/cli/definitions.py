"""`delete --tool` and `delete --agent`."""

from toolnexus_sidecar.cli import revisions
from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.reports import report
from toolnexus_sidecar.cli.terminal import require_consent
from toolnexus_sidecar.v1 import agent_pb2, agent_pb2_grpc, tool_pb2, tool_pb2_grpc


def _check(connection: Connection, kind: str, name: str, yes: bool) -> None:
    revisions.require(connection, f"`delete --{kind}`")
    if not yes:
        require_consent(f"Delete the {kind} {name}?")


def delete_tool(connection: Connection, name: str, yes: bool, as_json: bool) -> None:
    _check(connection, "tool", name, yes)
    request = tool_pb2.DeleteToolRequest(name=name)
    connection.call(tool_pb2_grpc.ToolServiceStub(connection.channel).DeleteTool, request)
    report(request, f"Deleted the tool {name}.", as_json)


def delete_agent(connection: Connection, name: str, yes: bool, as_json: bool) -> None:
    _check(connection, "agent", name, yes)
    request = agent_pb2.DeleteAgentRequest(name=name)
    connection.call(agent_pb2_grpc.AgentServiceStub(connection.channel).DeleteAgent, request)
    report(request, f"Deleted the agent {name}.", as_json)

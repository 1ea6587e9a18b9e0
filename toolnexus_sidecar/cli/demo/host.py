"""The program that serves the shop's tools. Its arguments are the daemon's address and the ledger's path."""

import os
import signal
import sys
from pathlib import Path

from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.demo import shop
from toolnexus_sidecar.cli.demo.ledger import Ledger
from toolnexus_sidecar.v1 import tool_pb2, tool_pb2_grpc


def serve(connection: Connection, ledger: Ledger) -> None:
    """Until the daemon goes, or until the shop's first payment."""
    tools = tool_pb2_grpc.ToolServiceStub(connection.channel)
    stream = connection.stream(tools.ServeTools, tool_pb2.ServeToolsRequest(tools=shop.TOOLS))
    next(stream)
    print("ready", flush=True)
    for invocation in (message.invoke for message in stream if message.HasField("invoke")):
        has_paid_before = ledger.paid_cents() > 0
        execution = shop.execute(invocation, ledger)
        ledger.add(execution)
        if execution.paid_cents and not has_paid_before:
            # This is the worst moment for a crash: the money has moved, and the daemon has not been told.
            os.kill(os.getpid(), signal.SIGKILL)
        result = tool_pb2.ToolResult(output=execution.output)
        if execution.error:
            result.error = execution.error
        done = tool_pb2.CompleteToolCallRequest(
            session_id=invocation.session_id, invocation_id=invocation.id, result=result
        )
        connection.call(tools.CompleteToolCall, done)


if __name__ == "__main__":
    serve(Connection(sys.argv[1]), Ledger(Path(sys.argv[2])))

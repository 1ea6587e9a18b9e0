"""A host that serves tools over a real ServeTools stream."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

from tests.support.contract import eventually


def arguments(invocation):
    return json.loads(invocation.call.arguments_json)


class ToolHost:
    """`tools` maps a name to a function of the Invocation, or to its result.

    A result is text, the fields of a ToolResult, or None to leave the call open. `spec` goes into every Tool.
    """

    def __init__(self, client, tools, claims=(), max_concurrent=0, **spec):
        self._client, self._tools = client, tools
        self.invocations, self.finished, self.cancellations, self.error = [], [], [], None
        specs = [{"name": name, **spec} for name in tools]
        self.stream = client.ServeTools(tools=specs, running_invocation_ids=claims, max_concurrent=max_concurrent)
        self.stream_id, self.drained = next(self.stream).ready.stream_id, threading.Event()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def called(self):
        return [invocation.call.name for invocation in self.invocations]

    def invocation(self, index=0):
        """Waits for it."""
        eventually(lambda: len(self.invocations) > index)
        return self.invocations[index]

    def finish(self, invocation, result):
        result = {"output": result} if isinstance(result, str) else result
        return self._client.CompleteToolCall(
            session_id=invocation.session_id, invocation_id=invocation.id, result=result
        )

    def disconnect(self):
        self.stream.cancel()

    def _listen(self):
        threads = ThreadPoolExecutor(32)
        try:
            for message in self.stream:
                match message.WhichOneof("kind"):
                    case "invoke":
                        assert not self.drained.is_set()
                        self.invocations.append(message.invoke)
                        threads.submit(self._execute, message.invoke)
                    case "drained":
                        self.drained.set()
                    case "cancel":
                        self.cancellations.append(message.cancel)
        except grpc.RpcError as error:
            self.error = error
        threads.shutdown(wait=False)

    def _execute(self, invocation):
        tool = self._tools[invocation.call.name]
        if (result := tool(invocation) if callable(tool) else tool) is not None:
            # The daemon may have been killed meanwhile.
            with contextlib.suppress(grpc.RpcError):
                self.finish(invocation, result)
                self.finished.append(invocation)

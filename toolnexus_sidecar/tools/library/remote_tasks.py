"""One task at a remote agent, through the A2A client of `toolnexus`.

That client never cancels a task, and gives the messages of A2A 0.3 the method names of 1.0, which only its own servers
take. It calls urllib, so a handler there learns the task's id, and puts in the names of 0.3 where those are refused.
"""

import asyncio
import base64
import contextlib
import io
import json
import threading
import urllib.request
import uuid
from http.client import HTTPException
from typing import Any
from urllib.response import addinfourl

import toolnexus

from toolnexus_sidecar.tools.library.opener import install_http_opener

_SETTLED = ("completed", "failed", "canceled")
_IN_0_3 = {"SendMessage": "message/send", "GetTask": "tasks/get", "CancelTask": "tasks/cancel"}
# An invalid request, an unknown method and an unsupported version. None of them has started a task.
_NOT_UNDERSTOOD = (-32600, -32601, -32009)
_NO_DIALECT = "the agent took no task: it speaks neither A2A 0.3 over JSON-RPC nor the A2A of toolnexus"
# Less than the worker's overtime, so that a call which timed out has all of it.
_PARTING_SECONDS = 4


class _Wire(urllib.request.BaseHandler):
    # Before the handler that measures the body.
    handler_order = 400

    def __init__(self) -> None:
        self.speaks_0_3 = self.not_understood = self._sending = False
        self.status, self.task_id = 0, ""
        self.has_task = threading.Event()

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        assert isinstance(request.data, bytes)
        rpc = json.loads(request.data)
        self._sending = rpc["method"] == "SendMessage"
        if self.speaks_0_3:
            if self._sending:
                rpc["params"]["message"]["kind"] = "message"
            request.data = json.dumps(rpc | {"method": _IN_0_3[rpc["method"]]}).encode()
        return request

    def http_response(self, request: urllib.request.Request, response: Any) -> Any:
        self.status, body = response.status, response.read()
        with contextlib.suppress(ValueError, AttributeError):
            body = json.dumps(self._read(json.loads(body))).encode()
        again: Any = addinfourl(io.BytesIO(body), response.headers, response.url, response.status)
        again.msg = response.msg
        return again

    https_request, https_response = http_request, http_response

    def _read(self, rpc: dict[str, Any]) -> dict[str, Any]:
        """Puts the two endings that the client does not know as those that it does."""
        result = rpc.get("result") or {}
        if self._sending:
            self.not_understood = (rpc.get("error") or {}).get("code") in _NOT_UNDERSTOOD
            if task_id := result.get("id"):
                self.task_id = task_id
                self.has_task.set()
        if result.get("kind") == "message":
            return rpc | {"result": {"status": {"state": "completed"}, "artifacts": [result]}}
        if result.get("status", {}).get("state") == "rejected":
            result["status"]["state"] = "failed"
        return rpc


class RemoteTask:
    def __init__(self, card: dict[str, Any], headers: dict[str, str], timeout_ms: int) -> None:
        """The daemon has fetched the card, and chosen the endpoint in it."""
        self._card, self._headers, self._timeout_ms, self._wire = card, headers, timeout_ms, _Wire()
        install_http_opener(urllib.request.DataHandler(), self._wire)

    async def tool(self) -> Any:
        card = "data:application/json;base64," + base64.b64encode(json.dumps(self._card).encode()).decode()
        # The daemon's timeout must come first, so that it is reported as one.
        remote = toolnexus.agent(card, headers=self._headers, timeout=self._timeout_ms + 2000, poll_every=500)
        return (await toolnexus.agent_tools(remote))[0]

    async def run(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Empty where the agent may have the task, although its end was not seen."""
        tool, wire = await self.tool(), self._wire
        try:
            result = await tool.execute(arguments)
            if wire.not_understood:
                wire.speaks_0_3, wire.not_understood, wire.status = True, False, 0
                result = await tool.execute(arguments)
        except asyncio.CancelledError:
            with contextlib.suppress(OSError, HTTPException):
                await asyncio.wait_for(asyncio.to_thread(self._cancel), _PARTING_SECONDS)
            raise
        if wire.not_understood:
            return {"output": _NO_DIALECT, "failed": True}
        return (
            {} if result.is_error and self._left_open(result) else {"output": result.output, "failed": result.is_error}
        )

    def _cancel(self) -> None:
        # The reply that names the task may still be on its way.
        self._wire.has_task.wait()
        rpc = {"jsonrpc": "2.0", "id": str(uuid.uuid4()), "method": "CancelTask", "params": {"id": self._wire.task_id}}
        headers = {"content-type": "application/json", **self._headers}
        urllib.request.urlopen(urllib.request.Request(self._card["url"], json.dumps(rpc).encode(), headers)).close()

    def _left_open(self, result: Any) -> bool:
        if result.metadata["state"] in _SETTLED:
            return False
        status = self._wire.status
        unsent = not status and result.output.startswith("<urlopen error")
        return bool(result.metadata["taskId"] or status >= 500 or not (status or unsent))

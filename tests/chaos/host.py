"""The workload's host. It runs whatever it is sent, even twice, and writes each execution down before it answers.

As a process: python -m tests.chaos.host LEDGER TALLY CARRIERS ADDRESS...
"""

import asyncio
import json
import os
import random
import sys

from tests.chaos.link import RETRY_SECONDS, NotFound, Unavailable, host_link

# Only `lookup` is idempotent. `stall` never answers.
TOOLS = [{"name": name, "idempotent": name == "lookup"} for name in ("lookup", "notify", "pay", "stall")]


def picture(name):
    return {"media_type": "image/png", "data": b"\x89PNG " + name.encode()}


def result_of(receipt, arguments_json):
    """The argument `bytes` makes the output that long, and `picture` names one to attach."""
    arguments = json.loads(arguments_json)
    attachments = [picture(arguments["picture"])] if "picture" in arguments else []
    return {"output": receipt.ljust(arguments.get("bytes", 0), "."), "attachments": attachments}


class Host:
    def __init__(self, link, write_down, rng):
        self._link, self._write_down, self._rng = link, write_down, rng
        self._running = {}

    async def serve(self):
        async with asyncio.TaskGroup() as executions:
            while True:
                claims = list(self._running.values())
                try:
                    async for message in self._link.stream("ServeTools", tools=TOOLS, running_invocation_ids=claims):
                        self._take(message, executions)
                except Unavailable:
                    await asyncio.sleep(RETRY_SECONDS)

    def _take(self, message, executions):
        match message.WhichOneof("kind"):
            case "ready":
                self._write_down({"kind": "ready"})
            case "invoke":
                invocation, output = message.invoke, f"receipt-{self._rng.getrandbits(64):x}"
                call = {"session": invocation.session_id, "call": invocation.call.id, "output": output}
                sent = {"tool": invocation.call.name, "args": invocation.call.arguments_json}
                self._write_down({"kind": "ran", "invocation": invocation.id, **call, **sent})
                execution = executions.create_task(self._execute(invocation, output, call))
                self._running[execution] = invocation.id
                execution.add_done_callback(self._running.pop)
            case "cancel":
                for execution, invocation_id in self._running.items():
                    if invocation_id == message.cancel.invocation_id:
                        execution.cancel()

    async def _execute(self, invocation, output, call):
        await asyncio.sleep(3600 if invocation.call.name == "stall" else self._rng.uniform(0, 0.15))
        result = result_of(output, invocation.call.arguments_json)
        try:
            receipt = await self._link.insist(
                "CompleteToolCall", session_id=invocation.session_id, invocation_id=invocation.id, result=result
            )
        except NotFound:
            self._write_down({"kind": "not found", **call})
            return
        if receipt.accepted:
            self._write_down({"kind": "accepted", **call})


async def main(ledger, tally, carriers, *addresses):
    descriptor, rng = os.open(ledger, os.O_WRONLY | os.O_APPEND | os.O_CREAT), random.Random()

    def write_down(entry):
        os.write(descriptor, json.dumps(entry | {"pid": os.getpid()}).encode() + b"\n")

    async with host_link(tally, carriers, addresses) as link:
        await Host(link, write_down, rng).serve()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

"""The payments' host, and its books. A payment is a symbolic link named after its invocation, so it is made at once
or not at all. Whoever says that an invocation took no effect first takes that name, so that it no longer can.

As a process: python -m tests.chaos.till BOOKS UNIT TALLY CARRIERS ADDRESS...   On SIGTERM it drains, and exits.
"""

import asyncio
import contextlib
import json
import os
import random
import signal
import sys
from pathlib import Path

from tests.chaos.link import RETRY_SECONDS, NotFound, Unavailable, host_link

# How many of each make a cent.
UNITS = {"cents": 1, "mills": 10}
_REFUSED = "refused"


def tools(unit):
    """Only the schema tells `charge` of one deploy from that of another, and a version `transfer`."""
    amount = {"type": "integer", "description": f"in {unit}"}
    schema = json.dumps({"type": "object", "properties": {"order": {"type": "string"}, "amount": amount}})
    return [
        {"name": "charge", "input_schema_json": schema},
        {"name": "transfer", "input_schema_json": schema, "version": unit},
    ]


def receipt(payment):
    return f"paid {payment['order']}"


class Books:
    def __init__(self, folder):
        self._folder = Path(folder)

    def pay(self, invocation_id, payment):
        with contextlib.suppress(FileExistsError):
            (self._folder / invocation_id).symlink_to(json.dumps(payment))
        return self._read(invocation_id)

    def settle(self, invocation_id):
        """The invocation's payment, or None where it has made none and now never will."""
        with contextlib.suppress(FileExistsError):
            (self._folder / invocation_id).symlink_to(_REFUSED)
        return self._read(invocation_id)

    def _read(self, invocation_id):
        entry = os.readlink(self._folder / invocation_id)
        return None if entry == _REFUSED else json.loads(entry)

    def payments(self):
        return list(filter(None, map(self._read, os.listdir(self._folder))))


class Till:
    """It never stops a payment that it has begun, whatever it is told."""

    def __init__(self, link, books, unit):
        self._link, self._books, self._unit = link, books, unit
        self._running = {}
        self.leaving = asyncio.Event()

    async def serve(self):
        async with asyncio.TaskGroup() as self._group:
            while self._running or not self.leaving.is_set():
                with contextlib.suppress(Unavailable):
                    await self._serve_stream(self._link.to_one_address())
                await asyncio.sleep(RETRY_SECONDS)

    async def _serve_stream(self, link):
        offered = [] if self.leaving.is_set() else tools(self._unit)
        messages = link.stream("ServeTools", tools=offered, running_invocation_ids=list(self._running.values()))
        draining = None
        try:
            async for message in messages:
                if message.HasField("ready"):
                    print("ready", flush=True)
                    draining = self._group.create_task(self._drain(link, message.ready.stream_id))
                elif message.HasField("invoke"):
                    execution = self._group.create_task(self._execute(message.invoke))
                    self._running[execution] = message.invoke.id
                    execution.add_done_callback(self._running.pop)
                elif message.HasField("drained"):
                    await asyncio.gather(*self._running)
                    return
        finally:
            if draining:
                draining.cancel()

    async def _drain(self, link, stream_id):
        await self.leaving.wait()
        # It is not found where the sidecar has been restarted, which has ended the stream too.
        with contextlib.suppress(NotFound):
            await link.insist("DrainTools", stream_id=stream_id)

    async def _execute(self, invocation):
        arguments = json.loads(invocation.call.arguments_json)
        await asyncio.sleep(random.uniform(0, 0.15))
        payment = {"order": arguments["order"], "cents": arguments["amount"] / UNITS[self._unit]}
        result = {"output": receipt(payment)} if self._books.pay(invocation.id, payment) else {"error": _REFUSED}
        await asyncio.sleep(random.uniform(0, 0.15))
        await self._link.insist(
            "CompleteToolCall", session_id=invocation.session_id, invocation_id=invocation.id, result=result
        )


async def main(books, unit, tally, carriers, *addresses):
    async with host_link(tally, carriers, addresses) as link:
        till = Till(link, Books(books), unit)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, till.leaving.set)
        await till.serve()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

"""The story of one order: a model pays it, on an account with a tight ceiling, and repeats the call until it sees a
receipt. So any outcome that the sidecar leaves it to guess becomes a second payment."""

import asyncio
import json
import random
import re
from collections import Counter
from dataclasses import dataclass, field

import grpc

from tests.chaos.till import UNITS, receipt
from tests.chaos.workload import watch
from tests.support.contract import pb
from tests.support.model import Bytes, frames

INPUT_PRICE, OUTPUT_PRICE, REPLY_CAP = 1, 10, 2000
# It pays for about five orders, and has room for less than half of them at once towards its end.
CEILING = 150_000
ORDERS_PER_ACCOUNT = 6
_ORDER = re.compile(r"(order-\d+) of (\d+) cents by (\w+) for (account-\d+)")


def payments_config(url):
    """The config's `models` and `agents`."""
    prices = {"input": INPUT_PRICE, "output": OUTPUT_PRICE}
    model = {"base_url": url, "model": "mock", "retry_base_ms": 20, "max_output_tokens": REPLY_CAP, "prices": prices}
    tools = ["charge", "transfer"]
    cashier = {"does": "pays", "tools": tools, "require_approval": ["charge"], "require_outcome": tools}
    budget = {"max_turns": 100}
    return {
        "models": {"streamed": model, "whole": model | {"stream": False}},
        # The provider bills a request when it comes, as it would one that is not streamed. So only those are stopped.
        "agents": {
            "cashier": cashier | {"model": "streamed", "budget": budget},
            "teller": cashier | {"model": "whole", "budget": budget},
            "manager": {"team": ["teller"], "model": "whole", "budget": budget},
        },
    }


class Biller:
    """The provider. It counts a token for every two bytes, and a reply may use all of its cap."""

    def __init__(self):
        self.billed = Counter()

    def answer(self, seen):
        order = _ORDER.search(seen.text)
        name, cents, tool, account = order.groups()
        if receipt({"order": name}) in seen.text:
            message = {"content": receipt({"order": name})}
        elif seen.tools == ["task"]:
            message = _calling("task", {"agent": "teller", "prompt": order[0]})
        else:
            unit = seen.schemas[seen.tools.index(tool)]["properties"]["amount"]["description"].removeprefix("in ")
            message = _calling(tool, {"order": name, "amount": int(cents) * UNITS[unit]})
        cap = seen.body["max_tokens"]
        usage = {"prompt_tokens": len(seen.text) // 2, "completion_tokens": random.choice([20, cap // 2, cap])}
        self.billed[account] += INPUT_PRICE * usage["prompt_tokens"] + OUTPUT_PRICE * usage["completion_tokens"]
        choice = {"delta" if seen.body.get("stream") else "message": message, "finish_reason": "stop"}
        body = {"choices": [choice], "usage": usage}
        return Bytes(frames(body, "[DONE]") if seen.body.get("stream") else [json.dumps(body).encode()])


def _calling(name, arguments):
    return {"tool_calls": [{"index": 0, "id": "c", "function": {"name": name, "arguments": json.dumps(arguments)}}]}


@dataclass
class Order:
    number: int
    cents: int
    agent: str
    tool: str
    # Its approver halves the amount.
    is_edited: bool
    # Its first task is interrupted once the model has made a call.
    is_interrupted: bool
    result: pb.TaskResult | None = None
    acknowledged: int = 0
    watched: list = field(default_factory=list)

    @classmethod
    def draw(cls, number, rng):
        agent, tool = rng.choice(["cashier", "teller", "manager"]), rng.choice(["charge", "transfer"])
        is_edited, is_interrupted = tool == "charge" and number % 2 == 0, agent != "cashier" and rng.random() < 0.6
        return cls(number, 2 * rng.randint(1, 5000), agent, tool, is_edited, is_interrupted)

    @property
    def session_id(self):
        return f"order-{self.number}"

    @property
    def account(self):
        """The config's `default_account` makes it."""
        return f"account-{self.number // ORDERS_PER_ACCOUNT}"

    @property
    def prompt(self):
        return f"{self.session_id} of {self.cents} cents by {self.tool} for {self.account}"


def _answer(order, books, request):
    data = json.loads(request.data_json)
    if request.kind == "outcome":
        payment = books.settle(data["invocationId"])
        return {"id": request.id, "ok": bool(payment), "message": receipt(payment) if payment else ""}
    halved = data["args"] | {"amount": data["args"]["amount"] // 2}
    return {"id": request.id, "ok": True, "arguments_json": json.dumps(halved) if order.is_edited else ""}


async def pay(link, books, order, rng):
    async def do(name, **fields):
        response = await link.insist(name, session_id=order.session_id, **fields)
        order.acknowledged += name != "Wait"
        return response

    async def see_through(task):
        await do("Wake", handle_id=handle_id, prompt=order.prompt, idempotency_key=f"wake{task}")
        while True:
            result = (await do("Wait", handle_id=handle_id, task=task, timeout_ms=2000)).result
            if result.status == pb.TASK_STATUS_PENDING:
                await resume(result.pending)
            elif result.status != pb.TASK_STATUS_TIMEOUT:
                return result

    async def resume(request):
        # People take their time, and a deploy may come meanwhile.
        await asyncio.sleep(rng.uniform(0, 0.6))
        try:
            await do("Resume", answer=_answer(order, books, request))
        except grpc.RpcError as error:
            # A late result has answered it, or the interrupt has closed it.
            conflict = error.code() is grpc.StatusCode.ALREADY_EXISTS and request.kind == "outcome"
            assert conflict or (error.code() is grpc.StatusCode.FAILED_PRECONDITION and order.is_interrupted), error

    async def interrupt():
        await called.wait()
        await asyncio.sleep(rng.uniform(0, 0.4))
        await do("Interrupt", handle_id=handle_id, task=1)

    def on_event(event):
        if event.HasField("tool_called") or event.HasField("task_settled"):
            called.set()

    called = asyncio.Event()
    handle_id = (await do("Spawn", agent=order.agent, account=order.account, idempotency_key="spawn")).handle.id
    async with asyncio.TaskGroup() as group:
        group.create_task(watch(link, order.session_id, order.watched, on_event))
        interrupting = group.create_task(interrupt() if order.is_interrupted else called.wait())
        order.result = await see_through(1)
        await interrupting
        if order.result.status == pb.TASK_STATUS_INTERRUPTED:
            order.result = await see_through(2)
        await do("CloseHandle")

"""The app that the demo stands in for: its agents and its tools."""

import json

from toolnexus_sidecar.cli.demo.ledger import Execution, Ledger
from toolnexus_sidecar.v1 import agent_pb2, tool_pb2

COMPLAINT = "My kettle came broken. Refund order A-1042, please."
AUDIT = "Read every page of the ledger."
AUDIT_TOKENS = 150
# The customer paid a part of the price with a voucher, which only the approver knows.
CENTS_DUE = 3900
VOUCHER = "10.00 was a voucher."

_ORDER, _PRICE = "A-1042", 4900
AGENTS = (
    agent_pb2.Agent(name="orders", does="looks up an order", soul="Call find_order, and report.", tools=["find_order"]),
    agent_pb2.Agent(
        name="policy",
        does="knows the refund policy",
        soul="Broken goods are refunded in full within 30 days. Answer in one sentence.",
    ),
    agent_pb2.Agent(
        name="support",
        does="handles refunds",
        soul="You handle refunds. Ask orders and policy, both at once. If a refund is due, call refund. Be brief.",
        team=["orders", "policy"],
        tools=["refund"],
        require_approval=["refund"],
        require_outcome=["refund"],
        budget=agent_pb2.Budget(max_tokens=20_000),
    ),
    agent_pb2.Agent(
        name="auditor",
        does="reads the ledger",
        soul="Call next_page until the ledger ends.",
        tools=["next_page"],
        budget=agent_pb2.Budget(max_tokens=AUDIT_TOKENS),
    ),
)


def _tool(name: str, description: str, **types: str) -> tool_pb2.Tool:
    schema = {
        "type": "object",
        "properties": {key: {"type": kind} for key, kind in types.items()},
        "required": [*types],
    }
    return tool_pb2.Tool(name=name, description=description, input_schema_json=json.dumps(schema))


TOOLS = (
    _tool("find_order", "Look up an order by its id.", order="string"),
    _tool("refund", "Pay money back for an order.", order="string", cents="integer"),
    _tool("next_page", "Read the next page of the ledger."),
)


def execute(invocation: tool_pb2.Invocation, ledger: Ledger) -> Execution:
    tool, arguments = invocation.call.name, json.loads(invocation.call.arguments_json)
    if tool == "next_page":
        return Execution(invocation.id, tool, f"page {ledger.count(tool) + 1}: all in order; more follow")
    if arguments["order"] != _ORDER:
        return Execution(invocation.id, tool, error=f"there is no order {arguments['order']}")
    if tool == "find_order":
        return Execution(invocation.id, tool, f"kettle, {_PRICE} cents, 3 days ago")
    cents, left = int(arguments["cents"]), _PRICE - ledger.paid_cents()
    if not 0 < cents <= left:
        return Execution(invocation.id, tool, error=f"{left} cents are left to refund")
    return Execution(invocation.id, tool, f"paid {cents} cents", paid_cents=cents)

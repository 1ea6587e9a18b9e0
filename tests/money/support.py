"""What the tests of approvals, outcomes and accounts share."""

import json

from tests.support.contract import eventually, pb
from tests.support.model import COMPLETION_TOKENS, PROMPT_TOKENS, Bytes, calls, frames

CHAT = {"session_id": "s", "handle_id": "root/assistant.1"}
PRICES = {"input": 1, "output": 10}
# What one of the mock's usual replies costs at those prices.
COST = PROMPT_TOKENS + 10 * COMPLETION_TOKENS
_open_runs = set()


def schema(unit, **more):
    return json.dumps({"type": "object", "properties": {"amount": {"type": "integer", "description": unit}, **more}})


def paying(seen):
    """Pays 500, and then says what came of it."""
    return seen.results[-1] if seen.results else calls(("pay", {"amount": 500}))


def billing(prompt_tokens, completion_tokens, hold=None):
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    choice = {"delta": {"content": "ok"}, "finish_reason": "stop"}
    return Bytes([hold, *frames({"choices": [choice], "usage": usage}, "[DONE]")])


def account(daemon, name="acme"):
    return daemon.GetAccount(id=name).account


def settled_account(daemon, name="acme"):
    """Once nothing is reserved."""
    eventually(lambda: not account(daemon, name).reserved_tokens)
    return account(daemon, name)


def await_waiting(daemon, session_id):
    def waits():
        handles = daemon.ListHandles(filter={"session_id": session_id}).handles
        return [list(each.waiting_on) for each in handles] == [[pb.WAITING_ON_MODEL, pb.WAITING_ON_FUNDS]]

    eventually(waits)


def is_exhausted(result):
    return (result.limit, result.failure.code) == (pb.LIMIT_MAX_TOKENS, pb.ERROR_CODE_ACCOUNT_EXHAUSTED)


def start_run(daemon, **fields):
    """gRPC cancels a call whose future is dropped, so this keeps it until it is done."""
    run = daemon.Run.later(detach=True, **fields)
    _open_runs.add(run)
    run.add_done_callback(_open_runs.discard)
    return run

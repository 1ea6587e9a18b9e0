"""format-1.sqlite, which a daemon left when it was shut down, opens as it is and through `migrate`.

It has a finished task, one that is suspended in delegated work, a queued one, and an item in the inbox.
"""

import asyncio
import shutil

from tests.stores.make import FOLDER
from tests.support.invariants import check_store
from toolnexus_sidecar.store.transfer import transfer

CENTS = 2**63 + 1
RULES = [
    {
        "when": {"agent": "lead", "prompt": "refund", "turn": 1},
        "calls": [{"name": "task", "args": {"agent": "clerk", "prompt": "pay"}}],
    },
    {"when": {"agent": "clerk", "turn": 1}, "calls": [{"name": "lookup"}, {"name": "pay", "args": {"cents": CENTS}}]},
    {"say": "[{results}]"},
]
MODELS = {"default": {"style": "scripted", "rules": RULES}}
LEAD = {"session_id": "kept", "handle_id": "root/lead.1"}
LABELS = {"tenant": "acme"}
WAKE = {**LEAD, "prompt": "refund", "context": {"user": "u1"}, "idempotency_key": "second"}


def test_a_task_that_an_earlier_version_left_suspended_is_finished(daemons, store, tmp_path):
    path = shutil.copy(FOLDER / "format-1.sqlite", tmp_path / "sidecar.db")
    if store.startswith("postgresql"):
        assert asyncio.run(transfer(path, store)) == 1
    daemon = daemons(models=MODELS).start()
    lead, _ = daemon.ListHandles(filter={"labels": LABELS}).handles
    assert (lead.id, lead.task, lead.queued_tasks, lead.inbox_size) == (LEAD["handle_id"], 2, 1, 1)
    assert [agent.name for agent in daemon.ListAgents().agents] == ["clerk", "lead"]
    assert daemon.Wake(**WAKE).task == 2
    host = daemon.host({"lookup": "found again", "pay": "paid"})
    daemon.Resume(session_id=LEAD["session_id"], answer={"id": lead.open_requests[0].id, "ok": True})
    assert [daemon.result(LEAD, task).text for task in (1, 2, 3)] == ["[]", "[[found | paid]]", "[]"]
    [paid] = host.invocations
    assert (paid.call.arguments_json.replace(" ", ""), paid.context) == (f'{{"cents":{CENTS}}}', WAKE["context"])
    assert len(daemon.events(LEAD["session_id"])) == check_store(store)[LEAD["session_id"]].sequence

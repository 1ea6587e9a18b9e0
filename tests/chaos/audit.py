"""The checks that need the outside view: what clients were told and hosts did, against what is stored."""

import json
from collections import Counter, defaultdict

from tests.chaos.host import result_of
from tests.chaos.provider import digest_of
from tests.chaos.workload import PROMPTS
from tests.support.contract import pb

_NEVER_RAN = (pb.ERROR_CODE_TOOL_DENIED, pb.ERROR_CODE_TOOL_UNAVAILABLE)


def events_of(events, kind, handle_id=None):
    return [getattr(event, kind) for event in events if event.HasField(kind) and handle_id in (None, event.handle_id)]


def audit(story, stored, ledger):
    """`stored` is a fresh Watch of the session, and `ledger` the hosts' entries for it. Gives counts for a report."""
    assert story.watched == stored, "a watcher saw other events than those that are stored"
    _acknowledged_calls(story, stored)
    return audit_executions(stored, ledger, story.answers)


def _acknowledged_calls(story, stored):
    lead = story.handle_id
    assert [each.agent for each in events_of(stored, "spawned")].count("lead") == 1
    inputs = [started.input for started in events_of(stored, "task_started", lead)]
    assert tuple(each.prompt for each in inputs) == PROMPTS, "a Wake was lost or repeated"
    assert len(events_of(stored, "posted")) == sum(len(each.inbox) for each in inputs) == 1, (
        "a Post was lost or repeated"
    )
    assert len(story.answers) == 2
    for request, answer in story.answers:
        assert request in events_of(stored, "request_opened")
        assert [each.ok for each in events_of(stored, "request_answered") if each.id == answer.id] == [answer.ok]
    told = [(each.status, each.text, each.usage) for each in story.results]
    assert told == [(each.status, each.text, each.usage) for each in events_of(stored, "task_settled", lead)]
    assert [status for status, *_ in told] == [pb.TASK_STATUS_DONE, pb.TASK_STATUS_INTERRUPTED, pb.TASK_STATUS_DONE]


def _is_result(record, entry):
    """Whether the record has all that the host gave in that execution."""
    given = result_of(entry["output"], record.call.arguments_json)
    digests = [digest_of(each["data"]) for each in given["attachments"]]
    return record.result.output == given["output"] and [each.digest for each in record.result.attachments] == digests


def audit_executions(stored, ledger, answers=()):
    """Holds what the hosts ran against the stored results, and against the Answers that were acknowledged."""
    records = {record.call.id: record for record in events_of(stored, "tool_finished")}
    approved = {request.call_id: json.loads(request.data_json) for request, answer in answers if answer.ok}
    runs = defaultdict(list)
    for entry in ledger:
        assert entry["kind"] != "not found", "a host was told that a session which exists does not"
        record = records[entry["call"]]
        if entry["kind"] == "accepted":
            # Where two attempts of an idempotent tool overlap, both are accepted and the first is kept.
            assert _is_result(record, entry) or (record.call.name == "lookup" and record.result.output)
            continue
        runs[entry["call"]].append(entry)
        assert (entry["tool"], entry["args"]) == (record.call.name, record.call.arguments_json)
        if entry["tool"] == "pay":
            assert approved.get(entry["call"]) == {"name": "pay", "args": json.loads(entry["args"])}, "paid unapproved"
    counts = Counter(executions=sum(map(len, runs.values())))
    for call_id, record in records.items():
        ran = runs[call_id]
        assert len(ran) <= (3 if record.call.name == "lookup" else 1), f"{record.call.name} ran {len(ran)} times"
        assert len({entry["invocation"] for entry in ran}) <= 1, "attempts had different idempotency keys"
        assert not (ran and record.error_code in _NEVER_RAN), "a call that ran is reported as not run"
        if record.call.name != "task" and not record.error_code:
            assert any(_is_result(record, entry) for entry in ran), "a result that no host gave"
        counts["repeated"] += len(ran) > 1
        counts["unknown"] += record.error_code == pb.ERROR_CODE_TOOL_OUTCOME_UNKNOWN
    return counts

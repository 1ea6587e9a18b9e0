"""Holds what a conversation's client was told against what is stored, and that against what the model was shown.

The audit also counts the features that it finds evidence of, so that a story which no longer reaches one is noticed.
"""

import itertools
from collections import Counter

from tests.chaos.audit import audit_executions, events_of
from tests.chaos.client import digests_in
from tests.chaos.provider import digest_of, marks_in
from tests.support.contract import pb
from tests.support.invariants import read_rows


def audit_conversation(client, ledger, stored_digests):
    """`ledger` has the hosts' entries for each session id, and `stored_digests` is from `attachments_in_store`."""
    counts = Counter()
    requests = client.provider.requests[client.name]
    sessions = [session for session in client.sessions if session.stored]
    for session in sessions:
        _check_session(session, counts)
        # A result may come again, or late, after its session is erased.
        entries = [entry for entry in ledger[session.id] if not (session.erased and entry["kind"] == "not found")]
        counts += audit_executions(session.stored.events, entries)
        for chat in session.chats:
            _check_beginning(chat, counts)
            _check_inputs(chat, counts)
            _check_results(chat, counts)
            _check_schedules(chat, counts)
            _check_what_the_model_saw(chat, client.provider, requests, counts)
    recorded = sum(session.stored.root.usage.model_requests for session in sessions)
    assert recorded >= len(requests), "a model request was not recorded"
    _check_erased_attachments(sessions, stored_digests, counts)
    counts["forks racing an erasure"] += len(client.races)
    counts["racing forks that were whole"] += sum(client.races)
    counts["forks of what is erased"] += sum(not session.chats for session in client.sessions)
    return +counts


def attachments_in_store(store_url):
    """The digests of all the data that is stored. None while an erased session still has rows."""
    erasing, digests = read_rows(store_url, "uid FROM sidecar_erasing", "digest FROM sidecar_attachments")
    return None if erasing else {digest for (digest,) in digests}


def _transcript(chat):
    return chat.session.stored.transcripts[chat.id]


def _events(chat):
    return [event for event in chat.session.stored.events if event.handle_id == chat.id]


def _content(entry):
    """What a copy of an entry has in common with it."""
    calls = [(call.name, call.arguments_json) for call in entry.reply.tool_calls]
    texts = (entry.input.prompt, entry.reply.text, entry.summary.text, entry.tool.result.output)
    return entry.WhichOneof("kind"), texts, entry.tool.result.error, calls, digests_in(entry)


def _marks(entry):
    _, texts, _, calls, _ = _content(entry)
    return marks_in(" ".join([*texts, *(arguments for _, arguments in calls)]))


# What the client was told, against what is stored


def _check_session(session, counts):
    stored = session.stored
    assert session.watched == stored.events, "a watcher saw other events than those that are stored"
    spawned = [event.handle_id for event in stored.events if event.HasField("spawned")]
    assert spawned == [chat.id for chat in session.chats], "a handle was lost or made twice"
    listed = stored.listed
    assert listed.labels == session.labels == stored.root.labels, "the labels are not those that were acknowledged"
    assert _max_tokens(listed.budget) == _max_tokens(session.budget), "the budget is not the one that was acknowledged"
    assert listed.closed != session.erased, "the listing is stale"
    # A session that is to be erased is read while a paused replica may yet report what a request cost.
    assert session.erased or listed.usage == stored.root.usage, "the listing's usage is stale"
    for digest, data in stored.files.items():
        assert digest_of(data) == digest, "an attachment's data is not what was uploaded"
    counts["listed sessions"] += 1
    counts["updated sessions"] += "paid" in listed.labels


def _max_tokens(budget):
    return budget.max_tokens if budget.HasField("max_tokens") else None


def _check_beginning(chat, counts):
    expected = chat.imported
    counts["imports"] += bool(expected)
    if chat.forked:
        source, last_task = chat.forked
        expected = [entry for entry in _transcript(source) if entry.task <= last_task]
        counts["forks within a session" if source.session is chat.session else "forks across sessions"] += 1
        counts["forks of a compacted conversation"] += any(each.task and each.HasField("summary") for each in expected)
    found = [entry for entry in _transcript(chat) if not entry.task]
    assert list(map(_content, found)) == list(map(_content, expected)), "an import or a fork is not whole"


def _check_inputs(chat, counts):
    scheduled = {schedule.prompt for schedule in chat.schedules.values()}
    own = [entry for entry in _transcript(chat) if entry.task]
    found = [entry for entry in own if entry.input.prompt and entry.input.prompt not in scheduled]
    expected = [pb.Entry(input=given) for given, _ in chat.inputs]
    assert list(map(_content, found)) == list(map(_content, expected)), "an input was lost, repeated or changed"
    for entry, (_, task) in zip(found, chat.inputs, strict=True):
        if chat.results[task].status == pb.TASK_STATUS_DONE:
            last = [each for each in own if each.task == task][-1]
            assert entry.task == task and last.HasField("reply"), "a task was done before the model had seen its input"
    steered = [each.prompt for each in events_of(_events(chat), "steered")]
    assert len(set(steered)) == len(steered) and chat.steered.issuperset(steered), (
        "a steering event is repeated or made up"
    )
    counts["steering inputs"] += len(steered)
    counts["attachments in prompts"] += sum(len(entry.input.attachments) for entry in own)
    counts["attachments in results"] += sum(len(entry.tool.result.attachments) for entry in own)


def _check_results(chat, counts):
    events = _events(chat)
    settled = {each.task: (each.status, each.text) for each in events_of(events, "task_settled")}
    told = {task: (result.status, result.text) for task, result in chat.results.items()}
    assert told == settled, "the tasks are not those that the client was told of"
    summaries = [entry.summary for entry in _transcript(chat) if entry.task and entry.HasField("summary")]
    assert summaries == events_of(events, "compacted"), "the Summaries are not those that watchers saw"
    calls = [(event.task, event.tool_called.arguments_json) for event in events if event.HasField("tool_called")]
    assert len({arguments for _, arguments in calls}) == len(calls), "the model made a call again"
    counts["retries"] += len(chat.retries)
    counts["calls not made again by a retry"] += sum(task + 1 in chat.retries for task, _ in calls)


def _check_schedules(chat, counts):
    events = _events(chat)
    settled = {event.task: event for event in events if event.HasField("task_settled")}
    # A schedule fires with the first event of its task.
    fired = {}
    for event in events:
        if prompt := event.task_queued.prompt or event.task_started.input.prompt:
            fired.setdefault(event.task, (prompt, event))
    for schedule in chat.schedules.values():
        firings = [event for prompt, event in fired.values() if prompt == schedule.prompt]
        if not schedule.every_ms:
            assert len(firings) == 1, f"a reminder fired {len(firings)} times"
            assert _ms(firings[0]) >= _ms(schedule), "a reminder fired early"
            counts["reminders"] += 1
            continue
        counts["heartbeats"] += len(firings)
        for earlier, later in itertools.pairwise(firings):
            end = settled[earlier.task]
            assert end.sequence < later.sequence, "two heartbeats overlapped"
            counts["heartbeats left out"] += _ms(end) - _ms(earlier) > schedule.every_ms
        if all(_ms(earlier) <= _ms(later) for earlier, later in itertools.pairwise(events)):
            # A clock that goes back moves the periods with it, so this holds only where it has not.
            periods = [(_ms(firing) - _ms(schedule)) // schedule.every_ms for firing in firings]
            assert len(set(periods)) == len(periods), "a heartbeat fired twice in one period"


def _ms(message):
    return message.time.ToMilliseconds()


def _check_erased_attachments(sessions, stored_digests, counts):
    kept = {digest for session in sessions if not session.erased for digest in session.stored.files}
    held = Counter(digest for session in sessions for digest in session.stored.files)
    of_erased = {digest for session in sessions if session.erased for digest in session.stored.files}
    assert not (of_erased - kept) & stored_digests, "an attachment outlived its last session"
    counts["attachments outliving a session"] += sum(held[digest] > 1 for digest in of_erased)
    counts["attachments erased"] += len(of_erased - kept)


# What is stored, against what the model was shown


def _with_interrupted_replies(chat, requests):
    """The transcript, and what the model had written when it was interrupted, which later requests show too."""
    entries = list(_transcript(chat))
    for task, result in chat.results.items():
        text = result.partial_text
        if result.status == pb.TASK_STATUS_INTERRUPTED and text and all(text != each.reply.text for each in entries):
            # It follows what its own request showed, and so comes before a steering input that was still waiting.
            known = set(requests[text].known)
            last_known = max(index for index, each in enumerate(entries) if known.intersection(_marks(each)))
            entries.insert(last_known + 1, pb.Entry(task=task, reply={"text": text}))
    return entries


def _check_what_the_model_saw(chat, provider, requests, counts):
    """Each stored reply and Summary has a mark that names the request which it came from."""
    transcript = _with_interrupted_replies(chat, requests)
    for index, entry in enumerate(transcript):
        earlier = [each for each in transcript[:index] if not provider.filtered.intersection(_marks(each))]
        if entry.task and entry.HasField("reply"):
            request = requests[entry.reply.text]
            _check_turn(request, earlier, {given.prompt for given, task in chat.inputs if task == entry.task})
            counts[f"turns in the {request.style} style"] += 1
        elif entry.task and entry.HasField("summary"):
            before = transcript[index - 1]
            counts["compactions in several requests"] += before.HasField("summary")
            counts["compactions within a task"] += before.HasField("tool")
            if not before.HasField("summary"):
                overflowed = any(request.refusal == "too long" for request in requests.values())
                counts["compactions after an overflow" if overflowed else "compactions before an overflow"] += 1
    shortened = {mark for request in requests.values() if request.has_tools for mark in request.shortened}
    counts["shortened results"] += sum(bool(shortened.intersection(_marks(entry))) for entry in transcript)
    counts["refused inputs"] += sum(given.prompt in provider.filtered for given, _ in chat.inputs)
    if chat.agent.endswith("-sized"):
        assert all(request.refusal != "too long" for request in requests.values()), "a known window was overflowed"


def _check_turn(request, earlier, own_inputs):
    """The model knew all that came before its reply and nothing else, and was shown nothing twice."""
    summaries = [entry.summary.text for entry in earlier if entry.HasField("summary")]
    assert request.summaries == summaries[-1:], "the model was not shown the newest Summary, and that alone"
    known = {mark for entry in earlier for mark in _marks(entry)}
    assert set(request.known) == known, f"the model's view differs in {set(request.known) ^ known}"
    summarized = set(marks_in(" ".join(request.summaries)))
    # The task's own input stays word for word, even where the Summary covers it.
    shown = [
        entry
        for entry in earlier
        if not entry.HasField("summary")
        and (entry.input.prompt in own_inputs or not summarized.intersection(_marks(entry)))
    ]
    assert request.marks == [mark for entry in shown for mark in _marks(entry)], "entries were repeated or reordered"
    assert request.files == [digest for entry in shown for digest in digests_in(entry)], "the attachments differ"

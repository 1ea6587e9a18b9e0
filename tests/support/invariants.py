"""The one invariant checker. It keeps its own books from the records, and holds the folded state against them.

gapless    Pages and sequences have no gaps, and time goes back only where a record says that the clock did.
answered   Every call gets exactly one result, every task one ending, and every Request at most one Answer.
approved   A call that needs a guard or an approval runs only after it, and with the arguments that were shown
           or that its approver gave. A guard has judged those very arguments, and its record has them and its Answers.
versioned  A task's tools change only between its turns, and only those that were found outdated. A call that fails as
           TOOL_CHANGED was never dispatched.
known      Under `require_outcome`, no call ends with its outcome unknown unless its task does. No model request is made
           before the outcome of every such call, delegated or of an earlier task, has been settled and told.
funded     With an account, every model request has a reservation that covers its prompt, and that is charged exactly
           once. A reservation is kept only for a request that is awaited, or under a timer. An account's row has the
           sum of its sessions' reservations and of its period's spend.
once       No tool that is not idempotent is dispatched twice, and none after its call has ended.
budgeted   Nothing starts past a ceiling of its handle or an ancestor.
counted    A handle's usage is the sum of what it and its descendants spent, with each model request once.
honest     A task is done only after a whole reply that has text and no calls, and that came after all its inputs.
           It is asked again twice at most.
shown      Every model request is valid in every style, and has its task's own inputs word for word.
compacted  A turn begins three compactions at most. A Summary is smaller than what it stands for, and is no turn.
retried    A retry follows a task that stopped short.
scheduled  A schedule fires no earlier than its time, once for each time, and not while its last task is unsettled.
attached   A record names only attachments that its session has, and holds no data. Stored data has a session.
delivered  Every inbox item is waiting, or is with exactly one task.
live       After every step, whatever is not finished waits for something that can come.
restorable A snapshot, its history and the pages after it are the same as the fold of all pages.
"""

import contextlib
import json
import sqlite3
from collections import Counter, defaultdict

import psycopg
from msgspec import msgpack
from msgspec.structs import replace

from tests.support.money_invariants import MoneyChecker, check_accounts
from tests.support.shown import check_shown
from tests.support.snapshots import SnapshotStore
from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.definitions import matches_any
from toolnexus_sidecar.core.fold import fold
from toolnexus_sidecar.core.history import Kind
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.ready import changed_handles
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.timers import TimerKind, schedule_timer
from toolnexus_sidecar.core.values import Finish, State, Status
from toolnexus_sidecar.core.views import handle_view, session_view
from toolnexus_sidecar.store import codec


def chain(handle_id):
    """The handle's id, then its ancestors'."""
    parts = handle_id.split("/")
    return ["/".join(parts[:length]) for length in range(len(parts), 0, -1)]


class Checker:
    """Give it a session's pages in order."""

    def __init__(self, session_id, definitions):
        self.definitions = definitions
        self.session = Session(session_id)
        self.session.history.definitions = definitions
        self.budgets, self.states = {}, {"root": State.IDLE}
        self.tokens, self.tool_calls, self.wall, self.children = Counter(), Counter(), Counter(), Counter()
        self.running = set()
        self.turns, self.posted, self.dispatches = Counter(), Counter(), Counter()
        self.plans, self.last_reply, self.open_tasks = {}, {}, set()
        self.open_calls = defaultdict(dict)
        self.cleared, self.open_requests, self.invocations = defaultdict(set), {}, {}
        self.answers, self.may_be_format_1 = defaultdict(list), False
        self.requests, self.counted = Counter(), set()
        self.asked_again = Counter()
        # The inbox items that settled tasks have kept.
        self.consumed = Counter()
        # How many items each handle's inbox has, and how many each task took at its start.
        self.inbox, self.drained = Counter(), Counter()
        # The tasks that were steered since their last request for a turn.
        self.unseen = set()
        self.compacting, self.compactions = {}, Counter()
        self.endings, self.attachments = {}, set()
        # By handle and name: each schedule, and the last task that it started.
        self.schedules, self.scheduled_tasks = {}, {}
        self.been_due = set()
        self.time = 0
        self.money = MoneyChecker(self)

    def add(self, page):
        if isinstance(page.records[0], r.ClockWentBack):
            self.time -= page.records[0].by_ms
        assert page.time >= self.time, "gapless: time went back"
        for holder in {holder for handle in self.running for holder in chain(handle)}:
            self.wall[holder] += page.time - self.time
        self.time = page.time
        for record in page.records:
            for checker in (self.money, self):
                getattr(checker, f"on_{type(record).__name__}", lambda *_: None)(record, (record.handle, record.task))
        fold(self.session, page)
        for record in page.records:
            if isinstance(record, r.ModelRequested):
                task = self.session.task(record.handle, record.task)
                if task.phase is Phase.AWAITING_MODEL:
                    check_shown(self.session, task)
        self.check_state(changed_handles(self.session, page.records))
        self.money.check_state(page)

    def ceilings(self, handle_id, name):
        return [(each, limit) for each in chain(handle_id) if (limit := getattr(self.budgets[each], name)) is not None]

    def check_unspent(self, handle_id, *names):
        for name, used in (("max_tokens", self.tokens), ("max_wall_ms", self.wall)):
            for holder, ceiling in self.ceilings(handle_id, name) if name in names else ():
                assert used[holder] < ceiling, f"budgeted: {handle_id} went on past {name} of {holder}"

    def spend(self, handle_id, usage):
        for holder in chain(handle_id):
            self.tokens[holder] += usage.total_tokens
            self.tool_calls[holder] += usage.tool_calls
        for holder, ceiling in self.ceilings(handle_id, "max_tool_calls") if usage.tool_calls else ():
            assert self.tool_calls[holder] <= ceiling, f"budgeted: max_tool_calls of {holder}"

    def check_cleared(self, task, call_id):
        agent, toolset = self.plans[task]
        made = self.open_calls[task][call_id]
        assert made.well_formed and made.name in toolset.by_name, "approved: a bad call ran"
        assert not toolset.guard or r.Stage.GUARD in self.cleared[call_id], "approved: it ran unguarded"
        if matches_any(agent.require_approval, made.name):
            assert r.Stage.APPROVAL in self.cleared[call_id], "approved: it ran unapproved"

    def on_BudgetSet(self, record, task):
        self.budgets[record.handle] = record.own

    def on_Spawned(self, record, task):
        parent = record.parent
        self.check_unspent(parent, "max_tokens", "max_wall_ms")
        assert self.states[parent] is not State.CLOSED
        self.children[parent] += 1
        assert record.handle == f"{parent}/{record.agent}.{self.children[parent]}"
        most = self.budgets[parent].max_children
        assert most is None or self.children[parent] <= most, "budgeted: max_children"
        deepest = min((ceiling for _, ceiling in self.ceilings(parent, "max_depth")), default=3)
        assert record.handle.count("/") <= deepest, "budgeted: max_depth"
        self.states[record.handle] = State.IDLE
        if record.call_id:
            [caller] = [each for each in self.open_tasks if record.call_id in self.open_calls[each]]
            self.check_cleared(caller, record.call_id)

    def on_StateChanged(self, record, task):
        handle = record.handle
        assert self.states[handle] is record.previous
        self.states[handle] = record.current
        (self.running.add if record.current is State.RUNNING else self.running.discard)(handle)
        if (record.previous, record.current) == (State.IDLE, State.RUNNING):
            parent = chain(handle)[1]
            slots = self.budgets[parent].max_concurrent
            siblings = sum(chain(each)[1] == parent for each in self.running)
            assert siblings <= (8 if slots is None else slots), "budgeted: max_concurrent"
        if record.current is State.CLOSED:
            below = [state for each, state in self.states.items() if each.startswith(f"{handle}/")]
            assert all(state is State.CLOSED for state in below), "live: a parent closed before its child"
            assert all(each[0] != handle for each in self.open_tasks), "answered: it closed with a task"

    def on_Posted(self, record, task):
        self.posted[record.handle] += 1
        self.inbox[record.handle] += 1

    def on_AttachmentAdded(self, record, task):
        assert record.attachment.digest not in self.attachments, "attached: added twice"
        self.attachments.add(record.attachment.digest)
        self.check_attached([record.attachment])

    def check_attached(self, attachments):
        for each in attachments:
            assert each.digest in self.attachments and each.size and each.media_type, "attached: not the session's"
            assert not each.data, "attached: a record holds data"

    def on_PastAdded(self, record, task):
        self.check_attached(record.past.attachments())

    def on_TaskQueued(self, record, task):
        self.check_attached(record.attachments)

    on_InputKept = on_TaskQueued

    def on_Steered(self, record, task):
        assert task in self.open_tasks and task in self.plans, "honest: a task that is not running was steered"
        self.check_attached(record.attachments)
        self.unseen.add(task)
        self.consumed[record.handle] += self.inbox.pop(record.handle, 0)

    def on_ClockWentBack(self, record, task):
        for key in self.been_due & self.schedules.keys():
            self.schedules[key] = replace(self.schedules[key], time=self.schedules[key].time - record.by_ms)

    def on_ScheduleSet(self, record, task):
        self.schedules[record.handle, record.schedule.name] = record.schedule
        self.been_due.discard((record.handle, record.schedule.name))

    def on_ScheduleHeld(self, record, task):
        key = (record.handle, record.name)
        assert self.schedules[key].time <= self.time, "scheduled: held before its time"
        self.been_due.add(key)

    def on_ScheduleMoved(self, record, task):
        key = (record.handle, record.name)
        schedule = self.schedules[key]
        assert schedule.time <= self.time < record.next_time, "scheduled: early, or due again at once"
        assert (record.next_time - schedule.time) % schedule.every_ms == 0, "scheduled: it lost its pace"
        self.schedules[key] = replace(schedule, time=record.next_time)
        self.been_due.add(key)
        if record.task:
            assert self.scheduled_tasks.get(key) not in self.open_tasks, "scheduled: its last task has not settled"
            self.scheduled_tasks[key] = task

    def on_ScheduleEnded(self, record, task):
        assert self.schedules.pop((record.handle, record.name), None), "scheduled: it ended twice"
        self.scheduled_tasks.pop((record.handle, record.name), None)

    def on_TaskAccepted(self, record, task):
        assert self.states[record.handle] is not State.CLOSED
        if record.retry:
            assert self.endings[record.handle, record.task - 1] is not Status.DONE, "retried: after a task that is done"
        self.open_tasks.add(task)

    def on_TaskStarted(self, record, task):
        self.check_unspent(record.handle, "max_tokens", "max_wall_ms")
        assert task not in self.plans
        older = [each for each in self.open_tasks if each[0] == record.handle and each[1] < record.task]
        assert not older, "live: a task started ahead of an older one"
        self.check_attached(record.attachments)
        self.drained[task] = self.inbox.pop(record.handle, 0)
        self.plans[task] = self.definitions[record.agent], self.definitions[record.toolset]

    def on_ToolsRenewed(self, record, task):
        self.plans[task] = self.plans[task][0], self.definitions[record.toolset]

    def on_ModelRequested(self, record, task):
        self.check_unspent(record.handle, "max_tokens", "max_wall_ms")
        assert self.turns[task] < self.budgets[record.handle].max_turns, "budgeted: max_turns"
        assert task in self.open_tasks and not self.open_calls[task], "answered: a request before all results"
        self.requests[task] += 1
        self.may_be_format_1 = not record.model
        if compacting := self.compacting.get(task):
            assert compacting.cut, "compacted: a request with no plan"
        else:
            self.unseen.discard(task)

    def on_CompactionMoved(self, record, task):
        assert task in self.open_tasks and not self.open_calls[task], "compacted: between a call and its result"
        assert not self.plans[task][0].compaction.disabled, "compacted: though that is disabled"
        self.compacting[task] = record.compacting
        self.compactions[task] += record.begins
        assert self.compactions[task] <= 3, "compacted: more than three tries in a turn"

    def on_Compacted(self, record, task):
        cut = self.compacting[task].cut
        assert record.text.strip() and len(record.text.encode()) < 4 * cut.replaced_tokens, "compacted: it grew"
        self.compacting[task] = replace(self.compacting[task], cut=None)
        self.count_once(task, self.requests[task])
        self.spend(record.handle, record.usage)

    def count_once(self, task, request):
        assert (task, request) not in self.counted, "counted: one request twice"
        self.counted.add((task, request))

    def on_ModelReplied(self, record, task):
        assert task in self.open_tasks and not self.open_calls[task]
        assert not self.compacting.get(task), "compacted: a Summary was taken for a turn"
        self.turns[task] += 1
        self.compactions[task] = 0
        self.count_once(task, self.requests[task])
        self.last_reply[task] = record.reply
        if record.reply.calls:
            self.asked_again[task] = 0
        self.open_calls[task] = {call.id: call for call in record.reply.calls}
        self.spend(record.handle, record.reply.usage)

    def on_AnswerRejected(self, record, task):
        self.asked_again[task] = 0

    def on_AskedAgain(self, record, task):
        self.asked_again[task] += 1
        assert self.asked_again[task] <= 2 and not self.last_reply[task].calls, "honest: asked again without cause"

    def on_Spent(self, record, task):
        if record.request:
            self.count_once(task, record.request)
        self.spend(record.handle, record.usage)

    def on_InvocationOpened(self, record, task):
        assert record.id not in self.invocations
        toolset = self.plans[task][1]
        spec = toolset.guard if record.stage is r.Stage.GUARD else toolset.verifier
        if record.stage is r.Stage.TOOL:
            self.check_cleared(task, record.call_id)
            spec = toolset.by_name[self.open_calls[task][record.call_id].name]
            # Only the Answer to its own Request lets a tool be invoked again.
            assert "invoked" not in self.cleared[record.call_id], "once: a second invocation of one call"
            self.cleared[record.call_id].add("invoked")
        self.invocations[record.id] = record, spec

    def on_Dispatched(self, record, task):
        opened, spec = self.invocations[record.id]
        assert opened and task in self.open_tasks, "once: dispatched after its end"
        self.check_unspent(record.handle, "max_wall_ms")
        self.dispatches[record.id] += 1
        assert self.dispatches[record.id] <= (3 if spec.idempotent else 1), "once: dispatched again"

    def on_Requeued(self, record, task):
        self.dispatches[record.id] -= not record.delivered

    def on_InvocationEnded(self, record, task):
        opened, spec = self.invocations[record.id]
        assert opened, "answered: an invocation ended twice"
        self.invocations[record.id] = None, spec
        if opened.stage is r.Stage.GUARD and record.code is None:
            self.cleared[opened.call_id].add(r.Stage.GUARD)

    def on_RequestOpened(self, record, task):
        request = record.request
        assert request.id not in self.open_requests, "answered: a Request's id was used twice"
        self.open_requests[request.id] = record
        self.cleared[request.call_id].discard(record.stage)
        if record.stage is r.Stage.APPROVAL:
            made = self.open_calls[task][request.call_id]
            shown = {"name": made.name, "args": json.loads(made.arguments_json)}
            assert json.loads(request.data_json) == shown, "approved: the approver saw something else"

    def on_RequestAnswered(self, record, task):
        answer = record.answer
        opened, self.open_requests[answer.id] = self.open_requests[answer.id], None
        assert opened, "answered: a Request was answered twice"
        if opened.stage is r.Stage.EARLIER_OUTCOME:
            return
        call_id = opened.request.call_id
        self.answers[call_id].append(answer)
        cleared, made = self.cleared[call_id], self.open_calls[task][call_id]
        if answer.ok:
            cleared.add(opened.stage)
            if opened.stage is r.Stage.TOOL:
                cleared.discard("invoked")
        if answer.arguments_json:
            assert answer.ok and opened.stage in (r.Stage.GUARD, r.Stage.APPROVAL), "approved: a late edit"
        if answer.arguments_json not in ("", made.arguments_json):
            self.open_calls[task][call_id] = replace(made, arguments_json=answer.arguments_json)
            cleared &= {opened.stage} - {r.Stage.GUARD}

    def on_CallFinished(self, record, task):
        finished = record.record
        made = self.open_calls[task].pop(finished.call_id, None)
        assert made, "answered: a second result"
        # Arguments that would pass the bound on evidence are left out.
        assert finished.arguments_json in ("", made.arguments_json), "approved: its record has other arguments"
        answers = self.answers.pop(finished.call_id, [])
        # Format 1 has none in its records.
        assert list(finished.answers) == answers or self.may_be_format_1, "approved: its record lacks an Answer"
        self.check_attached(record.record.outcome.attachments)

    def on_TaskSettled(self, record, task):
        ending = record.result.ending
        assert task in self.open_tasks, "answered: a task settled twice"
        self.open_tasks.remove(task)
        self.endings[task] = ending.status
        (self.inbox if record.inbox_restored else self.consumed)[record.handle] += self.drained.pop(task, 0)
        assert not self.open_calls[task], "answered: a call has no result"
        assert ending.status not in (Status.PENDING, Status.TIMEOUT)
        assert (ending.limit is not None) == (ending.status is Status.INCOMPLETE)
        assert ending.failure or ending.status is not Status.ERROR
        assert record.result.total_tokens == self.tokens[record.handle], "counted: the result's tokens"
        if ending.status is Status.DONE:
            reply = self.last_reply.get(task)
            assert reply and reply.finish is Finish.COMPLETE and not reply.calls, "honest: a stop was reported as done"
            assert reply.text.strip(), "honest: no answer was reported as done"
            assert task not in self.unseen, "honest: done before the model had seen all its input"

    def check_state(self, handles):
        session = self.session
        assert session.running_tasks == len(self.running)
        assert session.unsettled_tasks == len(self.open_tasks)
        assert session.unsettled_tasks or not session.open_bytes, "counted: bytes of tasks that have settled"
        for handle in handles:
            usage, task = handle.usage, handle.current
            assert (usage.total_tokens, usage.tool_calls) == (self.tokens[handle.id], self.tool_calls[handle.id]), (
                "counted"
            )
            inboxes = [handle.inbox, *(each.drained for each in handle.tasks.values())]
            assert sum(map(size, inboxes)) + self.consumed[handle.id] == self.posted[handle.id], "delivered"
            assert (task is not None) == (handle.state in (State.RUNNING, State.SUSPENDED)), "live: state and task"
            if task:
                assert (handle.state is State.SUSPENDED) == only_asks(session, task), (
                    f"live: {handle.id} is {handle.state}"
                )
                assert task.phase not in (Phase.QUEUED, Phase.AWAITING_SOURCE, Phase.SETTLED)
                assert (task.phase is Phase.VERIFYING) == bool(task.verifier_id)
            for holder in (handle, *session.ancestors(handle)[:1]):
                slots = holder.budget.max_concurrent
                full = holder.running_children >= (8 if slots is None else slots)
                idle = [child for child in map(session.handle, holder.open_children) if not child.current]
                waiting = any(child.queue and child.first_queued.phase is Phase.QUEUED for child in idle)
                assert full or not waiting, f"live: a child of {holder.id} waits for a slot that is free"
            for name, each in handle.schedules.items():
                assert each.schedule == self.schedules[handle.id, name], "scheduled: the state differs from the books"
                assert bool(each.hold) != (schedule_timer(handle.id, name) in session.timers.due), (
                    "live: a schedule's timer"
                )
                awaited = each.last_task in handle.tasks if each.hold is r.Hold.END_OF_LAST_TASK else handle.queue
                assert awaited or not each.hold, "live: a schedule is held for nothing"
            assert handle.state is not State.CLOSED or not handle.schedules, "scheduled: it outlived its handle"
            if handle.closing and handle.state is not State.CLOSED:
                assert any((TimerKind.CLOSE, each, 0) in session.timers.due for each in chain(handle.id)), (
                    "live: closing"
                )
                assert handle.running_within, f"live: nothing keeps {handle.id} from closing"


def size(inbox):
    return len(inbox.items) + inbox.ticks


def only_asks(session, task):
    def asks(call):
        waits = [call.invocation_id in session.invocations, call.request_id in session.requests, call.child_id]
        assert sum(map(bool, waits)) == 1, "live: an open call waits for exactly one thing"
        if not call.child_id:
            return waits[1]
        delegated = session.task(call.child_id, 1)
        assert not delegated.result, "live: its child has settled"
        return only_asks(session, delegated)

    found = [asks(call) for call in task.open_calls.values()]
    return bool(found) and all(found)


def history_of(session, kind):
    """The finished items of a session that was folded whole."""
    return [item for key, item in session.history.unsaved.items() if key.kind is kind]


def all_handles(session):
    """Those of a session that was folded whole, open and closed, in spawn order."""
    return sorted([*session.handles.values(), *history_of(session, Kind.HANDLE)], key=lambda handle: handle.ordinal)


def check_journal(session_id, pages, definitions):
    """Gives the folded Session."""
    checker = Checker(session_id, dict(definitions))
    for page in pages:
        checker.add(page)
    return checker.session


def check_snapshots(whole, pages, stored):
    """Holds two snapshots against the whole fold: the stored one, if any, and one of the journal's middle."""
    definitions = whole.history.definitions
    session, midway = Session(whole.id), SnapshotStore(definitions)
    for page in pages[: len(pages) // 2 + 1]:
        midway.fold(session, page)
    midway.save(session)
    for store in filter(None, (midway, stored)):
        position = store.load().position
        store.check_equals(store.load(pages[position:]), whole)


def read_tables(store_url):
    """The rows that `check_store` needs, as of one moment. It leaves out what erased sessions have left to purge."""
    kept = "WHERE uid NOT IN (SELECT uid FROM sidecar_erasing)"
    selects = (
        "digest, body FROM sidecar_definitions",
        f"uid, body FROM sidecar_journal {kept} ORDER BY uid, sequence, position",
        f"uid, body, last_status, updated_at, requests, asked_at FROM sidecar_handles {kept} ORDER BY uid, ordinal",
        f"uid, body FROM sidecar_snapshots {kept}",
        f"uid, item, body FROM sidecar_history {kept}",
        "uid, id, position, sequence, active, body, updated_at FROM sidecar_sessions",
        "uid, label FROM sidecar_labels",
        "uid, digest, size FROM sidecar_attachment_uses",
        "digest, sum(length(body)) FROM sidecar_attachments GROUP BY digest",
        "id, account FROM sidecar_sessions",
        "id, period_start, used_cost, used_tokens, reserved_cost, reserved_tokens FROM sidecar_accounts",
        "account, day, coalesce(cost, 0), prompt + completion FROM sidecar_spend",
    )
    return read_rows(store_url, *selects)


def read_rows(store_url, *selects):
    if store_url.startswith("sqlite:///"):
        connection = sqlite3.connect(f"file:{store_url.removeprefix('sqlite:///')}?mode=ro", uri=True)
        connection.execute("BEGIN")
    else:
        connection = psycopg.connect(store_url)
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    with contextlib.closing(connection):
        return [connection.execute(f"SELECT {select}").fetchall() for select in selects]


FORMAT_1_VIEW_FIELDS = 21


def check_store(store_url):
    """Checks every session, and that its index and snapshot say what its journal does. Gives each Session by its id."""
    definition_rows, page_rows, view_rows, snapshot_rows, history_rows, session_rows, *others = read_tables(store_url)
    label_rows, use_rows, attachment_rows, *money_rows = others
    assert {(digest, size) for _, digest, size in use_rows} == set(attachment_rows), "attached: data and uses differ"
    labels, uses = defaultdict(set), defaultdict(set)
    for uid, label in label_rows:
        labels[uid].add(label)
    for uid, digest, _ in use_rows:
        uses[uid].add(digest)
    definitions = {digest: codec.DEFINITION.decode(body) for digest, body in definition_rows}
    pages, views, items, sessions = defaultdict(list), defaultdict(list), defaultdict(dict), {}
    snapshots, charges = dict(snapshot_rows), []
    for uid, body in page_rows:
        pages[uid].append(codec.PAGE.decode(body))
    for uid, *row in view_rows:
        views[uid].append(row)
    for uid, item, body in history_rows:
        items[uid][item] = body
    for uid, session_id, position, sequence, active, body, updated_at in session_rows:
        sessions[session_id] = session = check_journal(session_id, pages[uid], definitions)
        charges += [(session.account, each) for page in pages[uid] for each in page.records if type(each) is r.Charged]
        assert (position, sequence, bool(active)) == (session.position, session.sequence, session.active)
        # A session of format 1 has neither until it is used or listed.
        assert body is None or codec.SESSION_VIEW.decode(body) == session_view(session), "the session's row is stale"
        assert updated_at in (None, session.update_time), "the session's row is stale"
        assert labels.pop(uid, set()) == {codec.label_key(*label) for label in session.labels.items()}, "stale labels"
        assert uses[uid] == {each.digest for each in history_of(session, Kind.ATTACHMENT)}, "attached: stale uses"
        listed = [handle for handle in all_handles(session) if handle.parent_id]
        for handle, row in zip(listed, views.pop(uid, []), strict=True):
            check_handle_row(session, handle, *row)
        stored = SnapshotStore(definitions, snapshots.pop(uid, None), items.pop(uid, ()))
        check_snapshots(session, pages.pop(uid), stored.snapshot and stored)
    assert not (pages or views or snapshots or items or labels), "rows of a session that is gone"
    check_accounts(sessions, charges, *money_rows)
    return sessions


def check_handle_row(session, handle, body, last_status, updated_at, requests, asked_at):
    stored, folded = codec.VIEW.decode(body), handle_view(session, handle)
    open_times = [each.open_time for each in session.requests.values() if each.task.handle == handle.id]
    oldest = min(open_times, default=None)
    if len(msgpack.decode(body)) == FORMAT_1_VIEW_FIELDS:
        folded = replace(folded, waiting_tools=(), failure=None)
        oldest = oldest and folded.update_time
        if updated_at is None:
            # It has yet to get the newer columns.
            last_status, updated_at, asked_at = folded.last_status, folded.update_time, oldest
    assert timeless(stored) == timeless(folded), "the index is stale"
    expected = (folded.last_status, folded.update_time, len(open_times), oldest)
    assert (last_status, updated_at, requests, asked_at) == expected, "the index is stale"


def timeless(view):
    """Without what a listing takes from the session's row: the sequence, and the labels of a closed handle."""
    left_out = ("sequence", "labels") if view.state is State.CLOSED else ("sequence",)
    return {name: getattr(view, name) for name in view.__struct_fields__ if name not in left_out}

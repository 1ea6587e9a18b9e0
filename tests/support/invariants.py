"""The one invariant checker. It keeps its own books from the records, and holds the folded state against them.

gapless    Pages and sequences have no gaps, and time goes back only where a record says that the clock did.
answered   Every call gets exactly one result, every task one ending, and every Request at most one Answer.
approved   A call that needs a guard or an approval runs only after it, and with the arguments that were shown.
once       No tool that is not idempotent is dispatched twice, and none after its call has ended.
budgeted   Nothing starts past a ceiling of its handle or an ancestor.
counted    A handle's usage is the sum of what it and its descendants spent, with each model request once.
honest     A task is done only after a whole reply that has text and no calls. It is asked again twice at most.
delivered  Every inbox item is waiting, or is with exactly one task.
live       After every step, whatever is not finished waits for something that can come.
restorable A snapshot, its history and the pages after it are the same as the fold of all pages.
"""

import contextlib
import json
import sqlite3
from collections import Counter, defaultdict

import psycopg

from tests.support.snapshots import SnapshotStore
from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.definitions import matches_any
from toolnexus_sidecar.core.fold import fold
from toolnexus_sidecar.core.history import Kind
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.ready import changed_handles
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.timers import TimerKind
from toolnexus_sidecar.core.values import Finish, State, Status
from toolnexus_sidecar.core.views import handle_view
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
        self.requests, self.counted = Counter(), set()
        self.asked_again = Counter()
        # The inbox items that settled tasks have kept.
        self.consumed = Counter()
        self.time = 0

    def add(self, page):
        if isinstance(page.records[0], r.ClockWentBack):
            self.time -= page.records[0].by_ms
        assert page.time >= self.time, "gapless: time went back"
        for holder in {holder for handle in self.running for holder in chain(handle)}:
            self.wall[holder] += page.time - self.time
        self.time = page.time
        for record in page.records:
            getattr(self, f"on_{type(record).__name__}", lambda *_: None)(record, (record.handle, record.task))
        fold(self.session, page)
        for record in page.records:
            if isinstance(record, r.TaskSettled) and not record.inbox_restored:
                self.consumed[record.handle] += size(self.session.task(record.handle, record.task).drained)
        self.check_state(changed_handles(self.session, page.records))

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

    def on_TaskAccepted(self, record, task):
        assert self.states[record.handle] is not State.CLOSED
        self.open_tasks.add(task)

    def on_TaskStarted(self, record, task):
        self.check_unspent(record.handle, "max_tokens", "max_wall_ms")
        assert task not in self.plans
        older = [each for each in self.open_tasks if each[0] == record.handle and each[1] < record.task]
        assert not older, "live: a task started ahead of an older one"
        self.plans[task] = self.definitions[record.agent], self.definitions[record.toolset]

    def on_ModelRequested(self, record, task):
        self.check_unspent(record.handle, "max_tokens", "max_wall_ms")
        assert self.turns[task] < self.budgets[record.handle].max_turns, "budgeted: max_turns"
        assert task in self.open_tasks and not self.open_calls[task], "answered: a request before all results"
        self.requests[task] += 1

    def count_once(self, task, request):
        assert (task, request) not in self.counted, "counted: one request twice"
        self.counted.add((task, request))

    def on_ModelReplied(self, record, task):
        assert task in self.open_tasks and not self.open_calls[task]
        self.turns[task] += 1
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
        opened, self.open_requests[record.answer.id] = self.open_requests[record.answer.id], None
        assert opened, "answered: a Request was answered twice"
        if record.answer.ok:
            self.cleared[opened.request.call_id].add(opened.stage)
            if opened.stage is r.Stage.TOOL:
                self.cleared[opened.request.call_id].discard("invoked")

    def on_CallFinished(self, record, task):
        assert self.open_calls[task].pop(record.record.call_id, None), "answered: a second result"

    def on_TaskSettled(self, record, task):
        ending = record.result.ending
        assert task in self.open_tasks, "answered: a task settled twice"
        self.open_tasks.remove(task)
        assert not self.open_calls[task], "answered: a call has no result"
        assert ending.status not in (Status.PENDING, Status.TIMEOUT)
        assert (ending.limit is not None) == (ending.status is Status.INCOMPLETE)
        assert ending.failure or ending.status is not Status.ERROR
        assert record.result.total_tokens == self.tokens[record.handle], "counted: the result's tokens"
        if ending.status is Status.DONE:
            reply = self.last_reply.get(task)
            assert reply and reply.finish is Finish.COMPLETE and not reply.calls, "honest: a stop was reported as done"
            assert reply.text.strip(), "honest: no answer was reported as done"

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
        f"uid, body FROM sidecar_handles {kept} ORDER BY uid, ordinal",
        f"uid, body FROM sidecar_snapshots {kept}",
        f"uid, item, body FROM sidecar_history {kept}",
        "uid, id, position, sequence, active FROM sidecar_sessions",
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


def check_store(store_url):
    """Checks every session, and that its index and snapshot say what its journal does. Gives each Session by its id."""
    definition_rows, page_rows, view_rows, snapshot_rows, history_rows, session_rows = read_tables(store_url)
    definitions = {digest: codec.DEFINITION.decode(body) for digest, body in definition_rows}
    pages, views, items, sessions = defaultdict(list), defaultdict(list), defaultdict(dict), {}
    snapshots = dict(snapshot_rows)
    for uid, body in page_rows:
        pages[uid].append(codec.PAGE.decode(body))
    for uid, body in view_rows:
        views[uid].append(codec.VIEW.decode(body))
    for uid, item, body in history_rows:
        items[uid][item] = body
    for uid, session_id, position, sequence, active in session_rows:
        sessions[session_id] = session = check_journal(session_id, pages[uid], definitions)
        assert (position, sequence, bool(active)) == (session.position, session.sequence, session.active)
        folded = [handle_view(session, handle) for handle in all_handles(session) if handle.parent_id]
        assert list(map(timeless, views.pop(uid, []))) == list(map(timeless, folded)), "the index is stale"
        stored = SnapshotStore(definitions, snapshots.pop(uid, None), items.pop(uid, ()))
        check_snapshots(session, pages.pop(uid), stored.snapshot and stored)
    assert not (pages or views or snapshots or items), "rows of a session that is gone"
    return sessions


def timeless(view):
    return {name: getattr(view, name) for name in view.__struct_fields__ if name != "sequence"}

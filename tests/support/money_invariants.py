"""The part of the invariant checker that tests the guarantees `versioned`, `known` and `funded`."""

from collections import Counter, defaultdict

from tests.support.shown import whole_prompt
from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.definitions import matches_any
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.messages import UserMessage
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.timers import TimerKind
from toolnexus_sidecar.core.values import Status
from toolnexus_sidecar.store.periods import day_of


class MoneyChecker:
    """It sees each record just before `books`, the main checker, does."""

    def __init__(self, books):
        self.books = books
        self.outdated = defaultdict(set)
        # For each call under `require_outcome` that a host has, or may have had: its invocation's id.
        self.unsettled = {}
        self.dispatched = set()
        # For each handle, the calls whose outcome it must settle, and those of which its model must be told.
        self.to_settle, self.to_tell = defaultdict(set), defaultdict(set)
        # For each handle that serves a `task` call: its caller, and the calls that took effect in its work.
        self.callers, self.effects = {}, defaultdict(set)
        self.has_account, self.reserved, self.ever_reserved = False, {}, set()

    # versioned

    def on_ToolOutdated(self, record, task):
        self.outdated[task].add(record.name)

    def on_ToolsRenewed(self, record, task):
        assert not self.books.open_calls[task], "versioned: its tools changed under an open call"
        old, new = self.books.plans[task][1], self.books.definitions[record.toolset]
        pairs = zip([*old.tools, old.guard, old.verifier], [*new.tools, new.guard, new.verifier], strict=True)
        assert {before.name for before, after in pairs if before != after} <= self.outdated.pop(task), (
            "versioned: another tool changed"
        )

    # known

    def is_required(self, task, name):
        return name != "task" and matches_any(self.books.plans[task][0].require_outcome, name)

    def on_Spawned(self, record, task):
        if record.call_id:
            self.callers[record.handle] = record.parent

    def on_PastAdded(self, record, task):
        for doubt in record.past.doubts:
            (self.to_tell if doubt.news else self.to_settle)[record.handle].add(doubt.call_id)

    def on_InvocationEnded(self, record, task):
        opened, spec = self.books.invocations[record.id]
        if opened and opened.stage is r.Stage.TOOL and self.books.dispatches[record.id]:
            self.dispatched.add(opened.call_id)
            if record.code and self.is_required(task, spec.name):
                self.unsettled[opened.call_id] = record.id

    def on_RequestOpened(self, record, task):
        if record.stage is r.Stage.OUTCOME:
            self.unsettled[record.request.call_id] = record.invocation_id
        if record.stage in (r.Stage.OUTCOME, r.Stage.EARLIER_OUTCOME):
            assert not record.request.expires_at, "known: the question expires"

    def on_RequestAnswered(self, record, task):
        opened = self.books.open_requests[record.answer.id]
        if opened and opened.stage is r.Stage.OUTCOME and not record.lapsed:
            del self.unsettled[opened.request.call_id]

    def on_CallFinished(self, record, task):
        call = record.record
        code = call.outcome.code
        assert code is not Code.TOOL_CHANGED or call.call_id not in self.dispatched, "versioned: it had run"
        was_cut = code is Code.TOOL_CANCELLED and call.call_id in self.dispatched and self.is_required(task, call.name)
        if self.unsettled.pop(call.call_id, None) or was_cut:
            assert code is Code.TOOL_CANCELLED, "known: a call ended with its outcome open"
            self.to_settle[record.handle].add(call.call_id)
        elif self.is_required(task, call.name):
            assert code not in (Code.TOOL_TIMEOUT, Code.TOOL_OUTCOME_UNKNOWN), "known: the model was left to guess"
            if code is None and record.handle in self.callers:
                self.effects[record.handle].add(call.call_id)

    def on_DoubtKept(self, record, task):
        call_id = record.doubt.call_id
        if record.doubt.news and call_id in self.to_settle[record.handle]:
            self.to_settle[record.handle].remove(call_id)
            self.to_tell[record.handle].add(call_id)

    def on_OutcomesTold(self, record, task):
        assert not self.to_settle[record.handle], "known: told before all was settled"
        told = self.to_tell.pop(record.handle, set())
        assert len(record.text.splitlines()) > len(told), "known: some outcome was not told"
        if record.handle in self.callers:
            self.effects[record.handle] |= told

    def on_TaskSettled(self, record, task):
        if record.task == 1 and (caller := self.callers.get(record.handle)):
            self.to_settle[caller] |= self.to_settle.pop(record.handle, set())
            self.to_tell[caller] |= self.to_tell.pop(record.handle, set())
            has_answered = record.result.ending.status is Status.DONE
            (self.effects if has_answered else self.to_tell)[caller] |= self.effects.pop(record.handle, set())

    # funded

    def on_AccountSet(self, record, task):
        assert not self.has_account, "funded: a second account"
        self.has_account = True

    def on_ModelRequested(self, record, task):
        assert not self.to_settle[record.handle], "known: a model request while an outcome is open"
        assert not self.to_tell[record.handle], "known: a model request before it was told an outcome"
        assert not self.outdated[task], "versioned: a model request with an outdated tool"
        assert bool(record.reservation) == self.has_account, "funded: a request without a reservation"
        assert task not in self.reserved.values(), "funded: its last request was not charged"
        if reservation := record.reservation:
            assert reservation.id not in self.ever_reserved and reservation.model == record.model
            self.ever_reserved.add(reservation.id)
            self.reserved[reservation.id] = task

    def on_Charged(self, record, task):
        assert self.reserved.pop(record.reservation.id, None), "funded: charged twice"

    def check_state(self, page):
        session = self.books.session
        assert session.reservations.keys() == self.reserved.keys()
        for reservation_id, task in self.reserved.items():
            is_awaited = session.task(*task).phase is Phase.AWAITING_MODEL
            has_timer = (TimerKind.CHARGE, reservation_id, 0) in session.timers.due
            assert is_awaited != has_timer, "funded: a reservation was left behind"
        for record in page.records:
            if isinstance(record, r.ModelRequested) and record.reservation and record.reservation.reply_cap:
                self.check_covers(session.task(record.handle, record.task), record.reservation)

    def check_covers(self, task, reservation):
        """Where no provider has counted any of the prompt, each of its bytes may be a token."""
        session = self.books.session
        if task.phase is Phase.AWAITING_MODEL and (task.compacting or not session.handle_of(task).prompt_count):
            prompt = whole_prompt(session, task)
            assert reservation.prompt_tokens >= bytes_of(prompt), "funded: the reservation is less than the prompt"
            assert prompt.settings.max_output_tokens == reservation.reply_cap, "funded: the reply has another cap"


def bytes_of(prompt):
    texts = [prompt.system, *(tool.description + tool.input_schema_json for tool in prompt.tools)]
    for message in prompt.messages:
        if isinstance(message, UserMessage):
            texts.append(message.text)
        else:
            texts += [message.reply.text, *(call.arguments_json for call in message.reply.calls)]
            texts += [result.text for result in message.results]
    return len("".join(texts).encode())


def check_accounts(sessions, charges, session_rows, account_rows, spend_rows):
    """`charges` pairs each Charged record of the stored sessions with its account. Erased ones have spent the rest."""
    assert {key: account or "" for key, account in session_rows} == {key: s.account for key, s in sessions.items()}
    assert {each.account for each in sessions.values()} - {""} <= {row[0] for row in account_rows}, "funded: no account"
    for account, period_start, *amounts in account_rows:
        held = [each for s in sessions.values() if s.account == account for each in s.reservations.values()]
        spent = [row[2:] for row in spend_rows if row[0] == account and row[1] >= period_start]
        assert amounts[:2] == [sum(row[0] for row in spent), sum(row[1] for row in spent)], "funded: used is not spend"
        assert amounts[2:] == [sum(each.cost_micros or 0 for each in held), sum(each.total_tokens for each in held)], (
            "funded: an account's reservations are not its sessions'"
        )
    unaccounted = Counter()
    for account, record in charges:
        unaccounted[account, day_of(record.reservation.time)] += record.usage.total_tokens
    for account, day, _, tokens in spend_rows:
        unaccounted[account, day] -= tokens
    assert not +unaccounted, "funded: a charge is missing from the spend"

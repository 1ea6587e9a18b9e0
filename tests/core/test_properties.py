"""Random histories of one session, under the invariant checker."""

import copy
import enum
import gc
import graphlib
import os

from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.core.world import World, picture
from tests.support.invariants import timeless
from toolnexus_sidecar.core import commands, invocations, transcripts, turns
from toolnexus_sidecar.core.commands import IfBusy
from toolnexus_sidecar.core.definitions import Agent, Bounds, Completion, ToolSpec
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.step import Caps, Progress
from toolnexus_sidecar.core.tasks import Order
from toolnexus_sidecar.core.values import (
    Answer,
    Budget,
    Failure,
    Finish,
    InboxItem,
    ModelChoice,
    Outcome,
    Request,
    State,
    Usage,
)
from toolnexus_sidecar.core.views import handle_view, report

NAMES = ("a", "b")
PICK = st.integers(0, 1000)


def seldom(*values, otherwise=None):
    return st.sampled_from([otherwise] * 3 * len(values) + list(values))


BUDGETS = st.builds(
    Budget,
    max_turns=seldom(0, 2, 3),
    max_tokens=seldom(25, 90, 200),
    max_tool_calls=seldom(0, 3, 9),
    max_wall_ms=seldom(150, 900),
    max_children=seldom(1, 3),
    max_concurrent=st.sampled_from([None, None, None, 1, 1, 1, 2, 2, 0]),
    max_depth=seldom(2, 5),
)
AGENT_FIELDS = st.fixed_dictionaries(
    {
        "budget": BUDGETS,
        "bounds": seldom(Bounds(stop_on_tool_error=True), Bounds(20, 150), otherwise=Bounds()),
        "require_approval": st.sampled_from([("pay",), ("pay",), ("pay", "task"), ()]),
        "guard": seldom("guard", otherwise=""),
        "completion": seldom(Completion("verifier", max_attempts=2), otherwise=Completion()),
        "approval_timeout_ms": seldom(300),
    }
)
DELEGATIONS = [("task", {"agent": name, "prompt": "go"}) for name in (*NAMES, *NAMES, "stranger")]
CALLS = st.lists(
    st.sampled_from([*[("pay", {"n": 1}), ("read", {})] * 3, ("pay", 0), ("nothing", {}), *DELEGATIONS]), max_size=4
)
RESULTS = st.sampled_from(
    [
        *[Outcome("fine")] * 4,
        Outcome("x" * 60),
        Outcome("no", Code.TOOL_FAILED),
        Request("same", "input", "which?"),
        Request("", "approval", "sure?", expires_at=(1001, 0)),
    ]
)


def one_of(options, pick):
    options = list(options)
    return options[pick % len(options)]


def assert_no_cycles(session):
    references, found = {}, [session]
    for each in found:
        is_state = type(each) in (list, tuple, dict) or type(each).__module__ == Session.__module__
        if is_state and id(each) not in references and not isinstance(each, enum.Enum):
            found += (referents := gc.get_referents(each))
            references[id(each)] = map(id, referents)
    graphlib.TopologicalSorter(references).prepare()


@seed(int(os.environ.get("PROPERTY_SEED", "7411")))
class SessionHistory(RuleBasedStateMachine):
    @initialize(first=AGENT_FIELDS, second=AGENT_FIELDS, budget=seldom(Budget(None, 300, 20, 700), otherwise=Budget()))
    def open(self, first, second, budget):
        self.world = world = World(Caps(inbox_cap=2, queued_tasks=2))
        self.session = world.session
        for name in ("pay", "read", "guard", "verifier"):
            world.tools[name] = ToolSpec(name, idempotent=name == "read", timeout_ms=500)
        self.define("a", first)
        self.define("b", second)
        world.do(commands.create_session, world.opening(budget))

    def handle(self, pick):
        handles = list(self.session.handles.values())[1:]
        return one_of([each for each in handles if each.accepts_work] * 4 + handles, pick)

    def thinking(self):
        return [each.current for each in self.session.handles.values() if each.current and each.current.needs_reply]

    def has_handles(self):
        return len(self.session.handles) > 1

    def define(self, name, fields):
        self.world.agents[name] = Agent(name, tools=("pay", "read"), team=NAMES, **fields)

    @rule(
        name=st.sampled_from(NAMES),
        if_busy=st.sampled_from(IfBusy),
        new=st.booleans(),
        timeout=seldom(400, otherwise=0),
    )
    def run(self, name, if_busy, new, timeout):
        order = Order("go", {}, client_run=True, choice=ModelChoice("other" if new else ""))
        self.world.do(commands.run, self.world.opening(), name, order, if_busy, new, timeout)

    @precondition(has_handles)
    @rule(pick=PICK, name=st.sampled_from(NAMES), verb=st.integers(0, 11), fields=AGENT_FIELDS)
    def command(self, pick, name, verb, fields):
        world, handle = self.world, self.handle(pick)
        if verb < 2:
            world.do(commands.spawn, world.opening(), handle.id, name, fields["budget"] if verb else Budget())
        elif verb < 4:
            world.do(commands.post, handle.id, InboxItem("x", "timer" if verb == 2 else "mail", "hello"))
        elif verb < 8:
            world.do(commands.wake, handle.id, Order("go" if pick % 4 else "", {}), one_of(IfBusy, verb))
        elif verb < 10:
            world.do(commands.interrupt, handle.id, pick % 3, verb == 9)
        elif verb < 11:
            world.do(commands.close, handle.id, name == "a")
        else:
            self.define(name, fields)

    @precondition(thinking)
    @rule(
        pick=PICK,
        calls=st.lists(CALLS, min_size=1, max_size=4),
        finish=seldom(*Finish, otherwise=Finish.COMPLETE),
        text=seldom("", " \n", otherwise="text"),
    )
    def reply(self, pick, calls, finish, text):
        for made in calls:
            if self.thinking():
                self.world.reply(one_of(self.thinking(), pick), text, made, finish)

    @precondition(thinking)
    @rule(pick=PICK, delay=st.sampled_from([None, 0, 100, "lost", "pending", "seals"]))
    def fail_request(self, pick, delay):
        task = one_of(self.thinking(), pick)
        if not (request := self.world.request(task)) or delay == "pending":
            return
        if delay == "lost":
            self.world.do(lambda step: task.needs_reply and turns.begin_request(step, task, "other"))
            return
        failure, progress = Failure(Code.MODEL_UNAVAILABLE, ""), Progress("", Usage(1, 1))
        if delay == "seals":
            self.world.do(turns.seals_refused, request, failure, progress, ("default",))
        else:
            retry = None if delay is None else turns.Retry(delay, ("other", "default"))
            self.world.do(turns.failed, request, failure, progress, retry)

    @precondition(lambda self: self.world.open_invocations())
    @rule(pick=PICK, results=st.lists(RESULTS, min_size=1, max_size=4))
    def complete(self, pick, results):
        for result in results:
            if self.world.open_invocations():
                self.world.complete(one_of(self.world.open_invocations(), pick), result)

    @precondition(lambda self: self.session.invocations)
    @rule(pick=PICK, delivered=st.booleans())
    def lose_host(self, pick, delivered):
        invocation = one_of(self.world.open_invocations() or self.session.invocations.values(), pick)
        self.world.dispatch(invocation)
        self.world.do(invocations.lost, invocation.id, invocation.attempt, delivered=delivered)

    @precondition(lambda self: self.session.requests)
    @rule(pick=PICK, ok=st.sampled_from([True, True, False]))
    def answer(self, pick, ok):
        requests = self.session.requests
        unanswered = [name for name, asked in requests.items() if asked.answer is None]
        self.world.do(commands.continue_run, Answer(one_of(unanswered or requests, pick), ok), 400 * (pick % 2))

    @rule(milliseconds=st.sampled_from([1, 40, 120, 600]), down=st.booleans())
    def pass_time(self, milliseconds, down):
        if down:
            self.world.now += milliseconds
            self.world.do(lambda step: None)
        else:
            self.world.wait(milliseconds)

    @invariant()
    def views_are_indexed_and_prompts_are_whole(self):
        for handle in self.session.handles.values():
            assert self.world.index[handle.id] == timeless(handle_view(self.session, handle))
            if handle.state is State.SUSPENDED:
                assert report(self.session, handle, handle.current.number).pending
        for task in self.thinking():
            messages = transcripts.prompt(task).messages
            assert isinstance(messages[0], str)
            assert all(len(each.results) == len(each.reply.calls) for each in messages if not isinstance(each, str))

    def teardown(self):
        if not hasattr(self, "world"):
            return
        assert picture(self.world.checker.session) == picture(self.session), "the fold differs from the live state"
        unfinished = copy.deepcopy(self.session)
        unfinished.dismantle()
        assert_no_cycles(unfinished)
        self.world.do(commands.close, "")
        self.world.wait(200)
        assert {handle.state for handle in self.session.handles.values()} == {State.CLOSED}
        assert not (self.session.unsettled_tasks or self.session.undispatched or self.session.timers.first())


TestSessionHistory = SessionHistory.TestCase
TestSessionHistory.settings = settings(
    max_examples=int(os.environ.get("PROPERTY_EXAMPLES", "150")),
    stateful_step_count=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

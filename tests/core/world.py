"""The core with a hand on every input: no engine, and time that passes only when a test says so."""

import dataclasses
import json
from functools import partial

import msgspec

from tests.support.invariants import Checker, timeless
from toolnexus_sidecar.core import commands, invocations, turns
from toolnexus_sidecar.core.catalog import Catalog
from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.core.flow import decide, pass_time
from toolnexus_sidecar.core.state import Phase, Session
from toolnexus_sidecar.core.step import Caps, Step
from toolnexus_sidecar.core.timers import Timers
from toolnexus_sidecar.core.values import NO_BUDGET, Finish, ModelCall, Reply, Usage
from toolnexus_sidecar.core.views import handle_view
from toolnexus_sidecar.store import codec

REPLY_USAGE = Usage(7, 3)


class World:
    """Every step goes through the store's encoding and the invariant checker."""

    def __init__(self, caps=None):
        self.session, self.now, self.caps = Session("s"), 1_000_000, caps or Caps()
        self.agents, self.tools, self.pages = {}, {}, []
        self.checker = Checker("s", {})
        # What the store's index of handles would hold.
        self.index = {}

    def opening(self, budget=NO_BUDGET):
        return commands.Opening("u", {}, budget=budget)

    def do(self, rule, *arguments, **keywords):
        """Gives the rule's answer, or its Refusal."""
        step = Step(
            self.session, self.now, Catalog(self.agents, self.tools, frozenset(["default", "other"])), self.caps
        )
        pass_time(step)
        try:
            answer = decide(step, lambda step: rule(step, *arguments, **keywords))
        except Refusal as refusal:
            answer = refusal
        if page := step.seal():
            self.checker.definitions.update((each.digest, each) for each in step.definitions)
            self.pages.append(codec.PAGE.decode(codec.encode(page)))
            self.checker.add(self.pages[-1])
            self.index.update((each.id, timeless(handle_view(self.session, each))) for each in self.session.touched)
            self.session.touched = {}
        return answer

    def wait(self, milliseconds):
        """Each timer fires when it is due, as in a daemon that is up."""
        until = self.now + milliseconds
        while (first := self.session.timers.first()) and first[0] <= until:
            self.now = max(self.now, first[0])
            self.do(lambda step: None)
        self.now = until

    def request(self, task):
        """The id of the task's request in flight, which is sent now if need be. None where a budget forbids it."""
        if task.phase is Phase.ASKING:
            return turns.RequestId(task.handle.id, task.number, task.requests)
        return self.do(lambda step: turns.begin_request(step, task, task.model_name) if task.needs_reply else None)

    def reply(self, task, text="", calls=(), finish=Finish.COMPLETE, problem=""):
        """`calls` are names with their arguments. Arguments that are not a dict stand for invalid ones."""
        made = tuple(ModelCall(name, json.dumps(given), isinstance(given, dict)) for name, given in calls)
        problems = {index: "not an object" for index, call in enumerate(made) if not call.well_formed}
        if request := self.request(task):
            reply = Reply(text, made, REPLY_USAGE, finish=finish, replay=b"[]")
            self.do(turns.replied, request, reply, turns.Review(problems, text, problem))

    def dispatch(self, invocation):
        self.do(lambda step: invocation.ended or invocation.dispatched or invocations.dispatch(step, invocation))

    def complete(self, invocation, result):
        self.dispatch(invocation)
        return self.do(partial(invocations.complete, invocation_id=invocation.id, result=result))

    def open_invocations(self):
        return [each for each in self.session.invocations.values() if not each.ended]


_UNSTORED = ("touched", "stirred_tasks", "stirred_invocations")


def picture(value, seen=None):
    """A state as plain data, for comparing two of them whole. An object that was seen before is its number."""
    seen = {} if seen is None else seen
    if isinstance(value, Timers):
        return value.due
    if isinstance(value, msgspec.Struct):
        return value
    if dataclasses.is_dataclass(value):
        if not type(value).__dataclass_params__.frozen:
            if id(value) in seen:
                return seen[id(value)]
            seen[id(value)] = len(seen)
        names = [field.name for field in dataclasses.fields(value) if field.name not in _UNSTORED]
        return {name: picture(getattr(value, name), seen) for name in names}
    if isinstance(value, dict):
        return {key: picture(each, seen) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [picture(each, seen) for each in value]
    return value

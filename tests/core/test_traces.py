"""Each file in traces/ is a scenario: a line that starts with ">" is an input, and the lines under it are its events.

REWRITE_TRACES=1 writes what happens now into the files, for review in the diff.
"""

import os
from pathlib import Path

import msgspec
import pytest

from tests.core.world import World
from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.definitions import Agent, ToolSpec
from toolnexus_sidecar.core.errors import Code, Refusal
from toolnexus_sidecar.core.rules import commands, invocations, turns, wakes
from toolnexus_sidecar.core.rules.tasks import TaskInput
from toolnexus_sidecar.core.values import Answer, Budget, Failure, Finish, InboxItem, Outcome, Request, Usage
from toolnexus_sidecar.core.views import handle_view, job


def build(kind, fields):
    """A struct from its fields, with a dict for each struct within."""
    types = {field.name: field.type for field in msgspec.structs.fields(kind)}
    return kind(**{name: build(types[name], each) if isinstance(each, dict) else each for name, each in fields.items()})


class Verbs:
    """What a trace may say. Handles are named without "root/", and a tool stands for its oldest open invocation."""

    def __init__(self):
        self.world = World()
        self.do, self.session = self.world.do, self.world.whole

    def _handle(self, name):
        return self.session.handle(f"root/{name}".removesuffix("/"))

    def _invocation(self, tool):
        return next(each for each in self.world.open_invocations() if each.tool == tool)

    def tools(self, *names, **fields):
        self.world.tools.update((name, ToolSpec(name, **fields)) for name in names)

    def agent(self, name, **fields):
        self.world.agents[name] = build(Agent, {"name": name, **fields})

    def create(self, **budget):
        return self.do(commands.CreateSession(self.world.new_session(Budget(**budget))))

    def spawn(self, agent, under="", **budget):
        return self.do(commands.Spawn(self.world.new_session(), under and f"root/{under}", agent, Budget(**budget)))

    def post(self, handle, text, channel="mail"):
        return self.do(commands.Post(f"root/{handle}", InboxItem("ops", channel, text)))

    def wake(self, handle, prompt="go", if_busy="UNSPECIFIED"):
        return self.do(wakes.Wake(f"root/{handle}", TaskInput(prompt, {}), wakes.IfBusy[if_busy]))

    def run(self, agent, if_busy="UNSPECIFIED", **fields):
        task = TaskInput("go", {}, client_run=True)
        return self.do(wakes.StartRun(self.world.new_session(), agent, task, wakes.IfBusy[if_busy], **fields))

    def interrupt(self, handle, **fields):
        return self.do(commands.Interrupt(f"root/{handle}", **fields))

    def close(self, handle="", force=False):
        self.do(commands.Close(self._handle(handle).id, force))

    def answer(self, request, ok=True, timeout_ms=0):
        return self.do(wakes.ContinueRun(Answer(request, ok, reason="" if ok else "declined"), timeout_ms))

    def says(self, handle, text, finish="complete", problem=""):
        self.world.reply(self._handle(handle).current, text, finish=Finish(finish), problem=problem)

    def calls(self, handle, *calls):
        """Each is a tool, a tool with its arguments, or "@agent" for a delegation."""
        made = [(call, {}) if isinstance(call, str) else call for call in calls]
        made = [("task", {"agent": name[1:], "prompt": "go"}) if "@" in name else (name, given) for name, given in made]
        self.world.reply(self._handle(handle).current, calls=made)

    def fails(self, handle, retry_in=None):
        request = self.world.request(self._handle(handle).current)
        retry = None if retry_in is None else turns.Retry(retry_in, ("default",))
        self.do(turns.ModelRequestFailed(request, Usage(7, 1), Failure(Code.MODEL_UNAVAILABLE, "503"), "", retry))

    def takes(self, tool):
        self.world.dispatch(invocation := self._invocation(tool))
        given = job(self.session, invocation)
        return f"{given.id} attempt {given.attempt}, {given.deadline - self.world.now} ms left: {given.arguments_json}"

    def gives(self, tool, output="ok", error=None, asks=None):
        result = Request(kind=asks, prompt=f"{asks}?") if asks else Outcome(error or output, error and Code.TOOL_FAILED)
        self.world.complete(self._invocation(tool), result)

    def loses(self, tool):
        invocation = self._invocation(tool)
        self.do(invocations.AttemptLost(invocation.id, invocation.attempt, delivered=True))

    def wait(self, milliseconds):
        self.world.wait(milliseconds)

    def stalls(self, milliseconds, tool):
        """The tool's result arrives now, and the session takes its next step only this much later."""
        arrived = self.world.now
        self.world.now += milliseconds
        self.world.complete(self._invocation(tool), Outcome("ok"), arrived=arrived)

    def clock_back(self, milliseconds):
        self.world.step_clock_back(milliseconds)

    def source(self, prefix):
        """A source of tools that has not listed them."""
        self.world.awaited.add(prefix)

    def source_lists(self, prefix, *names):
        """With no names, its timeout has passed."""
        self.world.awaited.remove(prefix)
        self.tools(*names)
        self.do()

    def prompt(self, handle):
        messages = self.world.prompt(self._handle(handle).current).messages
        return repr([each if isinstance(each, str) else [one.text for one in each.results] for each in messages])

    def view(self, handle, *names):
        view = handle_view(self.session, self._handle(handle))
        return msgspec.json.encode({name: getattr(view, name) for name in names}).decode()


def describe(record):
    match record:
        case r.Spawned():
            return "spawned"
        case r.StateChanged():
            return record.current
        case r.TaskQueued():
            return f"task {record.task} queued"
        case r.SourceAwaited():
            return f"task {record.task} waits for a source"
        case r.TaskStarted():
            return f"task {record.task} started"
        case r.TaskSettled(result=result):
            ending = result.ending
            tags = " ".join(filter(None, (ending.status, ending.limit, ending.failure and ending.failure.code)))
            return f"task {record.task} {tags}, {result.usage.total_tokens} tokens: {ending.text}"
        case r.ModelRetried():
            return f"retries in {record.delay_ms} ms"
        case r.AskedAgain():
            return "is asked again"
        case r.CallFinished(record=call):
            return f"{call.name} -> {call.outcome.code or 'output'}: {call.outcome.text}"
        case r.RequestOpened(request=request):
            return f"asks {request.id} ({request.kind}) {request.data_json}".strip()
        case r.RequestAnswered(answer=answer):
            return f"{answer.id} {answer.reason or 'ok'}"
    return None


def play(text, *, reloading):
    verbs, lines = Verbs(), []
    scope = {name: getattr(verbs, name) for name in dir(Verbs)}
    for line in text.splitlines():
        if not line.startswith("  "):
            lines.append(line)
        if line.startswith(">"):
            if reloading:
                verbs.world.reload()
            before = len(verbs.world.pages)
            answer = eval(line[1:], scope)
            for record in (record for page in verbs.world.pages[before:] for record in page.records):
                if said := describe(record):
                    lines.append(f"  {record.handle.removeprefix('root/')} {said}")
            if isinstance(answer, Refusal):
                lines.append(f"  refused {answer.code}: {answer.message}")
            elif isinstance(answer, str):
                lines.append(f"  = {answer}")
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("reloading", [False, True], ids=["in memory", "from a snapshot before each input"])
@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("traces").iterdir()), ids=lambda path: path.stem)
def test_trace(path, reloading):
    expected = path.read_text()
    happened = play(expected, reloading=reloading)
    if os.environ.get("REWRITE_TRACES"):
        path.write_text(happened)
    assert happened == expected

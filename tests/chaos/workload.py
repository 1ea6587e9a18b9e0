"""One session's story, with fan-out, approvals, a queue and an interrupt, as a careful client would play it."""

import asyncio
from dataclasses import dataclass, field

from tests.chaos.link import RETRY_SECONDS, Unavailable
from tests.support.contract import pb


def _delegate(*prompts):
    return [{"name": "task", "args": {"agent": "clerk", "prompt": prompt}} for prompt in prompts]


def _rule(agent, prompt, turn, calls):
    return {"when": {"agent": agent, "prompt": prompt, "turn": turn}, "say": "On it.", "calls": calls, "word_ms": 5}


RULES = [
    _rule("lead", "refund", 1, [*_delegate("small", "large"), {"name": "lookup"}]),
    # Nobody answers this task's Request, so only an interrupt ends it.
    _rule("lead", "stall", 1, _delegate("stall", "unanswered")),
    _rule("clerk", "stall", 1, [{"name": "stall"}]),
    _rule("clerk", "unanswered", 1, [{"name": "pay", "args": {"cents": 1}}]),
    _rule("clerk", "small", 1, [{"name": "lookup"}, {"name": "notify"}]),
    _rule("clerk", "small", 2, [{"name": "pay", "args": {"cents": 500}}]),
    _rule("clerk", "large", 1, [{"name": "pay", "args": {"cents": 90000}}, {"name": "notify"}]),
    {"say": "Done: {results}", "delay_ms": 10},
]
CONFIG = {
    "models": {"default": {"style": "scripted", "rules": RULES}},
    "agents": {
        "lead": {"team": ["clerk"], "tools": ["lookup"]},
        "clerk": {"does": "refunds", "tools": ["lookup", "notify", "pay", "stall"], "require_approval": ["pay"]},
    },
}
ACCOUNT = {"id": "shop", "max_tokens": 1 << 50, "period": pb.PERIOD_DAY}
PROMPTS = ("refund", "stall", "sum up")


@dataclass
class Story:
    """What the client was told."""

    session_id: str
    handle_id: str = ""
    acknowledged: int = 0
    # Each acknowledged Answer, with the Request that the client saw.
    answers: list = field(default_factory=list)
    results: list = field(default_factory=list)
    watched: list = field(default_factory=list)


async def watch(link, session_id, seen, on_event=lambda event: None):
    """Resumes after every failure, until the session is closed."""
    while True:
        try:
            async for message in link.stream("Watch", session_id=session_id, after_sequence=len(seen)):
                for event in message.events:
                    assert event.sequence == len(seen) + 1, f"a watcher's gap: {event.sequence} after {len(seen)}"
                    seen.append(event)
                    on_event(event)
        except Unavailable:
            await asyncio.sleep(RETRY_SECONDS)
        else:
            return seen


async def play(link, story, rng):
    async def do(name, **fields):
        response = await link.insist(name, session_id=story.session_id, **fields)
        story.acknowledged += name != "Wait"
        return response

    async def wait(task, **fields):
        while True:
            result = (await do("Wait", handle_id=lead, task=task, timeout_ms=2000, **fields)).result
            if result.status != pb.TASK_STATUS_TIMEOUT:
                return result

    async def wake(task):
        woken = await do("Wake", handle_id=lead, prompt=PROMPTS[task - 1], idempotency_key=f"wake{task}")
        assert woken.task == task, f"a retried Wake made task {woken.task} in place of {task}"

    await link.insist("PutAccount", account=ACCOUNT)
    story.handle_id = lead = (await do("Spawn", agent="lead", account=ACCOUNT["id"], idempotency_key="spawn")).handle.id
    asking = asyncio.Event()

    def on_event(event):
        if event.HasField("request_opened"):
            asking.set()

    async with asyncio.TaskGroup() as group:
        group.create_task(watch(link, story.session_id, story.watched, on_event))
        await do("Post", handle_id=lead, item={"text": "a note"}, idempotency_key="post")
        await wake(1)
        while (result := await wait(1)).status == pb.TASK_STATUS_PENDING:
            answer = pb.Answer(id=result.pending.id, ok=not story.answers or rng.random() < 0.5)
            await do("Resume", answer=answer)
            story.answers.append((result.pending, answer))
        asking.clear()
        await wake(2)
        await wake(3)
        await asking.wait()
        await do("Interrupt", handle_id=lead, task=2)
        story.results = [result, await wait(2, until_settled=True), await wait(3, until_settled=True)]
        await do("CloseHandle")

"""Short stories about long conversations. Each is a function of a Client, and names the features that it must reach."""

import asyncio
import time

from tests.chaos.host import picture
from tests.chaos.provider import WINDOW_BYTES, digest_of, summary_of
from tests.support.contract import pb
from tests.support.model import STYLES

HEARTBEAT_MS = 1000
# Each story, with the features that the audit must find in it where no fault strikes.
STORIES = {}
# Only sessions that are erased have it, so it is often being deleted for one story as another uploads it.
_COMMON_PICTURE = picture("common")
_NOTIFY = ("notify", {})


def _story(*features):
    def register(function):
        STORIES[function] = features
        return function

    return register


def _lookup(windows):
    """A call whose result fills that many of the model's windows."""
    return "lookup", {"bytes": int(windows * WINDOW_BYTES)}


def _long_history(client):
    """It is over half again as long as the model's window."""
    entries = []
    for _ in range(4):
        entries.append({"input": {"prompt": client.mark().ljust(WINDOW_BYTES // 5, ".")}})
        entries.append({"reply": {"text": client.mark().ljust(WINDOW_BYTES // 5, ".")}})
    return entries


def _short_history(client):
    """It has every kind of entry, and attachments in a prompt and in a result."""
    first, second = client.mark(), client.mark()
    call = {"id": "the host's own id", "name": "notify", "arguments_json": f'{{"mark": "{client.mark()}"}}'}
    return [
        {"input": {"prompt": first}},
        {"reply": {"text": second}},
        {"summary": {"text": summary_of([first, second])}},
        {"input": {"prompt": client.mark(), "attachments": [client.picture()]}},
        {"reply": {"tool_calls": [call]}},
        {"tool": {"call": call, "result": {"output": client.mark(), "attachments": [client.picture()]}}},
        {"reply": {"text": client.mark()}},
    ]


@_story("imports", "compactions before an overflow", "compactions in several requests")
async def import_more_than_a_known_window(client):
    chat = await client.spawn(client.session(), client.agent(knows_window=True), _long_history(client))
    await client.ask(chat, client.prompt())


@_story("compactions after an overflow", "compactions in several requests", "forks of a compacted conversation")
async def import_more_than_an_unknown_window(client):
    chat = await client.spawn(client.session(), client.agent(), _long_history(client))
    await client.ask(chat, client.prompt())
    await client.edit(chat, 2, client.prompt())


@_story("compactions before an overflow", "compactions within a task", "shortened results")
async def outgrow_a_known_window_within_a_task(client):
    chat = await client.spawn(client.session(), client.agent(knows_window=True))
    await client.ask(chat, client.prompt(_lookup(0.6), _lookup(1.5)))


@_story("compactions after an overflow", "compactions within a task", "shortened results")
async def overflow_an_unknown_window_within_a_task(client):
    chat = await client.spawn(client.session(), client.agent())
    await client.ask(chat, client.prompt(_lookup(0.6), _lookup(1.5)))


@_story("refused inputs")
async def go_on_after_a_refused_input(client):
    chat = await client.spawn(client.session(), client.agent())
    client.provider.filtered.add(prompt := client.prompt())
    await client.ask(chat, prompt, status=pb.TASK_STATUS_ERROR)
    # Only a retry shows it to the model again.
    await client.retry(chat, pb.TASK_STATUS_ERROR)
    await client.ask(chat, client.prompt())


@_story("retries", "calls not made again by a retry")
async def retry_after_an_outage(client):
    chat = await client.spawn(client.session(), client.agent())
    prompt = client.prompt(_NOTIFY)
    [(_, arguments)] = client.provider.plans[prompt]
    client.provider.outages.add(arguments["mark"])
    await client.ask(chat, prompt, status=pb.TASK_STATUS_ERROR)
    client.provider.outages.remove(arguments["mark"])
    await client.retry(chat)


@_story("retries", "updated sessions", "listed sessions")
async def retry_after_the_budget_is_raised(client):
    session = client.session(plan="trial", region="north")
    await client.create(session, max_tokens=1)
    chat = await client.spawn(session, client.agent())
    # The first request spends the budget, even where a fault leaves it without a reply.
    await client.wait(chat, await client.wake(chat, client.prompt()), pb.TASK_STATUS_DONE, pb.TASK_STATUS_INCOMPLETE)
    await client.ask(chat, client.prompt(), [client.picture()], pb.TASK_STATUS_INCOMPLETE)
    await client.update(session, {"region": "south", "paid": "yes"}, ["plan"], max_tokens=1_000_000)
    await client.retry(chat)


@_story("steering inputs")
async def steer_while_the_model_answers(client):
    chat = await client.spawn(client.session(), client.agent())
    hold = client.hold(prompt := client.prompt())
    task = await client.wake(chat, prompt)
    assert await client.steer(chat, [client.picture()]) == task
    hold.set()
    # This one races the end of the task, and starts the next one where it is too late.
    await asyncio.sleep(client.rng.uniform(0, 0.04))
    last = await client.steer(chat)
    for each in sorted({task, last}):
        await client.wait(chat, each, pb.TASK_STATUS_DONE)


@_story("steering inputs", "retries", "calls not made again by a retry")
async def steer_interrupt_and_retry(client):
    chat = await client.spawn(client.session(), client.agent())
    prompt = client.prompt(("stall", {}))
    # A fault may end the call, and then it is this that keeps the task from being done.
    hold = client.hold(client.provider.plans[prompt][0][1]["mark"])
    task = await client.wake(chat, prompt)
    await client.until(chat.session, lambda event: event.HasField("tool_called"))
    assert await client.steer(chat) == task
    await client.interrupt(chat, task)
    hold.set()
    await client.retry(chat)


@_story("reminders", "heartbeats", "heartbeats left out")
async def remind_during_a_slow_heartbeat(client):
    chat = await client.spawn(client.session(), client.agent())
    # This one fires as it is stored, so a repeat of its call would make it fire again.
    await client.put_schedule(chat, "overdue", client.prompt(), time={"seconds": 1})
    hold = client.hold(beat := client.prompt())
    now_ms = int(time.time() * 1000)
    await client.put_schedule(chat, "heartbeat", beat, time=_timestamp(now_ms), every_ms=HEARTBEAT_MS)
    # The reminder is due after the second beat is, and the first is still at work by then.
    reminder = client.prompt()
    await client.put_schedule(chat, "reminder", reminder, time=_timestamp(now_ms + HEARTBEAT_MS * 3 // 2))
    await client.until(chat.session, lambda event: reminder in (event.task_queued.prompt, _started_with(event)))
    hold.set()
    await client.until(chat.session, lambda event: _started_with(event) == beat, times=3)
    handle = await client.delete_schedule(chat, "heartbeat")
    assert not handle.schedules, "a schedule outlived its only time or its deletion"
    for task in range(1, handle.task + handle.queued_tasks + 1):
        await client.wait(chat, task, pb.TASK_STATUS_DONE)


def _timestamp(milliseconds):
    return {"seconds": milliseconds // 1000, "nanos": milliseconds % 1000 * 1_000_000}


def _started_with(event):
    return event.task_started.input.prompt


@_story("attachments in prompts", "attachments in results", "attachments outliving a session", "attachments erased")
async def share_an_attachment_and_erase_its_sessions(client):
    shared = client.mark()
    document = {"media_type": "application/pdf", "name": "terms", "data": b"%PDF " + client.mark().encode()}
    first = await client.spawn(client.session(), client.agent())
    await client.ask(first, client.prompt(("lookup", {"picture": shared})), [document, _COMMON_PICTURE])
    await client.keep_last_view(first.session)
    uploaded = [{"input": {"prompt": client.mark(), "attachments": [picture(shared), _COMMON_PICTURE]}}]
    # The second session uploads what is being deleted with the first.
    spawning = client.spawn(client.session(), client.agent(other_style=True), uploaded)
    second, _ = await _race(client, spawning, client.erase(first.session))
    await client.ask(second, client.prompt(), [{"digest": digest_of(picture(shared)["data"])}])
    await client.keep_last_view(second.session)
    await client.erase(second.session)


@_story("forks within a session", "forks across sessions", "attachments outliving a session", "forks of what is erased")
async def branch_hand_over_and_erase_the_source(client):
    source = await client.spawn(client.session(), client.agent(), _short_history(client))
    await client.ask(source, client.prompt())
    await client.edit(source, 1, client.prompt())
    copy = await client.fork(source, client.session(), client.agent(other_style=True))
    assert copy, "the source of a fork was not found"
    await client.keep_last_view(source.session)
    await client.erase(source.session)
    assert not await client.fork(source, client.session(), client.agent()), "an erased session was forked"
    await client.ask(copy, client.prompt())


@_story("forks racing an erasure")
async def fork_while_the_source_is_erased(client):
    source = await client.spawn(client.session(), client.agent(), _short_history(client))
    await client.ask(source, client.prompt())
    await client.keep_last_view(source.session)
    forking = client.fork(source, client.session(), client.agent(other_style=True))
    copy, _ = await _race(client, forking, client.erase(source.session))
    client.races.append(copy is not None)
    if copy:
        await client.ask(copy, client.prompt())


async def _race(client, *calls):
    """Makes the calls at about the same time, in any order, and gives their answers."""

    async def soon(call):
        await asyncio.sleep(client.rng.uniform(0, 0.02))
        return await call

    return await asyncio.gather(*map(soon, calls))


# All that a run of every story in every style must reach.
FEATURES = [
    *dict.fromkeys(feature for features in STORIES.values() for feature in features),
    *(f"turns in the {style} style" for style in STYLES),
]

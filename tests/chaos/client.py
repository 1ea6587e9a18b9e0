"""A careful client for the conversations. It retries until it is answered, and keeps notes of what it was told."""

import asyncio
import itertools
import threading
from dataclasses import dataclass, field

from tests.chaos.host import picture
from tests.chaos.link import RETRY_SECONDS, NotFound, Unavailable
from tests.chaos.provider import agent_name, digest_of
from tests.chaos.workload import watch
from tests.support.contract import pb
from tests.support.model import STYLES


@dataclass
class Stored:
    """What the sidecar shows of a session."""

    listed: pb.Session
    root: pb.Handle
    events: list
    # The entries of each handle by its id, and the data of each attachment in them by its digest.
    transcripts: dict
    files: dict


@dataclass
class Session:
    id: str
    labels: dict
    budget: pb.Budget = field(default_factory=pb.Budget)
    chats: list = field(default_factory=list)
    watched: list = field(default_factory=list)
    watcher: asyncio.Task | None = None
    has_new_events: asyncio.Event = field(default_factory=asyncio.Event)
    # A call on it was sent more than once.
    was_retried: bool = False
    erased: bool = False
    # As of the end, or of just before it was erased.
    stored: Stored | None = None


@dataclass
class Chat:
    """One handle."""

    session: Session
    id: str
    agent: str
    # What it started with: the entries that were imported, or the chat that it is a fork of and the last task copied.
    imported: list = field(default_factory=list)
    forked: tuple | None = None
    # Each acknowledged input, with the task that the answer named.
    inputs: list = field(default_factory=list)
    steered: set = field(default_factory=set)
    retries: list = field(default_factory=list)
    results: dict = field(default_factory=dict)
    # Each acknowledged Schedule by its name.
    schedules: dict = field(default_factory=dict)


class Client:
    """It plays one story. `number` decides the style of its models."""

    def __init__(self, link, provider, name, number, rng):
        self.provider, self.name, self.rng = provider, name, rng
        self._link, self._number, self._serial = link, number, itertools.count(1)
        self._tasks = asyncio.TaskGroup()
        self.sessions, self.acknowledged = [], 0
        # For each fork that raced its source's erasure, whether it made a copy.
        self.races = []

    async def play(self, story):
        async with self._tasks:
            await story(self)
            for session in self.sessions:
                if session.id in self.kept_sessions():
                    await self._command(session, "CloseHandle")

    def kept_sessions(self):
        return {session.id for session in self.sessions if session.chats and not session.erased}

    # What inputs are made of

    def agent(self, *, other_style=False, knows_window=False):
        return agent_name(STYLES[(self._number + other_style) % len(STYLES)], knows_window=knows_window)

    def mark(self):
        return f"mark-{self.name}-{next(self._serial)}"

    def prompt(self, *calls):
        """One that has the model make these calls, each a tool's name and its arguments."""
        mark = self.mark()
        self.provider.plans[mark] = [(name, arguments | {"mark": self.mark()}) for name, arguments in calls]
        return mark

    def hold(self, prompt):
        """No reply to the prompt ends until the event that this gives is set."""
        self.provider.holds[prompt] = threading.Event()
        return self.provider.holds[prompt]

    def picture(self):
        """One that no other story has."""
        return picture(self.mark())

    # Commands

    def session(self, **labels):
        """The first handle that is spawned in it creates it."""
        self.sessions.append(Session(f"{self.name}.{len(self.sessions) + 1}", labels | {"story": self.name}))
        return self.sessions[-1]

    async def _command(self, session, rpc, **fields):
        while True:
            try:
                response = await self._link.call(rpc, session_id=session.id, **fields)
            except Unavailable:
                session.was_retried = True
                self._link.retries += 1
                await asyncio.sleep(RETRY_SECONDS)
            else:
                self.acknowledged += 1
                return response

    async def _keyed(self, session, rpc, **fields):
        return await self._command(session, rpc, idempotency_key=f"key{next(self._serial)}", **fields)

    def _add(self, chat):
        session = chat.session
        session.chats.append(chat)
        if session.watcher is None:
            watching = watch(self._link, session.id, session.watched, lambda _: session.has_new_events.set())
            session.watcher = self._tasks.create_task(watching)
        return chat

    async def spawn(self, session, agent, imported=()):
        entries = [pb.Entry(**entry) for entry in imported]
        history = {"entries": entries} if entries else None
        spawned = await self._keyed(session, "Spawn", agent=agent, labels=session.labels, history=history)
        return self._add(Chat(session, spawned.handle.id, agent, imported=entries))

    async def fork(self, source, session, agent):
        """Copies all of the source's tasks, which must have settled. None where the source is not found."""
        history = {"fork": {"session_id": source.session.id, "handle_id": source.id}}
        try:
            spawned = await self._keyed(session, "Spawn", agent=agent, labels=session.labels, history=history)
        except NotFound:
            return None
        return self._add(Chat(session, spawned.handle.id, agent, forked=(source, max(source.results))))

    async def edit(self, source, task, prompt):
        """Runs the prompt in place of that task's, on a fork in the same session."""
        history = {"fork": {"handle_id": source.id, "before_task": task}}
        run = (await self._keyed(source.session, "Run", agent=source.agent, prompt=prompt, history=history)).result
        chat = self._add(Chat(source.session, run.handle_id, source.agent, forked=(source, task - 1)))
        chat.inputs.append((pb.Input(prompt=prompt), run.task))
        await self.wait(chat, run.task, pb.TASK_STATUS_DONE)

    async def wake(self, chat, prompt, attachments=(), **fields):
        woken = await self._keyed(
            chat.session, "Wake", handle_id=chat.id, prompt=prompt, attachments=attachments, **fields
        )
        chat.inputs.append((pb.Input(prompt=prompt, attachments=attachments), woken.task))
        return woken.task

    async def steer(self, chat, attachments=()):
        chat.steered.add(prompt := self.prompt())
        return await self.wake(chat, prompt, attachments, if_busy=pb.IF_BUSY_STEER)

    async def retry(self, chat, status=pb.TASK_STATUS_DONE):
        task = (await self._keyed(chat.session, "Wake", handle_id=chat.id, retry=True)).task
        assert task == max(chat.results) + 1, "a retry was made twice"
        chat.retries.append(task)
        return await self.wait(chat, task, status)

    async def ask(self, chat, prompt, attachments=(), status=pb.TASK_STATUS_DONE):
        return await self.wait(chat, await self.wake(chat, prompt, attachments), status)

    async def interrupt(self, chat, task):
        await self._command(chat.session, "Interrupt", handle_id=chat.id, task=task)
        await self.wait(chat, task, pb.TASK_STATUS_INTERRUPTED)

    async def put_schedule(self, chat, name, prompt, **fields):
        schedule = pb.Schedule(name=name, prompt=prompt, **fields)
        await self._keyed(chat.session, "PutSchedule", handle_id=chat.id, schedule=schedule)
        chat.schedules[name] = schedule

    async def delete_schedule(self, chat, name):
        """Gives the handle as it is afterwards."""
        await self._command(chat.session, "DeleteSchedule", handle_id=chat.id, name=name)
        return (await self._link.insist("Inspect", session_id=chat.session.id, handle_id=chat.id)).handle

    async def update(self, session, set_labels, remove_labels=(), **budget):
        """It has no idempotency key, so a stray copy may come late. A story may therefore set each value only once."""
        answer = await self._command(
            session, "UpdateSession", set_labels=set_labels, remove_labels=remove_labels, budget=budget
        )
        ever_had = {*session.labels.items(), *set_labels.items()}
        session.labels = {name: value for name, value in session.labels.items() if name not in remove_labels}
        session.labels |= set_labels
        session.budget.MergeFrom(pb.Budget(**budget))
        assert answer.session.labels == session.labels, "an update answered with other labels"
        for name, value in sorted(ever_had):
            is_found = session.id in [each.id for each in await self._listing(**{name: value})]
            assert is_found == (session.labels.get(name) == value), f"a search by {name}={value} is stale"

    async def create(self, session, **budget):
        await self._keyed(session, "CreateSession", labels=session.labels, budget=budget)
        session.budget.MergeFrom(pb.Budget(**budget))

    async def keep_last_view(self, session):
        """Reads what the audit needs of a session that is idle, and is about to be erased."""
        root = (await self._link.insist("Inspect", session_id=session.id)).handle
        await self.until(session, lambda event: event.sequence == root.sequence)
        session.watcher.cancel()
        session.stored = await self._read(session, session.watched, await self._listing())

    async def erase(self, session):
        session.erased = True
        try:
            await self._command(session, "DeleteSession")
        except NotFound:
            assert session.was_retried, "a session was gone before it was deleted"

    # Reads

    async def wait(self, chat, task, *statuses):
        """The task must settle with one of these."""
        while True:
            fields = {"handle_id": chat.id, "task": task, "timeout_ms": 2000, "until_settled": True}
            result = (await self._link.insist("Wait", session_id=chat.session.id, **fields)).result
            if result.status != pb.TASK_STATUS_TIMEOUT:
                assert result.status in statuses, f"task {task} of {chat.id} in {chat.session.id} ended as {result}"
                chat.results[task] = result
                return result

    async def until(self, session, holds, times=1):
        """Waits until the session has had that many events for which `holds` is true."""
        while sum(map(holds, session.watched)) < times:
            session.has_new_events.clear()
            await session.has_new_events.wait()

    async def _listing(self, **labels):
        pages = self._link.pages("ListSessions", labels=labels | {"story": self.name}, page_size=2)
        return [session async for page in pages for session in page.sessions]

    async def _attachment(self, session, digest):
        while True:
            try:
                pieces = self._link.stream("GetAttachment", session_id=session.id, digest=digest)
                return b"".join([piece.data async for piece in pieces])
            except Unavailable:
                await asyncio.sleep(RETRY_SECONDS)

    async def _read(self, session, events, listing):
        listed = [each for each in listing if each.id == session.id]
        assert len(listed) == 1, f"{session.id} is listed {len(listed)} times"
        root = (await self._link.insist("Inspect", session_id=session.id)).handle
        transcripts, files = {}, {}
        for chat in session.chats:
            pages = self._link.pages("GetTranscript", session_id=session.id, handle_id=chat.id)
            transcripts[chat.id] = [entry async for page in pages for entry in page.entries]
            for digest in {digest for entry in transcripts[chat.id] for digest in digests_in(entry)} - files.keys():
                files[digest] = await self._attachment(session, digest)
        return Stored(listed[0], root, events, transcripts, files)

    async def read_back(self):
        """Reads afresh what is stored of the story, once no more faults will come."""
        listing = await self._listing()
        for session in self.sessions:
            if session.id in self.kept_sessions():
                session.stored = await self._read(session, await watch(self._link, session.id, []), listing)
                continue
            for listed in [each for each in listing if each.id == session.id]:
                assert session.was_retried and self._link.has_stray_calls, f"{session.id} should not exist"
                assert not session.erased or listed.uid != session.stored.listed.uid, f"{session.id} was not erased"
                # A stray Spawn has made a new session of that id.
                await self._link.insist("DeleteSession", session_id=session.id)


def digests_in(entry):
    """Those of an entry's attachments, whether it is as the client gave it or as the sidecar shows it."""
    attachments = [*entry.input.attachments, *entry.tool.result.attachments]
    return [each.digest or digest_of(each.data) for each in attachments]

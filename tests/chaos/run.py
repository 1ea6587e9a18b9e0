"""Kills, pauses and restarts real processes under load, and then checks everything that happened."""

import argparse
import asyncio
import contextlib
import itertools
import json
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from tests.chaos.audit import audit
from tests.chaos.client import Client
from tests.chaos.conversation_audit import attachments_in_store, audit_conversation
from tests.chaos.conversations import FEATURES, STORIES
from tests.chaos.link import GrpcLink
from tests.chaos.provider import Provider, provider_config
from tests.chaos.workload import CONFIG, Story, play, watch
from tests.support.daemon import FREQUENT_SNAPSHOTS, Daemon, clean_environment
from tests.support.invariants import check_store
from tests.support.model import STYLES, MockModel
from tests.support.postgres import Postgres

LEASE_MS, HOST_GRACE_MS = 2000, 1000
# Only a system that is stuck takes this long to move.
PATIENCE_SECONDS = 180
# How many conversations are read back at once.
READERS = 8


async def until(look, what):
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not look():
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        await asyncio.sleep(0.02)


class Cluster:
    """The processes, and the faults that they can be dealt."""

    def __init__(self, folder, replicas, rng):
        self.folder, self._rng, self._ledger = folder, rng, folder / "ledger"
        self.database = Postgres() if replicas > 1 else None
        self.store = self.database.new_database() if self.database else f"sqlite:///{folder}/sidecar.db"
        self.addresses = [f"unix:{folder}/{number}.sock" for number in range(replicas)]
        self.sidecars, self.hosts = [], []
        # The mock refuses any request that is invalid in its style, and leaves the others to the provider.
        self.provider, self.mock = Provider(), MockModel()
        self.mock.behaviour = lambda seen: self.provider.answer(seen.style, seen.body)
        sections = {name: CONFIG[name] | section for name, section in provider_config(self.mock.url).items()}
        for number, address in enumerate(self.addresses):
            (home := folder / f"sidecar{number}").mkdir()
            limits = {"lease_ms": LEASE_MS, "host_grace_ms": HOST_GRACE_MS}
            config = sections | {"listen": address, "store": self.store, "limits": limits}
            # The story is too short for a snapshot to come by itself.
            self.sidecars.append(Daemon(home, config, command=FREQUENT_SNAPSHOTS))
        self._ledger.touch()

    async def start(self):
        await asyncio.gather(*(asyncio.to_thread(sidecar.start) for sidecar in self.sidecars))
        # With fewer hosts than replicas, some calls must cross between replicas.
        self.hosts = [self._start_host() for _ in range(max(1, len(self.sidecars) - 1))]
        await until(self._ledger.read_text, "a host to register its tools")

    def _start_host(self):
        command = [sys.executable, "-m", "tests.chaos.host", self._ledger, *self.addresses]
        return subprocess.Popen(command, env=clean_environment(), cwd=Path(__file__).parents[2])

    def ledger(self):
        return [json.loads(line) for line in self._ledger.read_text().splitlines()]

    def check_alive(self):
        for process in [*self.hosts, *(sidecar.process for sidecar in self.sidecars)]:
            assert process.poll() is None, f"{process.args} ended by itself"
        assert not self.mock.errors, f"a model request was invalid: {self.mock.errors[0]!r}"

    async def kill_sidecar(self):
        sidecar = self._rng.choice(self.sidecars)
        sidecar.kill()
        await asyncio.to_thread(sidecar.start)

    async def kill_host(self):
        host = self.hosts.pop(self._rng.randrange(len(self.hosts)))
        host.kill()
        host.wait()
        known = self._ledger.stat().st_size
        self.hosts.append(host := self._start_host())
        mark = f'"pid": {host.pid}}}'.encode()
        await until(lambda: mark in self._ledger.read_bytes()[known:], "a host to come back")

    async def pause_sidecar(self):
        process = self._rng.choice(self.sidecars).process
        process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE_MS / 1000 * self._rng.uniform(1.5, 2.5))
        process.send_signal(signal.SIGCONT)

    async def restart_database(self):
        await asyncio.to_thread(self.database.stop)
        await asyncio.sleep(self._rng.uniform(0, LEASE_MS / 1000 * 1.5))
        await asyncio.to_thread(self.database.start)

    def close(self):
        for host in self.hosts:
            host.kill()
            host.wait()
        for sidecar in self.sidecars:
            sidecar.kill()
        self.mock.close()
        if self.database:
            self.database.close()


class Load:
    """Clients that each play one story after another: either the one about refunds, or the conversations in turn."""

    def __init__(self, link, provider, seed):
        self._link, self._provider, self._seed, self._numbers = link, provider, seed, itertools.count(1)
        self.stories, self.conversations, self.open, self.ending = [], [], set(), False

    def watched(self):
        """For each session's id, the events that its watcher has seen."""
        sessions = (session for client in self.conversations for session in client.sessions if session.chats)
        watched = {session.id: session.watched for session in sessions}
        return watched | {story.session_id: story.watched for story in self.stories}

    @property
    def events(self):
        conversed = sum(len(session.watched) for client in self.conversations for session in client.sessions)
        return conversed + sum(len(story.watched) for story in self.stories)

    async def converse(self):
        # However short the run is, each story is played in each style.
        while not self.ending or len(self.conversations) < len(STORIES) * len(STYLES):
            style_number, index = divmod(len(self.conversations), len(STORIES))
            name = f"c{len(self.conversations) + 1}"
            client = Client(self._link, self._provider, name, style_number, random.Random(f"{self._seed} {name}"))
            self.conversations.append(client)
            self.open.add(name)
            await client.play(list(STORIES)[index])
            self.open.remove(name)

    async def refund(self):
        while not self.ending:
            self.stories.append(story := Story(f"s{next(self._numbers)}"))
            self.open.add(story.session_id)
            await play(self._link, story, random.Random(f"{self._seed} {story.session_id}"))
            self.open.remove(story.session_id)


async def deal_faults(cluster, load, faults, rng):
    for number, fault in enumerate(faults, 1):
        # A sidecar is sometimes killed while it is still recovering; otherwise work has visibly gone on.
        target = load.events + (0 if rng.random() < 0.15 else rng.randint(1, 400))
        await until(lambda: load.events >= target, f"progress before fault {number}")  # noqa: B023
        cluster.check_alive()
        await getattr(cluster, fault)()
        if number % 10 == 0:
            print(f"  {number} of {len(faults)} faults, {len(load.watched())} sessions", flush=True)
    load.ending = True
    await until(lambda: not load.open, "the last sessions to finish")
    cluster.check_alive()


async def check(cluster, load, link):
    ledger, counts = defaultdict(list), Counter()
    for entry in cluster.ledger():
        ledger[entry.get("session")].append(entry)
    for story in load.stories:
        try:
            counts += audit(story, await watch(link, story.session_id, []), ledger[story.session_id])
        except AssertionError as error:
            error.add_note(f"in the session {story.session_id}")
            raise
    counts += await check_conversations(cluster, load, ledger)
    kept = {story.session_id for story in load.stories}.union(*(each.kept_sessions() for each in load.conversations))
    assert check_store(cluster.store).keys() == kept
    listed = [session.id async for page in link.pages("ListSessions", page_size=50) for session in page.sessions]
    assert sorted(listed) == sorted(kept), "the listing is not of the sessions that are stored"
    for sidecar in cluster.sidecars:
        assert "Traceback" not in sidecar.log() and "set aside" not in sidecar.log(), f"see {sidecar.log_path}"
    return counts


async def check_conversations(cluster, load, ledger):
    for start in range(0, len(load.conversations), READERS):
        await asyncio.gather(*(client.read_back() for client in load.conversations[start : start + READERS]))
    await until(lambda: attachments_in_store(cluster.store) is not None, "erased sessions' rows to be deleted")
    digests, counts = attachments_in_store(cluster.store), Counter()
    for client in load.conversations:
        try:
            counts += audit_conversation(client, ledger, digests)
        except AssertionError as error:
            error.add_note(f"in the conversation {client.name}")
            raise
    assert not (missed := [feature for feature in FEATURES if not counts[feature]]), f"the load never reached {missed}"
    return counts


async def run(options, folder):
    rng, began = random.Random(options.seed), time.monotonic()
    kinds = ["kill_sidecar", "kill_host"] + ["pause_sidecar", "restart_database"] * (options.replicas > 1)
    faults = list(itertools.islice(itertools.cycle(kinds), options.faults))
    rng.shuffle(faults)
    with contextlib.closing(Cluster(folder, options.replicas, rng)) as cluster:
        await cluster.start()
        link = GrpcLink(cluster.addresses, random.Random(options.seed))
        load = Load(link, cluster.provider, options.seed)
        try:
            async with asyncio.TaskGroup() as group:
                for number in range(options.clients):
                    group.create_task(load.refund() if number % 2 else load.converse())
                await deal_faults(cluster, load, faults, rng)
        finally:
            for session_id, events in load.watched().items():
                if session_id.partition(".")[0] in load.open:
                    (folder / f"{session_id}.events").write_text("\n".join(map(str, events)))
        counts = await check(cluster, load, link)
    return {
        **{kind.replace("_", " "): faults.count(kind) for kind in kinds},
        "sessions": len(load.watched()),
        "acknowledged commands": sum(each.acknowledged for each in [*load.stories, *load.conversations]),
        "retried calls": link.retries,
        "events watched": load.events,
        "tool executions": counts["executions"],
        "idempotent calls run again": counts["repeated"],
        "calls of unknown outcome": counts["unknown"],
        **{feature: counts[feature] for feature in FEATURES},
        "racing forks that were whole": counts["racing forks that were whole"],
        "seconds": round(time.monotonic() - began),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=1, help="1: SQLite. More: a throwaway PostgreSQL server")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--clients", type=int, default=12)
    parser.add_argument(
        "--seed", type=int, default=random.randrange(1 << 32), help="fixes the faults, not their timing"
    )
    options, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="sidecar-chaos-"))
    # So that it ends its processes on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"{options.replicas} sidecar(s), seed {options.seed}; a failure leaves its logs in {folder}", flush=True)
    for name, figure in asyncio.run(run(options, folder)).items():
        print(f"  {name:36}{figure:>8}")
    print("  no acknowledged call lost, no tool that is not idempotent run twice, no watcher gap")
    print("  no invalid model request, and no reply from a model that was shown other than what is stored")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

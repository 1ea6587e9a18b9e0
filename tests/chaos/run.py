"""Kills, pauses, restarts and deploys real processes under load, and then checks everything that happened."""

import argparse
import asyncio
import contextlib
import itertools
import random
import shutil
import signal
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

from tests.chaos.audit import audit
from tests.chaos.client import Client
from tests.chaos.cluster import Cluster, until
from tests.chaos.conversation_audit import attachments_in_store, audit_conversation
from tests.chaos.conversations import FEATURES, STORIES
from tests.chaos.payment_audit import PAYMENT_FIGURES, audit_accounts, audit_orders, unknown_outcomes
from tests.chaos.payments import Order, pay
from tests.chaos.routes import CARRIERS
from tests.chaos.workload import Story, play, watch
from tests.support.invariants import check_store, read_rows
from tests.support.model import STYLES

DEPLOYS = ["deploy_till", "deploy_sidecar"]
# How many conversations are read back at once.
READERS = 8


class Load:
    """Clients that each play one story after another: the one about refunds, the conversations in turn, or an order."""

    def __init__(self, link, provider, seed):
        self._link, self._provider, self._seed, self._numbers = link, provider, seed, itertools.count(1)
        self.stories, self.conversations, self.orders, self.open, self.ending = [], [], [], set(), False

    def watched(self):
        """For each session's id, the events that its watcher has seen."""
        sessions = (session for client in self.conversations for session in client.sessions if session.chats)
        watched = {session.id: session.watched for session in sessions}
        return watched | {story.session_id: story.watched for story in [*self.stories, *self.orders]}

    @property
    def events(self):
        conversed = sum(len(session.watched) for client in self.conversations for session in client.sessions)
        return conversed + sum(len(story.watched) for story in [*self.stories, *self.orders])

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

    async def pay(self, books):
        while not self.ending:
            rng = random.Random(f"{self._seed} order {len(self.orders)}")
            self.orders.append(order := Order.draw(len(self.orders), rng))
            self.open.add(order.session_id)
            await pay(self._link, books, order, rng)
            self.open.remove(order.session_id)


async def check_deploys(load):
    """There has been no other fault so far."""
    begun = list(load.orders)
    await until(lambda: load.open.isdisjoint(order.session_id for order in begun), "the orders of the deploys")
    unknown = {order.session_id: calls for order in begun if (calls := unknown_outcomes(order))}
    assert not unknown, f"a graceful deploy left an outcome unknown: {unknown}"


async def deal_faults(cluster, load, faults, only_deploys, rng):
    """The first `only_deploys` of the faults are deploys."""
    for number, fault in enumerate(faults, 1):
        # A sidecar is sometimes killed while it is still recovering; otherwise work has visibly gone on.
        target = load.events + (0 if rng.random() < 0.15 else rng.randint(1, 400))
        await until(lambda: load.events >= target, f"progress before fault {number}")  # noqa: B023
        cluster.check_alive()
        await getattr(cluster, fault)()
        if number == only_deploys:
            await check_deploys(load)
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
    counts += await check_payments(cluster, load, link)
    stories = [*load.stories, *load.orders]
    kept = {story.session_id for story in stories}.union(*(each.kept_sessions() for each in load.conversations))
    assert check_store(cluster.store).keys() == kept
    listed = [session.id async for page in link.pages("ListSessions", page_size=50) for session in page.sessions]
    assert sorted(listed) == sorted(kept), "the listing is not of the sessions that are stored"
    for sidecar in cluster.sidecars:
        assert "Traceback" not in sidecar.log() and "set aside" not in sidecar.log(), f"see {sidecar.log_path}"
    return counts


async def check_payments(cluster, load, link):
    reserved = "id FROM sidecar_accounts WHERE reserved_cost <> 0 OR reserved_tokens <> 0"
    await until(lambda: read_rows(cluster.store, reserved) == [[]], "the last reservations to be charged")
    accounts = [account async for page in link.pages("ListAccounts") for account in page.accounts]
    counts = audit_orders(load.orders, cluster.books.payments()) + audit_accounts(accounts, cluster.biller.billed)
    assert counts["orders paid"] and counts["edited approvals"], "the load never paid an edited order"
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


def check_carriers(tally, carriers, faults):
    """Clients and hosts have used each carrier, and the faults have hit it. Gives the figures for the report."""
    for carrier in carriers:
        assert tally["hosts", carrier, "calls"], f"no host used the carrier {carrier}"
        assert tally["clients", carrier, "calls that failed"], f"no fault hit a client on the carrier {carrier}"
    assert "cut_streams" not in faults or tally["clients", "stream", "calls in a cut"], "no cut hit an open call"
    return dict(sorted((f"{carrier}: {caller}' {event}", count) for (caller, carrier, event), count in tally.items()))


async def run(options, folder):
    rng, began = random.Random(options.seed), time.monotonic()
    kinds = ["kill_sidecar", "kill_till", "kill_host"] + ["pause_sidecar", "restart_database"] * (options.replicas > 1)
    carriers = [options.carrier] if options.carrier else list(CARRIERS)
    kinds += ["cut_streams"] * ("stream" in carriers) + DEPLOYS
    # Only where deploys come by themselves can an unknown outcome be laid at their door.
    deploys = list(itertools.islice(itertools.cycle(DEPLOYS), options.faults // 4))
    mixed = list(itertools.islice(itertools.cycle(kinds), options.faults - len(deploys)))
    rng.shuffle(mixed)
    faults = deploys + mixed
    with contextlib.closing(Cluster(folder, options.replicas, carriers, rng)) as cluster:
        await cluster.start()
        link = cluster.link
        load = Load(link, cluster.provider, options.seed)
        try:
            async with asyncio.TaskGroup() as group:
                for number in range(options.clients):
                    group.create_task(load.refund() if number % 2 else load.converse())
                for _ in range(options.clients // 2):
                    group.create_task(load.pay(cluster.books))
                await deal_faults(cluster, load, faults, len(deploys), rng)
        finally:
            for session_id, events in load.watched().items():
                if session_id.partition(".")[0] in load.open:
                    (folder / f"{session_id}.events").write_text("\n".join(map(str, events)))
        counts = await check(cluster, load, link)
        calls = check_carriers(cluster.tally.read(), carriers, faults)
        await link.close()
    return {
        **{kind.replace("_", " "): faults.count(kind) for kind in kinds},
        "sessions": len(load.watched()),
        "acknowledged commands": sum(each.acknowledged for each in [*load.stories, *load.conversations, *load.orders]),
        **calls,
        "retried calls": link.retries,
        "events watched": load.events,
        "tool executions": counts["executions"],
        "idempotent calls run again": counts["repeated"],
        "calls of unknown outcome": counts["unknown"],
        **{feature: counts[feature] for feature in FEATURES},
        "racing forks that were whole": counts["racing forks that were whole"],
        **{figure: counts[figure] for figure in PAYMENT_FIGURES},
        "seconds": round(time.monotonic() - began),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, default=1, help="1: SQLite. More: a throwaway PostgreSQL server")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--clients", type=int, default=12)
    parser.add_argument("--carrier", choices=CARRIERS, help="without it, each call takes either of them")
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
    print("  no order paid twice or other than approved, no ceiling passed, no outcome unknown after a deploy")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

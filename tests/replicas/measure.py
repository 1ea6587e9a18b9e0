"""What a run costs on PostgreSQL, and how long work takes to move between replicas. It needs Linux's /proc."""

import argparse
import asyncio
import contextlib
import os
import random
import signal
import statistics
import tempfile
import time
from pathlib import Path

from tests.chaos.link import GrpcLink
from tests.replicas.support import lose_notifications, start_together
from tests.support.contract import eventually, pb
from tests.support.daemon import Daemon
from tests.support.model import MockModel, hang
from tests.support.postgres import Postgres, query

TOOLS = ["find", "check"]
TWO_TURNS = {
    "style": "scripted",
    "rules": [{"when": {"turn": 1}, "calls": [{"name": name} for name in TOOLS]}, {"say": "Done: {results}"}],
}
COUNTERS = """
    SELECT coalesce(sum(calls), 0), pg_current_wal_lsn() - '0/0', pg_database_size(current_database())
    FROM pg_stat_statements WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


@contextlib.contextmanager
def replicas(url, count, model, **limits):
    with contextlib.ExitStack() as held:
        made = []
        for _ in range(count):
            folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="sidecar-")))
            config = {"listen": f"unix:{folder}/s", "store": url, "models": {"default": model}, "limits": limits}
            made.append(Daemon(folder, config))
            held.callback(made[-1].kill)
        yield start_together(made)


def cpu_ms(pids):
    """With that of their children that have ended."""
    ticks = 0
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks * 1000 / os.sysconf("SC_CLK_TCK")


async def serve_tools(link, ready):
    async with asyncio.TaskGroup() as group:
        async for message in link.stream("ServeTools", tools=[{"name": name} for name in TOOLS]):
            ready.set()
            if message.HasField("invoke"):
                call = {"session_id": message.invoke.session_id, "invocation_id": message.invoke.id}
                group.create_task(link.call("CompleteToolCall", **call, result={"output": "ok"}))


async def cost(server, url, sidecars, clients, runs):
    """Each replica has a host of its own, as in a pod."""

    def counters():
        statements, log, size = map(float, query(url, COUNTERS)[0])
        sidecar = cpu_ms(each.process.pid for each in sidecars)
        return [time.monotonic(), sidecar, cpu_ms(server.pids()), statements, log / 1000, size / 1000]

    async def during(work):
        before = counters()
        await work
        return [after - earlier for after, earlier in zip(counters(), before, strict=True)]

    async def client(link, jobs):
        for _ in jobs:
            result = (await link.call("Run", agent="worker", prompt="go")).result
            assert (result.status, result.text) == (pb.RUN_STATUS_DONE, "Done: ok | ok")

    async def load(count):
        jobs = iter(range(count))
        await asyncio.gather(*(client(links[number % len(links)], jobs) for number in range(clients)))

    links, hosts = [GrpcLink([each.address], random.Random(), deadline=60) for each in sidecars], []
    for link in links:
        hosts.append(asyncio.create_task(serve_tools(link, ready := asyncio.Event())))
        await ready.wait()
    await links[0].call("PutAgent", agent={"name": "worker", "tools": TOOLS})
    await load(runs // 10)
    seconds, *spent = await during(load(runs))
    figures = " | ".join(f"{each / runs:.1f}" for each in spent)
    print(f"| {len(sidecars)} | {clients} | {runs / seconds:.0f} | {figures} |", flush=True)
    idle = await during(asyncio.sleep(5))
    for host in hosts:
        host.cancel()
    return idle[3] / idle[0] / len(sidecars)


async def report_costs(server, runs):
    print("| Replicas | Clients | Runs/s | Sidecar CPU, ms | Database CPU, ms | Statements | WAL, kB | Stored, kB |")
    for count, clients, share in ((1, 1, 4), (1, 32, 1), (3, 33, 1)):
        query(url := server.new_database(), "CREATE EXTENSION pg_stat_statements")
        with replicas(url, count, TWO_TURNS) as sidecars:
            idle = await cost(server, url, sidecars, clients, runs // share)
    print(f"An idle replica with a host sends {idle:.0f} statements a second.\n")


def running_task(replica, model, number):
    model.plays(hang())
    model.requests.clear()
    handle = replica.handle(session_id=f"s{number}")
    replica.Wake(**handle, prompt="go")
    model.request()
    model.plays("done")
    return handle


def timed(action, reached):
    began = time.monotonic()
    action()
    eventually(reached, 120)
    return time.monotonic() - began


def takeovers(server, model, samples, how, **limits):
    """From the signal until another replica sends the task's model request."""
    with replicas(server.new_database(), 2, model.settings(), **limits) as (first, second):
        for number in range(samples):
            handle = running_task(first, model, number)
            # Anywhere between two renewals.
            time.sleep(limits["lease_ms"] / 4000 * random.random())
            yield timed(lambda: first.process.send_signal(how), lambda: len(model.requests) > 1)
            second.result(handle)
            first.restart()


def interrupts(server, model, samples, *, notified):
    url = server.new_database()
    if not notified:
        lose_notifications(url)
    with replicas(url, 2, model.settings()) as (first, second):
        for number in range(samples):
            handle = running_task(first, model, number)
            time.sleep(random.uniform(0.1, 0.4))
            yield timed(lambda each=handle: second.Interrupt(**each), lambda: model.requests[0].aborted)


def database_restarts(server, model, samples):
    with replicas(server.new_database(), 1, model.settings()) as (replica,):
        for _ in range(samples):
            server.stop()
            eventually(lambda: replica.health() == "NOT_SERVING")
            yield timed(server.start, lambda: replica.health() == "SERVING")


def report_times(server, samples):
    print("| Event | Least, s | Median, s | Most, s |")
    with contextlib.closing(MockModel()) as model:
        shared = (server, model, samples)
        for name, times in {
            "kill -9, `lease_ms: 15000`": takeovers(*shared, signal.SIGKILL, lease_ms=15_000),
            "SIGSTOP, `lease_ms: 15000`": takeovers(*shared, signal.SIGSTOP, lease_ms=15_000),
            "SIGTERM, `drain_ms: 0`": takeovers(*shared, signal.SIGTERM, lease_ms=15_000, drain_ms=0),
            "Interrupt from another replica": interrupts(*shared, notified=True),
            "The same, with every notification lost": interrupts(*shared, notified=False),
            "Starting the crashed database, until SERVING": database_restarts(*shared),
        }.items():
            ordered = sorted(times)
            print(f"| {name} | {ordered[0]:.2f} | {statistics.median(ordered):.2f} | {ordered[-1]:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["costs", "times"])
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--samples", type=int, default=5)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f} at the start\n")
    with contextlib.closing(Postgres("-c shared_preload_libraries=pg_stat_statements")) as server:
        if options.only != "times":
            asyncio.run(report_costs(server, options.runs))
        if options.only != "costs":
            report_times(server, options.samples)


if __name__ == "__main__":
    main()

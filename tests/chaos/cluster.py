"""The real processes of a chaos run, and the faults that they can be dealt."""

import asyncio
import json
import random
import signal
import subprocess
import sys
import time
from collections import ChainMap
from pathlib import Path

from tests.chaos.link import GrpcLink
from tests.chaos.payments import CEILING, Biller, payments_config
from tests.chaos.provider import Provider, provider_config
from tests.chaos.tally import Tally
from tests.chaos.till import UNITS, Books
from tests.chaos.workload import CONFIG
from tests.support.daemon import FREQUENT_SNAPSHOTS, Daemon, clean_environment
from tests.support.model import MockModel
from tests.support.postgres import Postgres

LEASE_MS, HOST_GRACE_MS, DRAIN_MS = 2000, 1000, 300
# Only a system that is stuck takes this long to move.
PATIENCE_SECONDS = 180


async def until(look, what):
    give_up = time.monotonic() + PATIENCE_SECONDS
    while not look():
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        await asyncio.sleep(0.02)


class Cluster:
    def __init__(self, folder, replicas, carriers, rng):
        self.folder, self._rng, self._ledger = folder, rng, folder / "ledger"
        self.database = Postgres() if replicas > 1 else None
        self.store = self.database.new_database() if self.database else f"sqlite:///{folder}/sidecar.db"
        self.addresses = [f"unix:{folder}/{number}.sock" for number in range(replicas)]
        self.sidecars, self.hosts = [], []
        self.tally = Tally(folder / "tally")
        # The clients share this link, and each host makes its own from these arguments.
        count = self.tally.counter("clients")
        self.link = GrpcLink(self.addresses, random.Random(rng.random()), carriers=carriers, count=count)
        self._link_arguments = [folder / "tally", ",".join(carriers), *self.addresses]
        # The mock refuses any request that is invalid in its style, and leaves the others to the provider.
        self.provider, self.mock = Provider(), MockModel()
        self.mock.behaviour = lambda seen: self.provider.answer(seen.style, seen.body)
        self.biller, self.billing_mock = Biller(), MockModel()
        self.billing_mock.behaviour = self.biller.answer
        parts = (CONFIG, provider_config(self.mock.url), payments_config(self.billing_mock.url))
        sections = {name: dict(ChainMap(*(part[name] for part in parts))) for name in CONFIG}
        sections["default_account"] = {"max_cost_micros": CEILING}
        (folder / "books").mkdir()
        self.books, self._till, self._unit = Books(folder / "books"), None, "cents"
        for number, address in enumerate(self.addresses):
            (home := folder / f"sidecar{number}").mkdir()
            limits = {"lease_ms": LEASE_MS, "host_grace_ms": HOST_GRACE_MS, "drain_ms": DRAIN_MS}
            config = sections | {"listen": address, "store": self.store, "limits": limits}
            # The story is too short for a snapshot to come by itself.
            self.sidecars.append(Daemon(home, config, command=FREQUENT_SNAPSHOTS))
        self._ledger.touch()

    async def start(self):
        await asyncio.gather(*(asyncio.to_thread(sidecar.start) for sidecar in self.sidecars))
        # With fewer hosts than replicas, some calls must cross between replicas.
        self.hosts = [self._start_host() for _ in range(max(1, len(self.sidecars) - 1))]
        for host in self.hosts:
            await self._until_ready(host)
        await self._start_till()

    async def _until_ready(self, host, ledger_offset=0):
        mark = f'"pid": {host.pid}}}'.encode()
        await until(lambda: mark in self._ledger.read_bytes()[ledger_offset:], "a host to register its tools")

    async def _start_till(self):
        command = [sys.executable, "-m", "tests.chaos.till", self.folder / "books", self._unit, *self._link_arguments]
        with (log := self.folder / "till.log").open("w") as output:
            self._till = subprocess.Popen(
                command, env=clean_environment(), cwd=Path(__file__).parents[2], stdout=output
            )
        await until(log.read_text, "the till to register its tools")

    def _start_host(self):
        command = [sys.executable, "-m", "tests.chaos.host", self._ledger, *self._link_arguments]
        return subprocess.Popen(command, env=clean_environment(), cwd=Path(__file__).parents[2])

    def ledger(self):
        return [json.loads(line) for line in self._ledger.read_text().splitlines()]

    def check_alive(self):
        for process in [*self.hosts, self._till, *(sidecar.process for sidecar in self.sidecars)]:
            assert process.poll() is None, f"{process.args} ended by itself"
        errors = self.mock.errors + self.billing_mock.errors
        assert not errors, f"a model request was invalid: {errors[0]!r}"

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
        await self._until_ready(host, known)

    async def cut_streams(self):
        """Every Carry stream breaks, and no process ends."""
        self.link.cut_streams()
        for host in [*self.hosts, self._till]:
            host.send_signal(signal.SIGUSR1)

    async def kill_till(self):
        self._till.kill()
        self._till.wait()
        await self._start_till()

    async def deploy_till(self):
        """The new one may take its amounts in another unit."""
        old, self._unit = self._till, self._rng.choice(list(UNITS))
        try:
            await self._start_till()
            old.terminate()
            await until(lambda: old.poll() is not None, "the old till to drain")
        finally:
            old.kill()
        assert old.wait() == 0

    async def deploy_sidecar(self):
        sidecar = self._rng.choice(self.sidecars)
        assert await asyncio.to_thread(sidecar.terminate) == 0
        await asyncio.to_thread(sidecar.start)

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
        for host in filter(None, [*self.hosts, self._till]):
            host.kill()
            host.wait()
        for sidecar in self.sidecars:
            sidecar.kill()
        self.mock.close()
        self.billing_mock.close()
        if self.database:
            self.database.close()

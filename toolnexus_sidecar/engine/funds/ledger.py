"""One account, as this process knows it, and the requests that wait for its funds, oldest first.

The store has the last word: it fails a commit whose reservation does not fit. The ledger only keeps that rare. Between
its reads it follows this process's commits, and errs on the side of too little room. A request is told to wait, gets a
lower cap or is refused only after a read that began after it came.
"""

import asyncio
import bisect
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

import structlog
from msgspec.structs import replace

from toolnexus_sidecar.core.accounts import NOTHING, Amount
from toolnexus_sidecar.core.estimates import Estimate
from toolnexus_sidecar.core.values import Failure, Reservation
from toolnexus_sidecar.engine.funds.quotes import Quote
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.store import accounts
from toolnexus_sidecar.store.account_reads import Balance
from toolnexus_sidecar.store.errors import Raced, StoreFailed
from toolnexus_sidecar.store.periods import period_start
from toolnexus_sidecar.store.statements import Statement

_log = structlog.get_logger()
_POLL_SECONDS = 0.1
# A balance that is in use is read again after this long.
_FRESH_SECONDS = 0.5
# A request that has waited this long holds back those of other replicas that came this much later.
_OVERTAKING_MS = 1000
_MARK_MS = 1000


@dataclass(eq=False, slots=True)
class Claim:
    """One request's claim on its account's funds."""

    estimate: Estimate
    # When it came, on the wall clock.
    since: int
    # Called once, where it turns out that it must wait.
    on_wait: Callable[[], None]
    # Set while it is in the queue. It offers the claim again.
    resume: Callable[[], None] | None = None
    verdict: Reservation | Failure | None = None
    is_queued: bool = False
    # On the monotonic clock.
    made_at: float = field(default_factory=lambda: time.monotonic())


class Books(Protocol):
    """What a ledger needs of its process."""

    def now(self) -> int: ...

    async def read_balance(self, account_id: str) -> tuple[Balance, bool]:
        """Also whether the account exists."""

    def tell_peers(self, write: Statement) -> Awaitable[None]: ...

    def store_failed(self, error: Exception) -> None: ...


class Ledger:
    def __init__(self, account_id: str, books: Books) -> None:
        self._id = account_id
        self._books = books
        self._balance: Balance | None = None
        # When the read began that the balance is from, on the monotonic clock, and whether no commit has changed it.
        self.read_at = time.monotonic()
        self._is_exact = False
        # Whether that read found the account.
        self.exists = False
        # What commits have reserved and spent since the last read began. None where there was no commit.
        self._added: tuple[Amount, Amount] | None = None
        self._queue: list[Claim] = []
        # An ordered set of those in the queue that have yet to be told that they wait.
        self._untold: dict[Claim, None] = {}
        # The claims that are granted and not yet stored, and their sum.
        self._granted: dict[Claim, Amount] = {}
        self._granted_sum = NOTHING
        # The `since` that this process has put on the account's row, or zero.
        self._own_mark = 0
        self._readers: list[asyncio.Future[bool]] = []
        self._nudge = asyncio.Event()
        self._looking: asyncio.Task[None] | None = None

    @property
    def is_idle(self) -> bool:
        return self._looking is None and not self._granted

    @property
    def has_waiters(self) -> bool:
        return bool(self._queue)

    def close(self) -> None:
        if self._looking:
            self._looking.cancel()

    # Claims

    def offer(self, claim: Claim, name: str, model: Model) -> bool:
        """True where the claim has its verdict. Otherwise it is in the queue. `name` is the model's."""
        is_new = not claim.is_queued
        self._release(claim)
        claim.verdict = verdict = self._verdict(claim, name, model)
        if verdict is None:
            if is_new:
                bisect.insort(self._queue, claim, key=lambda each: each.since)
                claim.is_queued = True
                self._untold[claim] = None
                self._look()
            return False
        if not is_new:
            self._dequeue(claim)
        if isinstance(verdict, Reservation):
            self._granted[claim] = Amount.of(verdict)
            self._granted_sum += self._granted[claim]
        if time.monotonic() - self.read_at > _FRESH_SECONDS and self._looking is None:
            self._look()
        return True

    def _verdict(self, claim: Claim, name: str, model: Model) -> Reservation | Failure | None:
        balance = self._balance
        now = self._books.now()
        if balance is None or balance.period_start != period_start(balance.account.period, now):
            return None
        if not self._is_turn_of(claim, balance, now):
            return None
        quote = Quote(claim.estimate, name, model, balance.account, now)
        in_flight = balance.reserved + self._granted_sum
        if quote.fits(usual := quote.usual(), balance.used + in_flight):
            return usual
        if not self._is_exact or self.read_at < claim.made_at:
            return None
        lowered = quote.lowered(balance.used)
        return lowered if in_flight == NOTHING or isinstance(lowered, Failure) else None

    def _is_turn_of(self, claim: Claim, balance: Balance, now: int) -> bool:
        if self._queue and self._queue[0] is not claim and self._queue[0].since <= claim.since:
            return False
        waits_elsewhere = balance.waiter_until >= now and balance.waiter_since != self._own_mark
        return not waits_elsewhere or claim.since <= balance.waiter_since + _OVERTAKING_MS

    def withdraw(self, claim: Claim) -> None:
        """For a claim that waits, that is stored by now, or that has been withdrawn already."""
        claim.resume = None
        self._release(claim)
        if claim.is_queued:
            self._dequeue(claim)

    def _release(self, claim: Claim) -> None:
        if (held := self._granted.pop(claim, None)) is not None:
            self._granted_sum -= held

    def _dequeue(self, claim: Claim) -> None:
        self._queue.remove(claim)
        claim.is_queued = False
        self._untold.pop(claim, None)
        self._nudge.set()

    # What changes the balance

    def committed(self, reserved: Amount, released: Amount, used: Amount) -> None:
        if self._looking:
            added_reserved, added_used = self._added or (NOTHING, NOTHING)
            self._added = (added_reserved + reserved, added_used + used)
        self._is_exact = False
        if balance := self._balance:
            self._balance = replace(balance, reserved=balance.reserved + reserved - released, used=balance.used + used)
        if self._queue:
            self._nudge.set()

    def distrust(self) -> None:
        """A commit with a reservation has failed, so the balance may be wrong either way."""
        self._balance = None

    def read(self) -> asyncio.Future[bool]:
        """Whether the account exists, by a read that begins after this call."""
        self._readers.append(asyncio.get_running_loop().create_future())
        self._look()
        return self._readers[-1]

    # Reading the store, for as long as anyone waits

    def _look(self) -> None:
        self._nudge.set()
        self._looking = self._looking or asyncio.create_task(self._keep_looking())

    async def _keep_looking(self) -> None:
        try:
            while True:
                self._nudge.clear()
                await self._look_once()
                if not (self._queue or self._readers):
                    return
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_POLL_SECONDS):
                        await self._nudge.wait()
        finally:
            self._looking = None

    async def _look_once(self) -> None:
        readers, self._readers = self._readers, []
        try:
            balance = await self._read()
            for reader in readers:
                if not reader.done():
                    reader.set_result(self.exists)
            self._serve_queue()
            await self._mark_oldest(balance)
        except Exception as error:
            if isinstance(error, StoreFailed):
                self._books.store_failed(error)
            elif not isinstance(error, Raced):
                _log.exception("the look at an account failed unexpectedly", account=self._id)
            for reader in readers:
                if not reader.done():
                    reader.set_exception(error)

    async def _read(self) -> Balance:
        began = time.monotonic()
        self._added = None
        balance, self.exists = await self._books.read_balance(self._id)
        self.read_at = began
        # The read may or may not have seen the commits that ended while it was under way.
        reserved, used = self._added or (NOTHING, NOTHING)
        self._balance = replace(balance, reserved=balance.reserved + reserved, used=balance.used + used)
        self._is_exact = self._added is None
        return balance

    def _serve_queue(self) -> None:
        while self._queue and (resume := (first := self._queue[0]).resume):
            first.resume = None
            resume()
            if self._queue and self._queue[0] is first:
                break
        for claim in [claim for claim in self._untold if claim.made_at <= self.read_at]:
            del self._untold[claim]
            claim.on_wait()

    async def _mark_oldest(self, balance: Balance) -> None:
        """Tells the other replicas of a request that has waited for long, and when it waits no more."""
        now = self._books.now()
        since = self._queue[0].since if self._queue else now
        if now - since <= _OVERTAKING_MS:
            if own_mark := self._own_mark:
                self._own_mark = 0
                await self._books.tell_peers(accounts.unmarking_waiter(self._id, own_mark))
        elif since != self._own_mark or balance.waiter_until - now < _MARK_MS / 2:
            mark = accounts.marking_waiter(self._id, self._own_mark, since, now + _MARK_MS, now)
            self._own_mark = since
            await self._books.tell_peers(mark)

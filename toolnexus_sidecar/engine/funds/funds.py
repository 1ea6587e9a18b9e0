"""All the accounts that this process has in use, and what the RPCs do with accounts."""

import time

from msgspec.structs import replace

from toolnexus_sidecar.core.accounts import NOTHING, Account, Amount
from toolnexus_sidecar.core.errors import Code, Refusal, quoted
from toolnexus_sidecar.core.records import Charged, ModelRequested, Page
from toolnexus_sidecar.core.values import Failure, Usage
from toolnexus_sidecar.engine.clock import WallClock
from toolnexus_sidecar.engine.cluster.base import Cluster
from toolnexus_sidecar.engine.funds.ledger import Claim, Ledger
from toolnexus_sidecar.engine.health import StoreHealth
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.store import account_reads, accounts
from toolnexus_sidecar.store.account_reads import AccountView, Balance, SpendKey
from toolnexus_sidecar.store.base import Store
from toolnexus_sidecar.store.errors import AccountRefused
from toolnexus_sidecar.store.periods import day_of, period_start
from toolnexus_sidecar.store.statements import Statement

_IDLE_SECONDS = 60.0
_EXHAUSTED_SECONDS = 600.0


def _no_account(field: str, account_id: str, advice: str = "") -> Refusal:
    return Refusal(Code.NOT_FOUND, f"no account {quoted(account_id)}{advice}", field=field)


class Funds:
    # The engine sets it, once it has one.
    cluster: Cluster

    def __init__(self, store: Store, health: StoreHealth, clock: WallClock, default: Account | None) -> None:
        """`default` has the ceilings of an account that a session names and nobody has put."""
        self._store = store
        self.default = default
        self._ledgers: dict[str, Ledger] = {}
        # When each exhausted account last refused a request, on the monotonic clock.
        self._refused_at: dict[str, float] = {}
        # With `read_balance` and `tell_peers`, these are the Books of each ledger.
        self.now = clock.now
        self.store_failed = health.failed

    def _ledger(self, account_id: str) -> Ledger:
        if (ledger := self._ledgers.get(account_id)) is None:
            self._ledgers[account_id] = ledger = Ledger(account_id, self)
        return ledger

    async def read_balance(self, account_id: str) -> tuple[Balance, bool]:
        """Starts the account's next period, where that has come. One that does not exist is as it would be created."""
        while balance := await account_reads.balance(self._store.queries, account_id):
            if balance.period_start == period_start(balance.account.period, self.now()):
                return balance, True
            await self._store.write(accounts.starting_period(balance.account, self.now()))
        account = self._as_new(account_id)
        return Balance(account, period_start(account.period, self.now())), False

    async def tell_peers(self, write: Statement) -> None:
        await self.cluster.tell_peers(write)

    async def tidy(self) -> None:
        before = time.monotonic() - _IDLE_SECONDS
        self._ledgers = {key: each for key, each in self._ledgers.items() if not each.is_idle or each.read_at > before}
        before = time.monotonic() - _EXHAUSTED_SECONDS
        self._refused_at = {key: at for key, at in self._refused_at.items() if at > before}

    def close(self) -> None:
        for ledger in self._ledgers.values():
            ledger.close()

    # Admission

    def offer(self, claim: Claim, name: str, model: Model) -> bool:
        account_id = claim.estimate.account
        has_verdict = self._ledger(account_id).offer(claim, name, model)
        if isinstance(claim.verdict, Failure):
            self._refused_at[account_id] = time.monotonic()
        elif has_verdict:
            self._refused_at.pop(account_id, None)
        return has_verdict

    def exhausted_count(self) -> int:
        """An account never quite reaches its ceiling, so only a refusal shows that it is exhausted."""
        return len(self._refused_at)

    def withdraw(self, claim: Claim) -> None:
        self._ledger(claim.estimate.account).withdraw(claim)

    def awaited(self) -> list[str]:
        """The accounts whose funds some request of this process waits for."""
        return [account_id for account_id, ledger in self._ledgers.items() if ledger.has_waiters]

    def distrust(self, account_id: str) -> None:
        self._ledger(account_id).distrust()

    def committed(self, account_id: str, page: Page) -> None:
        for record in page.records:
            if type(record) is ModelRequested and record.reservation:
                self._ledger(account_id).committed(Amount.of(record.reservation), NOTHING, NOTHING)
            elif type(record) is Charged:
                self._ledger(account_id).committed(NOTHING, Amount.of(record.reservation), Amount.of(record.usage))

    # For the RPCs

    async def named(self, account_id: str) -> Account:
        """The account that a call names for its session, as it is to be created where it does not exist."""
        ledger = self._ledger(account_id)
        is_known = ledger.exists and time.monotonic() - ledger.read_at < self.cluster.account_trust_seconds
        if not (is_known or await ledger.read() or self.default):
            raise _no_account("account", account_id, "; put it first, or set default_account in the config")
        return self._as_new(account_id)

    def _as_new(self, account_id: str) -> Account:
        """Without a default, only an account that is deleted while a call names it is created so. It pays nothing."""
        return replace(self.default, id=account_id) if self.default else Account(account_id, max_tokens=0)

    async def put(self, account: Account) -> None:
        await self._store.write(accounts.putting(account, self.now()))
        self._refused_at.pop(account.id, None)
        if ledger := self._ledgers.get(account.id):
            await ledger.read()

    async def get(self, account_id: str) -> AccountView:
        found = await self.listed(account_id, 1)
        if not found or found[0].account.id != account_id:
            raise _no_account("id", account_id)
        return found[0]

    async def listed(self, first_id: str, most: int) -> list[AccountView]:
        return await account_reads.views(self._store.queries, first_id, most, self.now())

    async def delete(self, account_id: str) -> None:
        await self.get(account_id)
        try:
            await self._store.write(accounts.deleting(account_id))
        except AccountRefused:
            message = f"sessions still name the account {quoted(account_id)}; ListSessions finds them"
            raise Refusal(Code.BUSY, message, field="id") from None
        self._refused_at.pop(account_id, None)
        await self._ledger(account_id).read()

    async def spend(self, account_id: str, since: int, first: SpendKey, most: int) -> list[tuple[SpendKey, Usage]]:
        return await account_reads.spend(self._store.queries, account_id, day_of(since), first, most)

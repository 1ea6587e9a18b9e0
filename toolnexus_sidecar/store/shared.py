"""What a store that several replicas share adds to `base.Store`."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Collection, Sequence
from typing import NamedTuple

from toolnexus_sidecar.core.definitions import Offer
from toolnexus_sidecar.core.values import HandleView
from toolnexus_sidecar.store.base import Store, Transaction
from toolnexus_sidecar.store.statements import Statement

# How long `handle_changes` can still tell of an erased handle.
ERASED_SECONDS = 60


class HandleChanges(NamedTuple):
    # What to pass next time.
    mark: str
    changed: list[HandleView]
    erased: list[HandleView]


class SharedTransaction(Transaction):
    # As of its start: the version of the registered agents and tools, and the database's clock.
    registry_version: int
    database_time: int


class SharedStore(Store):
    @abstractmethod
    async def begin(
        self,
        session_id: str,
        *,
        write: bool,
        want_head: bool,
        lease_epoch: int = 0,
        may_claim: bool = False,
        may_share: bool = False,
    ) -> SharedTransaction:
        """The transaction always has a head. One that writes has locked the session.

        `lease_epoch` is that of the lease which the process holds, and `may_claim` lets it take a free one. With
        `may_share`, it may wait a moment to share the database's transaction with the steps of other sessions.
        """

    @abstractmethod
    async def now(self) -> int:
        """The database's clock, which is the one that all replicas go by."""

    @abstractmethod
    async def renew(self, uids: Collection[str]) -> set[str]:
        """Extends this replica's leases, and gives those that it extended."""

    @abstractmethod
    async def release(self) -> int:
        """Gives up this replica's leases, and tells how many it could not since their sessions are locked."""

    @abstractmethod
    async def claim(self, most: int, clock_jump_ms: int, accounts: list[str] | None = None) -> list[str]:
        """Takes the leases of sessions with orphaned work or a due timer, and gives their ids.

        It also takes those whose timer was set more than `clock_jump_ms` ahead of now: the clock has gone back.
        With `accounts`, it takes only sessions that one of those pays for.
        """

    @abstractmethod
    async def positions(self, uids: Collection[str]) -> dict[str, int]: ...

    @abstractmethod
    async def sessions_without_host(self, tools: Collection[str], most: int) -> list[tuple[str, int, list[str]]]:
        """Other replicas' sessions where a call of these tools has no host: the id, the position and such tools."""

    @abstractmethod
    async def hold(self, ids: Collection[str], for_ms: int) -> None:
        """Tells the other replicas that a host runs these invocations through this one, or that this process lives."""

    @abstractmethod
    async def held_for(self, invocation_id: str) -> int:
        """The milliseconds that are left of a hold."""

    @abstractmethod
    def offering(self, process: str, offers: Sequence[Offer], for_ms: int) -> list[Statement]:
        """Tells the other replicas what this one's streams serve. That stands for as long as `process` is held."""

    @abstractmethod
    async def drop_lapsed_offers(self) -> None:
        """Those of the replicas that have died."""

    @abstractmethod
    async def handle_changes(self, mark: str) -> HandleChanges:
        """Every handle written since `mark` was given. With an empty mark: nothing but the first mark."""

    @abstractmethod
    async def hint(self, text: str) -> None:
        """Tells the other replicas where to look. It may never arrive."""

    @abstractmethod
    def hints(self) -> AsyncIterator[str]:
        """The hints of the other replicas, until the connection fails. That connection is this replica's lifeline."""

    @abstractmethod
    async def closed_lifelines(self) -> list[int]:
        """Those of other replicas. One of its own is withdrawn, since this replica is evidently alive."""

    @abstractmethod
    async def release_dead(self, lifeline: int) -> None:
        """Ends the leases of the replica whose lifeline this is, unless it has withdrawn it."""

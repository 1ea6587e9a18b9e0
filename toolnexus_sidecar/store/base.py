"""What the engine asks of a store."""

from abc import ABC, abstractmethod

from toolnexus_sidecar.core.ready import Append
from toolnexus_sidecar.store import account_reads, accounts, statements
from toolnexus_sidecar.store.purging import PurgeBatch
from toolnexus_sidecar.store.queries import Head, Queries
from toolnexus_sidecar.store.statements import Statement


class Transaction(ABC):
    """One step of one session. It ends with `commit`, `erase`, `write` or `close`.

    The first three raise Raced where nothing was stored, and StoreFailed where nobody knows whether it was.
    """

    # How the session stands in the store. None where the caller knows that already, as the only writer.
    head: Head | None = None
    # The epoch of the lease under which this process may run the session's effects, or zero where it may not.
    lease_epoch: int = 0

    @property
    @abstractmethod
    def queries(self) -> Queries:
        """For further reads within it."""

    @abstractmethod
    async def commit(self, append: Append | None, page_body: bytes, *, active: bool, otherwise_idle: bool) -> None:
        """Stores a step. The lease is this process's afterwards where `active` and `lease_epoch` are both set.

        `otherwise_idle` says that the process has nothing else to do until this is stored.
        """

    @abstractmethod
    async def write(self, writes: list[Statement]) -> None:
        """Stores something other than a step, and leaves the lease as it is."""

    async def erase(self, uid: str, last: Append | None = None) -> None:
        """The session is gone after this, and its account has been charged. What it had is left for `Store.purge`.

        `last` is the step that closed it.
        """
        writes = statements.erasing(uid, last.handles if last else ())
        if view := last.session.view if last else await account_reads.paying_session(self.queries, uid):
            writes += accounts.for_erasure(view.account, last.page if last else None, view.reservations)
        await self.write(writes)

    @abstractmethod
    async def close(self) -> None:
        """Ends it, if nothing else has."""


class Store(ABC):
    queries: Queries

    @abstractmethod
    async def begin(self, session_id: str, *, write: bool, want_head: bool) -> Transaction:
        """Without `want_head`, a store that only this process writes to spares the look-up."""

    @abstractmethod
    async def write(self, writes: list[Statement]) -> None:
        """Commits statements that belong to no session."""

    @abstractmethod
    async def purge(self, batch: PurgeBatch) -> None:
        """Deletes some of the rows of erased sessions."""

    async def probe(self) -> None:
        """Returns where the store takes a write of some size again."""
        await self.write(statements.probing(64 << 10))
        await self.write(statements.probing(0))

    @abstractmethod
    async def tidy(self) -> None:
        """Housekeeping, for about once a second."""

    @abstractmethod
    async def close(self) -> None: ...

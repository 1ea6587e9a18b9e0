"""All that differs between a process that has its store to itself, and one of several replicas."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from toolnexus_sidecar.core.definitions import Offer
from toolnexus_sidecar.core.ready import Append
from toolnexus_sidecar.core.values import HandleView
from toolnexus_sidecar.store.base import Transaction
from toolnexus_sidecar.store.purging import PurgeBatch
from toolnexus_sidecar.store.statements import Statement


class Cluster(ABC):
    # The least time for which a dispatched invocation that no worker here has is waited for.
    least_grace_seconds: float
    # How long a call whose schema no host here has is left to the hosts of other processes.
    schema_patience_seconds: float
    # For how long an account that was seen in the store is taken to be there still.
    account_trust_seconds: float

    @abstractmethod
    async def start(self) -> None:
        """From here on, sessions with unfinished work or a due timer get their steps without being asked for."""

    @abstractmethod
    async def stop(self) -> None:
        """The effects of all sessions must have stopped."""

    @abstractmethod
    async def begin(self, session_id: str, *, write: bool, want_head: bool, lease_epoch: int) -> Transaction:
        """Begins a step. The clock and the registry are up to date afterwards."""

    @abstractmethod
    def committed(self, append: Append) -> None:
        """This process has stored a step."""

    @abstractmethod
    def handles_caught_up(self, views: Iterable[HandleView]) -> None:
        """A session in memory has found a page in the store that changed these handles."""

    @abstractmethod
    def erased(self, uid: str) -> None:
        """A session is gone."""

    @abstractmethod
    async def purge(self, batch: PurgeBatch) -> None:
        """Deletes rows of erased sessions. Those who follow handles see the batch's handles removed."""

    @abstractmethod
    async def follower_joined(self) -> None:
        """The handle feed misses no change from here on."""

    @abstractmethod
    async def refresh_registry(self) -> None:
        """Brings in what other processes have registered."""

    @abstractmethod
    def sharing(self, offers: Sequence[Offer]) -> list[Statement]:
        """The writes that tell other processes what the streams of this one serve."""

    @abstractmethod
    async def tell_peers(self, write: Statement) -> None:
        """Stores something that only other processes have any use for."""

    @abstractmethod
    async def host_arrived(self, claimed: Sequence[str]) -> None:
        """A host has connected, and is still running the invocations with these ids."""

    @abstractmethod
    async def seconds_held_elsewhere(self, invocation_id: str) -> float:
        """For how much longer another process vouches that a host of its own runs the invocation."""

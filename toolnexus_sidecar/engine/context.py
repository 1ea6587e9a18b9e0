"""What all the sessions of one process share."""

import secrets
import weakref
from dataclasses import dataclass, field

from toolnexus_sidecar.config.settings import Limits
from toolnexus_sidecar.core.definitions import Agent, Toolset
from toolnexus_sidecar.core.step import Caps
from toolnexus_sidecar.engine.clock import WallClock
from toolnexus_sidecar.engine.cluster.base import Cluster
from toolnexus_sidecar.engine.effects.model_gates import ModelGates
from toolnexus_sidecar.engine.effects.sources import Sources
from toolnexus_sidecar.engine.funds.funds import Funds
from toolnexus_sidecar.engine.health import StoreHealth
from toolnexus_sidecar.engine.load import Load
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.engine.registry import Registry
from toolnexus_sidecar.engine.renderings import Renderings
from toolnexus_sidecar.engine.transcripts import TranscriptCache
from toolnexus_sidecar.engine.watch.handles import HandleFeed
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.schemas.checker import Checker
from toolnexus_sidecar.store.base import Store
from toolnexus_sidecar.tools.broker import Broker


@dataclass
class Context:
    store: Store
    limits: Limits
    caps: Caps
    clock: WallClock
    load: Load
    health: StoreHealth
    registry: Registry
    models: dict[str, Model]
    gates: ModelGates
    funds: Funds
    transcripts: TranscriptCache
    broker: Broker
    observers: list[Observer]
    # Names this process among the replicas.
    process: str
    # These two deliver to sessions, so the engine sets them once it has a cache of those.
    sources: Sources = field(init=False)
    cluster: Cluster = field(init=False)
    handle_feed: HandleFeed = field(default_factory=HandleFeed)
    renderings: Renderings = field(default_factory=Renderings)
    checker: Checker = field(default_factory=Checker)
    # By digest, so that sessions in memory share one copy of each.
    definitions: weakref.WeakValueDictionary[str, Agent | Toolset] = field(default_factory=weakref.WeakValueDictionary)
    # Marks the dispatches of this process.
    sender: int = field(default_factory=lambda: secrets.randbits(63))
    # While it drains, the process takes no new work. Once it has stopped, it runs no effects either.
    draining: bool = False
    stopped: bool = False

    @property
    def host_grace_seconds(self) -> float:
        """For how long an invocation whose host has gone is waited for."""
        return max(self.limits.host_grace_ms / 1000, self.cluster.least_grace_seconds)

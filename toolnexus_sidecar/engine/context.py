"""What all the sessions of one process share."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from toolnexus_sidecar.config.settings import Limits
from toolnexus_sidecar.core.flow import Rule
from toolnexus_sidecar.core.step import Caps
from toolnexus_sidecar.engine.board import Board
from toolnexus_sidecar.engine.clock import Clock
from toolnexus_sidecar.engine.feed import Feed
from toolnexus_sidecar.engine.health import StoreHealth
from toolnexus_sidecar.engine.loader import Loader
from toolnexus_sidecar.engine.model_gates import ModelGates
from toolnexus_sidecar.engine.observer import Observer
from toolnexus_sidecar.engine.registry import Registry
from toolnexus_sidecar.engine.sources import Sources
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.schemas.checker import Checker
from toolnexus_sidecar.store.base import Store
from toolnexus_sidecar.tools.broker import Broker


@dataclass
class Context:
    store: Store
    limits: Limits
    caps: Caps
    models: dict[str, Model]
    gates: ModelGates
    clock: Clock
    registry: Registry
    broker: Broker
    sources: Sources
    health: StoreHealth
    observers: list[Observer]
    board: Board = field(default_factory=Board)
    checker: Checker = field(default_factory=Checker)
    loader: Loader = field(default_factory=Loader)
    # Marks the dispatches of this process.
    sender: int = field(default_factory=lambda: secrets.randbits(63))
    # Called with a session's uid after each commit, and with whether a call of it has no host.
    on_commit: Callable[[str, bool], None] | None = None
    # Those whose effects this process runs.
    running_tasks: int = 0
    # The sessions that have a step to take.
    stepping: int = 0
    # It takes no new work, and then none at all.
    draining: bool = False
    stopped: bool = False


class Stepper(Protocol):
    """A live session, as its effects see it."""

    id: str
    feed: Feed

    def report(self, rule: Rule[object]) -> None:
        """Takes an effect's result in the next step, and again if that cannot be stored."""

    def poke(self) -> None:
        """Takes a step with no input."""

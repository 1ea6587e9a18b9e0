"""How logs, metrics and traces see the engine's work."""

from collections.abc import Mapping

from toolnexus_sidecar.core.records import Page
from toolnexus_sidecar.core.state import Invocation, Session
from toolnexus_sidecar.models.base import Model


class Observer:
    """Its methods run on the event loop, between a commit and its effects. They must not wait, or change the state."""

    def committed(self, session: Session, page: Page, seconds: float) -> None:
        """This process stored the page, which took `seconds`. The session's state is that after it."""

    def reloaded(self, models: Mapping[str, Model]) -> None:
        """A new config is in force, with these models. A request in flight may name one that is gone."""

    def reload_failed(self) -> None:
        """A new config was refused, and the one before it stays in force."""

    def traceparent(self, session: Session, invocation: Invocation) -> str | None:
        """The trace context to give the tool, in place of the one that the task was woken with."""
        return None

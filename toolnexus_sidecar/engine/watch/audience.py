"""Those who watch one session or wait on it."""

from toolnexus_sidecar.core.errors import Refusal
from toolnexus_sidecar.engine.watch.events import EventFeed
from toolnexus_sidecar.engine.watch.waiters import Waiters


class Audience:
    __slots__ = ("feed", "waiters")

    def __init__(self, session_id: str) -> None:
        self.feed = EventFeed(session_id)
        self.waiters = Waiters()

    @property
    def is_empty(self) -> bool:
        return not self.feed.readers and self.waiters.is_empty

    def takes_deltas(self) -> bool:
        return any(reader.wants.text or reader.wants.drafts for reader in self.feed.readers)

    def turn_away(self, refusal: Refusal) -> None:
        """Ends all waits and watches."""
        self.waiters.fail(refusal)
        self.feed.end(refusal)

    def start_over(self, refusal: Refusal) -> None:
        """What was published is no longer in the store. Those who come from now on get a new feed."""
        self.turn_away(refusal)
        self.feed = EventFeed(self.feed.session_id)

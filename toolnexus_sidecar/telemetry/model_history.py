"""What each name under `models` stood for when a request was sent. A reload may change or drop a name meanwhile."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from toolnexus_sidecar.core.state import SentRequest
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.telemetry.pages import UNKNOWN


class ModelFacts(NamedTuple):
    """All that telemetry may say of a model. It holds no key, and no part of a URL but its host and port."""

    # The config's `model`, since a provider may answer with any name.
    label: str
    provider: str | None = None
    address: str | None = None
    port: int | None = None

    @classmethod
    def of(cls, model: Model) -> "ModelFacts":
        provider = "openai" if model.style == "responses" else model.style
        if model.style == "scripted":
            return cls(model.label, provider)
        url = urlsplit(model.config.endpoint)
        return cls(model.label, provider, url.hostname, url.port or (443 if url.scheme == "https" else 80))


# For stored work that names a model which this process has never had.
UNKNOWN_MODEL = ModelFacts(UNKNOWN)


class ModelHistory:
    """It goes by the times of pages, since the journal's clock may be the database's and not this machine's."""

    def __init__(self, models: Mapping[str, Model]) -> None:
        # A name that has been dropped stays here.
        self._latest = {name: ModelFacts.of(model) for name, model in models.items()}
        # What a name stood for before it was changed, oldest first, each with the last time at which it did.
        self._replaced: dict[str, list[tuple[int, ModelFacts]]] = {}
        self._last_page_time = 0

    def note_page(self, time: int) -> None:
        if time > self._last_page_time:
            self._last_page_time = time

    def reloaded(self, models: Mapping[str, Model]) -> None:
        for name, model in models.items():
            facts = ModelFacts.of(model)
            if (before := self._latest.get(name, facts)) != facts:
                self._replaced.setdefault(name, []).append((self._last_page_time, before))
            self._latest[name] = facts

    def find(self, request: SentRequest) -> ModelFacts:
        for until, facts in self._replaced.get(request.model, ()):
            if request.time <= until:
                return facts
        return self._latest.get(request.model, UNKNOWN_MODEL)

import asyncio
import os

import pytest
import uvloop

from tests.models.wire import Driver
from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.models import make_model


@pytest.fixture
def drivers(model, monkeypatch):
    """Makes adapters in this process, on the mock's real socket. Keywords are keys of a model's config."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    made = []
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:

        def make(style="openai", **settings):
            made.append(make_model(ModelConfig(**model.settings(style, **settings))))
            return Driver(made[-1], model, runner)

        yield make
        for adapter in made:
            runner.run(adapter.close())


@pytest.fixture
def openai(drivers):
    return drivers("openai")


@pytest.fixture
def responses(drivers):
    return drivers("responses")


@pytest.fixture
def anthropic(drivers):
    return drivers("anthropic")

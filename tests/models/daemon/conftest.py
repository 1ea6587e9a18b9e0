"""The tests of this folder need the engine as well as an adapter, and share one daemon."""

import pytest

from tests.models.running import daemon_and_mock

RULES = [
    {"when": {"agent": "mute", "turn": 1}, "calls": [{"name": "read"}]},
    {"when": {"agent": "mute"}},
    {"when": {"agent": "clerk", "turn": 1}, "calls": [{"name": "read", "args": {"n": 1}}, {"name": "read"}]},
    {"when": {"result": "fresh"}, "say": "{prompt} gave {results}"},
    {"when": {"prompt": "hello"}, "say": "one two three", "word_ms": 1},
]


def models(mock):
    return {
        "default": mock.settings(prices={"input": 2, "output": 10}),
        "openai": mock.settings(),
        "responses": mock.settings("responses"),
        "anthropic": mock.settings("anthropic"),
        "scripted": {"style": "scripted", "rules": RULES},
    }


@pytest.fixture(scope="package")
def shared():
    with daemon_and_mock(models, log_level="debug") as running:
        yield running


@pytest.fixture
def daemon(shared):
    return shared[0]


@pytest.fixture
def model(shared):
    mock = shared[1]
    mock.requests.clear()
    yield mock
    errors, mock.errors = mock.errors, []
    assert not errors


@pytest.fixture
def host(daemon):
    served = daemon.host({"read": "fresh"})
    yield served
    served.disconnect()

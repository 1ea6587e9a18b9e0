import functools
import itertools
import tempfile
from pathlib import Path

import pytest

from tests.cli.driving import Process, invoke
from tests.support.daemon import Daemon
from toolnexus_sidecar.cli.connection import Connection

_serial = itertools.count(1)
RULES = [
    {"when": {"agent": "payer", "prompt": "hurry"}, "say": "Hurrying."},
    {"when": {"agent": "payer", "turn": 1}, "say": "Paying.", "calls": [{"name": "pay", "args": {"cents": 500}}]},
    {"when": {"agent": "approved", "turn": 1}, "calls": [{"name": "wire", "args": {"cents": 500}}]},
    {"when": {"agent": "careful", "prompt": "news"}, "say": "I see."},
    {"when": {"agent": "careful", "turn": 1}, "calls": [{"name": "wire", "args": {"cents": 500}}]},
    {"when": {"agent": "asker", "turn": 1}, "calls": [{"name": "ask"}]},
    {"when": {"agent": "boss", "turn": 1}, "calls": [{"name": "task", "args": {"agent": "payer", "prompt": "go"}}]},
    {"when": {"agent": "looper"}, "say": "Again.", "calls": [{"name": "pay"}]},
    {"when": {"agent": "sleeper"}, "delay_ms": 600_000},
    {"when": {"agent": "hasty", "turn": 1}, "calls": [{"name": "pay"}]},
    {"when": {"agent": "brittle", "turn": 1}, "calls": [{"name": "unknown"}]},
    {"when": {"agent": "listener"}, "calls": [{"name": "task", "args": {"agent": "drawler", "prompt": "go"}}]},
    {"when": {"agent": "drawler"}, "say": "Slow words", "word_ms": 600_000},
    {"when": {"agent": "forgetful"}, "say": "Noted."},
    {"when": {"agent": "assistant"}, "say": "Heard: {prompt}"},
    {"when": {"turn": 2}, "say": "Got: {results}"},
]
AGENTS = {
    "assistant": {},
    "payer": {"does": "pays", "tools": ["pay"], "require_approval": ["pay"], "budget": {"maxTokens": 5000}},
    "approved": {"tools": ["wire"], "require_approval": ["wire"]},
    "careful": {"tools": ["wire"], "require_outcome": ["wire"]},
    "asker": {"tools": ["ask"]},
    "boss": {"team": ["payer"]},
    "looper": {"tools": ["pay"], "budget": {"maxToolCalls": 1}},
    "sleeper": {},
    "ruleless": {},
    "hasty": {"tools": ["pay"], "budget": {"maxTurns": 1}},
    "brittle": {"bounds": {"stop_on_tool_error": True}},
    "listener": {"team": ["drawler"]},
    "drawler": {"does": "talks slowly"},
    "forgetful": {"compaction": {"at_tokens": 500}},
}


def _ask(invocation):
    if invocation.HasField("answer"):
        return invocation.answer.data_json
    return {"pending": {"id": "-code's", "kind": "input", "prompt": "Which code?"}}


@pytest.fixture(scope="session")
def sidecar():
    """One daemon for many tests, each in a session of its own."""
    with tempfile.TemporaryDirectory(prefix="cli-") as folder:
        models = {"default": {"style": "scripted", "rules": RULES, "prices": {"input": 100, "output": 100}}}
        config = {"listen": f"unix:{folder}/s", "models": models, "agents": AGENTS, "limits": {"host_grace_ms": 500}}
        daemon = Daemon(Path(folder), config)
        # The host must last as long as the daemon, which is longer than a call's usual deadline.
        daemon.ServeTools = functools.partial(daemon.ServeTools, deadline=None)
        try:
            daemon.start().host({"pay": "paid", "ask": _ask}, description="Moves money.\nMore about it.")
            yield daemon
        finally:
            daemon.kill()
            daemon.channel.close()
        assert "Traceback" not in daemon.log()


@pytest.fixture
def session():
    return f"s{next(_serial)}"


@pytest.fixture
def cli(sidecar):
    return functools.partial(invoke, TOOLNEXUS_ADDRESS=sidecar.address)


@pytest.fixture
def small_pages(monkeypatch):
    pages = Connection.pages

    def in_twos(connection, rpc, request):
        request.page_size = 2
        return pages(connection, rpc, request)

    monkeypatch.setattr(Connection, "pages", in_twos)


@pytest.fixture
def start():
    """Starts commands as processes, and ends what is left of them."""
    started = []

    def make(*arguments, **options):
        started.append(Process(*arguments, **options))
        return started[-1]

    yield make
    for each in started:
        each.close()

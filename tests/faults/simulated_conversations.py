"""The simulation with one of the conversations of `tests/chaos/conversations.py` as its story.

The models are the real ones of each wire style. Only their HTTP client is replaced, by one that asks the provider.
"""

import asyncio
import contextvars
import functools
import json
import threading
from collections import defaultdict
from unittest import mock

import httpx

from tests.chaos.client import Client
from tests.chaos.conversation_audit import attachments_in_store, audit_conversation
from tests.chaos.provider import Provider, provider_config
from tests.faults.simulation import World
from tests.support import model as mock_model
from tests.support.refusals import check_request
from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.models import endpoint, make_model

SECTIONS = provider_config("http://provider.invalid")
_RENDERERS = {"openai": mock_model._openai, "responses": mock_model._responses, "anthropic": mock_model._anthropic}
_POLL_SECONDS = 0.1
_world = contextvars.ContextVar("world")


class _ReplyStream(httpx.AsyncByteStream):
    def __init__(self, chunks):
        self._chunks = chunks

    async def __aiter__(self):
        for chunk in self._chunks:
            while isinstance(chunk, threading.Event) and not chunk.is_set():
                await asyncio.sleep(_POLL_SECONDS)
            if isinstance(chunk, bytes):
                yield chunk


class _HttpClient:
    def __init__(self, style, url):
        self._style = style

    def set_headers(self, headers):
        """This provider takes any key."""

    async def post(self, data):
        world, body = _world.get(), json.loads(data)
        # The engine logs what this raises as an error, which fails the test.
        check_request(self._style, body)
        reply = world.provider.answer(self._style, body)
        await world.latency()
        if isinstance(reply, mock_model.Turn):
            reply = mock_model.Bytes(_RENDERERS[self._style](reply, body["stream"]))
        return httpx.Response(reply.status, stream=_ReplyStream(reply.chunks))


@functools.cache
def _shared_models():
    """They keep nothing between requests, and making them anew would be a tenth of the cost of a run."""
    models = {}
    for name, settings in SECTIONS["models"].items():
        with mock.patch.object(endpoint, "ModelHttpClient", functools.partial(_HttpClient, settings["style"])):
            models[name] = make_model(ModelConfig(**settings))
    return models


class ConversationWorld(World):
    """Faults strike only during the story itself, and not while the host registers or the sessions are closed."""

    def __init__(self, config, seed, plan, *, story, style_number):
        super().__init__(config, seed, plan)
        self.provider = Provider()
        self._conversation, self._style_number = story, style_number
        self._is_playing = False

    def run(self):
        _world.set(self)
        return super().run()

    def boundary(self, kind):
        return super().boundary(kind) if self._is_playing else None

    def _models(self):
        return _shared_models()

    async def _play_with_faults(self, client):
        self._is_playing = True
        await self._conversation(client)
        self._is_playing = False

    async def _story(self):
        client = Client(self, self.provider, "c", self._style_number, self._rng)
        await client.play(self._play_with_faults)
        await client.read_back()
        while (digests := attachments_in_store(f"sqlite:///{self._config.store}")) is None:
            await asyncio.sleep(0.5)
        return client, digests

    def _audit(self, played, sessions):
        client, digests = played
        assert sessions.keys() == client.kept_sessions(), "the store has other sessions than the client kept"
        ledger = defaultdict(list)
        for entry in self.ledger:
            ledger[entry.get("session")].append(entry)
        return audit_conversation(client, ledger, digests)

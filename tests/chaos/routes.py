"""The two ways to one sidecar: an RPC for each call, or one Carry stream for all. Messages are bytes in both."""

import asyncio
import contextlib

import grpc

from tests.support.carrier import CARRIER_OPTIONS, CarrierChannel
from tests.support.daemon import CHANNEL_OPTIONS


class PlainRoute:
    carrier = "plain"

    def __init__(self, address):
        self._channel = grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)

    async def call(self, path, request, deadline):
        return await self._channel.unary_unary(path)(request, timeout=deadline)

    async def stream(self, path, request):
        async for message in self._channel.unary_stream(path)(request):
            yield message

    async def close(self):
        await self._channel.close()


class CarriedRoute:
    carrier = "stream"

    def __init__(self, address):
        self._channel = CarrierChannel(grpc.insecure_channel(address, CHANNEL_OPTIONS + CARRIER_OPTIONS))

    async def call(self, path, request, deadline):
        [response] = [message async for message in self.stream(path, request, deadline)]
        return response

    async def stream(self, path, request, deadline=None):
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def on_change():
            # The channel's thread may outlive the loop.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(changed.set)

        call = self._channel.start(path, request, deadline)
        call.listen(on_change)
        try:
            while True:
                while not call.is_ready:
                    await changed.wait()
                    changed.clear()
                if (message := call.take()) is None:
                    return
                yield message
        finally:
            call.cancel()

    def cut(self):
        return self._channel.cut()

    async def close(self):
        self._channel.close()


CARRIERS = {route.carrier: route for route in (PlainRoute, CarriedRoute)}

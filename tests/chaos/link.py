"""How the workload's clients and hosts reach a sidecar that may be gone at any moment."""

import asyncio
import copy

import grpc

from tests.support.contract import METHODS, pb
from tests.support.daemon import CHANNEL_OPTIONS

RETRY_SECONDS = 0.1
# A killed server ends its calls with any of these.
_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class Unavailable(Exception):
    """The call may or may not have taken effect."""


class NotFound(Exception):
    """The call was refused as NOT_FOUND."""


def message_types(name):
    method = METHODS[name]
    path = f"/{method.containing_service.full_name}/{name}"
    return path, getattr(pb, method.input_type.name), getattr(pb, method.output_type.name)


class Link:
    """`call` and `stream` raise Unavailable where a retry is right. Any other error is a finding, except for a
    NotFound that concerns an erased session."""

    retries = 0
    # Whether a call that was given up may still take effect later, as when a paused replica goes on.
    has_stray_calls = False

    async def insist(self, name, /, **fields):
        while True:
            try:
                return await self.call(name, **fields)
            except Unavailable:
                self.retries += 1
                await asyncio.sleep(RETRY_SECONDS)

    async def pages(self, name, /, **fields):
        token = ""
        while True:
            yield (page := await self.insist(name, page_token=token, **fields))
            if not (token := page.next_page_token):
                return


class GrpcLink(Link):
    """Each call goes to any one of the addresses. The deadline is short, since a paused replica answers nothing."""

    has_stray_calls = True

    def __init__(self, addresses, rng, deadline=4):
        self._rng, self._deadline = rng, deadline
        self._channels = [grpc.aio.insecure_channel(address, CHANNEL_OPTIONS) for address in addresses]

    def to_one_address(self):
        pinned = copy.copy(self)
        pinned._channels = [self._rng.choice(self._channels)]
        return pinned

    async def call(self, name, /, **fields):
        path, request, response = message_types(name)
        rpc = self._rng.choice(self._channels).unary_unary(path, request.SerializeToString, response.FromString)
        try:
            return await rpc(request(**fields), timeout=self._deadline)
        except grpc.RpcError as error:
            raise _translated(error) from None

    async def stream(self, name, /, **fields):
        path, request, response = message_types(name)
        rpc = self._rng.choice(self._channels).unary_stream(path, request.SerializeToString, response.FromString)
        try:
            async for message in rpc(request(**fields)):
                yield message
        except grpc.RpcError as error:
            raise _translated(error) from None


def _translated(error):
    if error.code() is grpc.StatusCode.NOT_FOUND:
        return NotFound(error.details())
    return Unavailable() if error.code() in _TRANSIENT else error

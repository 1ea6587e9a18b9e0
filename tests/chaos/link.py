"""How the workload's clients and hosts reach a sidecar that may be gone at any moment."""

import asyncio
import contextlib
import copy
import itertools
import random
import signal

import grpc

from tests.chaos.routes import CARRIERS, CarriedRoute
from tests.chaos.tally import Tally
from tests.support.contract import METHODS, path_of, pb

RETRY_SECONDS = 0.1
# A killed server ends its calls with any of these.
_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


class Unavailable(Exception):
    """The call may or may not have taken effect."""


class NotFound(Exception):
    """The call was refused as NOT_FOUND."""


def message_types(name):
    method = METHODS[name]
    return path_of(name), getattr(pb, method.input_type.name), getattr(pb, method.output_type.name)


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
    """Each call goes to any one of the addresses, over any one of the carriers.

    The deadline is short, since a paused replica answers nothing. `count` is told when a call starts or fails.
    """

    has_stray_calls = True

    def __init__(self, addresses, rng, deadline=4, carriers=("plain",), count=lambda carrier, event: None):
        self._rng, self._deadline, self._count = rng, deadline, count
        self._routes = [[CARRIERS[carrier](address) for carrier in carriers] for address in addresses]

    def to_one_address(self):
        pinned = copy.copy(self)
        pinned._routes = [self._rng.choice(self._routes)]
        return pinned

    def cut_streams(self):
        """Breaks each Carry stream, while both of its ends live on."""
        for route in itertools.chain(*self._routes):
            if isinstance(route, CarriedRoute):
                for _ in range(route.cut()):
                    self._count(route.carrier, "calls in a cut")

    async def close(self):
        for route in itertools.chain(*self._routes):
            await route.close()

    async def call(self, name, /, **fields):
        path, request, response = message_types(name)
        with self._any_route() as route:
            return response.FromString(await route.call(path, request(**fields).SerializeToString(), self._deadline))

    async def stream(self, name, /, **fields):
        path, request, response = message_types(name)
        with self._any_route() as route:
            async with contextlib.aclosing(route.stream(path, request(**fields).SerializeToString())) as messages:
                async for message in messages:
                    yield response.FromString(message)

    @contextlib.contextmanager
    def _any_route(self):
        """Counts the block's call, and translates its error."""
        route = self._rng.choice(self._rng.choice(self._routes))
        self._count(route.carrier, "calls")
        try:
            yield route
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.NOT_FOUND:
                raise NotFound(error.details()) from None
            if error.code() not in _TRANSIENT:
                raise
            self._count(route.carrier, "calls that failed")
            raise Unavailable from None


@contextlib.asynccontextmanager
async def host_link(tally, carriers, addresses):
    """The link of a host's process, from its arguments. SIGUSR1 cuts its Carry streams."""
    link = GrpcLink(addresses, random.Random(), carriers=carriers.split(","), count=Tally(tally).counter("hosts"))
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, link.cut_streams)
    try:
        yield link
    finally:
        await link.close()

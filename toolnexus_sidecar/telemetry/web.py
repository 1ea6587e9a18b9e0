"""/metrics and /healthz."""

import contextlib
import logging
import socket
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.telemetry.metrics import Metrics


@contextlib.asynccontextmanager
async def serving_http(listener: socket.socket, engine: Engine, metrics: Metrics) -> AsyncIterator[None]:
    async def scrape(request: web.Request) -> web.Response:
        body = await metrics.scrape(engine)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(request: web.Request) -> web.Response:
        return web.Response(text="SERVING\n") if engine.serving else web.Response(status=503, text="NOT_SERVING\n")

    # aiohttp logs a traceback for each malformed request, such as that of a gRPC client on the wrong port.
    logger = logging.getLogger("aiohttp.server")
    logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))
    app = web.Application()
    app.add_routes([web.get("/metrics", scrape), web.get("/healthz", health)])
    runner = web.AppRunner(app, access_log=None, logger=logger, shutdown_timeout=0.2)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()

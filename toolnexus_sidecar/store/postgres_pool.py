"""Lends connections to PostgreSQL, and tells a connection that was closed from a server that has failed."""

import asyncio
import contextlib
import os
import secrets
import socket
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg_pool import AsyncConnectionPool

from toolnexus_sidecar.store.errors import Raced, StoreFailed
from toolnexus_sidecar.store.postgres_link import Connection, connect, options, send, translated
from toolnexus_sidecar.store.statements import Statement

_ATTEMPTS = 3
_RESTART_CHECK_SECONDS = 5.0


class ConnectionLost(Raced):
    """One connection has ended, and the server is as it was. Its transaction ended with it."""


class Server:
    """The database, as far as this replica has seen it run without a crash or a failover."""

    def __init__(self, url: str) -> None:
        self.url = url
        # It changes with each crash or failover.
        self.boot_token: int | None = None

    async def has_restarted(self, connection: Connection) -> bool:
        """Whether the database has crashed or failed over since this was last asked."""
        marking = ("INSERT INTO sidecar_boot VALUES (1, ?) ON CONFLICT DO NOTHING", (secrets.randbits(63),))
        [(token,)] = await send(connection, [marking, ("SELECT token FROM sidecar_boot", ())])
        restarted = token != self.boot_token
        self.boot_token = token
        return bool(restarted)

    async def has_restarted_on_new_connection(self) -> bool:
        """Raises StoreFailed where the database cannot be reached."""
        async with await connect(self.url) as connection:
            deadline = asyncio.get_running_loop().call_later(_RESTART_CHECK_SECONDS, _hang_up, connection)
            try:
                return await self.has_restarted(connection)
            finally:
                deadline.cancel()


def _hang_up(connection: Connection) -> None:
    """Fails the statement that it waits for. Cancelling that would wait for the server, too."""
    with contextlib.suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(connection.fileno())) as end:
        end.shutdown(socket.SHUT_RDWR)


async def _ignore_notifications(connection: Connection) -> None:
    """A transaction pooler passes on those of another client's LISTEN, and the driver would keep them all."""
    connection.add_notify_handler(lambda notice: None)


class Pool:
    """`patience` is the seconds to wait for a connection, and for the answer to a message."""

    def __init__(self, server: Server, size: int, patience: float) -> None:
        self.server = server
        self.patience = patience
        self._pool = AsyncConnectionPool[Connection](
            kwargs=options(server.url),
            configure=_ignore_notifications,
            min_size=1,
            max_size=size,
            open=False,
            reconnect_timeout=1,
        )
        self._outage = ""
        self._borrowers: set[asyncio.Timeout] = set()
        self._renewing: asyncio.Task[None] | None = None

    async def open(self) -> None:
        await self._pool.open()

    async def close(self) -> None:
        await self._pool.close(1)

    def refuse(self, outage: str) -> None:
        """The server cannot be reached, so nobody waits for a connection until `resume`."""
        self._outage = outage
        while self._borrowers:
            self._borrowers.pop().reschedule(0)

    async def resume(self, *, reconnect: bool) -> None:
        if reconnect:
            with translated():
                await self._pool.drain()
        self._outage = ""

    async def borrow(self) -> Connection:
        if not self._outage:
            with translated(), contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as waiting:
                    self._borrowers.add(waiting)
                    try:
                        return await self._pool.getconn(self.patience)
                    finally:
                        self._borrowers.discard(waiting)
        raise StoreFailed(self._outage)

    async def give_back(self, connection: Connection) -> None:
        try:
            if not connection.closed and connection.info.transaction_status != TransactionStatus.IDLE:
                with contextlib.suppress(StoreFailed, ConnectionLost):
                    await self.send(connection, [("ROLLBACK", ())])
        finally:
            await self._pool.putconn(connection)

    async def send(self, connection: Connection, batch: Sequence[Statement]) -> list[Any]:
        """Sends the statements as one message, and gives the rows of the last."""
        hung = False

        def give_up() -> None:
            nonlocal hung
            hung = True
            _hang_up(connection)

        # A server that hangs keeps its connections alive, as far as TCP can tell.
        deadline = asyncio.get_running_loop().call_later(self.patience, give_up)
        try:
            return await send(connection, batch)
        except StoreFailed as error:
            if hung or not connection.closed:
                raise
            reason = str(error)
        finally:
            deadline.cancel()
        # Whatever closed this connection has probably closed the idle ones too. All who notice share one renewal.
        if self._renewing is None or self._renewing.done():
            self._renewing = asyncio.create_task(self._renew_connections())
        await asyncio.shield(self._renewing)
        raise ConnectionLost(reason)

    async def _renew_connections(self) -> None:
        if await self.server.has_restarted_on_new_connection():
            raise StoreFailed("the database has crashed or failed over")
        with translated():
            await self._pool.drain()

    async def run(self, *batch: Statement) -> list[Any]:
        """One message, which is one transaction, on any connection. It must do no harm to run it twice."""
        for _ in range(_ATTEMPTS):
            connection = await self.borrow()
            try:
                return await self.send(connection, batch)
            except ConnectionLost as lost:
                reason = str(lost)
            finally:
                await self.give_back(connection)
        raise StoreFailed(reason)

"""The ServeTools streams of this process: their arrival, their draining and their end."""

import asyncio
from collections.abc import Iterable

from toolnexus_sidecar.core.errors import Code, Refusal, quoted
from toolnexus_sidecar.core.reads import FindInvocations
from toolnexus_sidecar.core.step import session_uid_of
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.session_cache import SessionCache
from toolnexus_sidecar.engine.visit import Visit
from toolnexus_sidecar.tools.broker import ToolTicket
from toolnexus_sidecar.tools.host import HostStream


class Hosts:
    def __init__(self, context: Context, sessions: SessionCache) -> None:
        self._context = context
        self._sessions = sessions
        self._streams: dict[str, HostStream] = {}
        # For each stream that has just ended with invocations open: what `written_tickets` gave then.
        self._broken: dict[str, list[tuple[int, ToolTicket]]] = {}
        # Makes `upkeep` run before its timer.
        self.changed = asyncio.Event()

    @property
    def connected(self) -> int:
        return sum(not host.is_drained for host in self._streams.values())

    async def attach(self, host: HostStream, running: Iterable[str]) -> None:
        """Takes a host's claims first, so that nothing which it still runs is sent to it again.

        The caller must detach it, even where this fails.
        """
        context = self._context
        await context.sources.wait_for_sources_of(host.tools)
        await context.cluster.refresh_registry()
        context.registry.add_stream(host.id, list(host.tools.values()))
        await asyncio.shield(context.registry.save(context.cluster))
        by_session: dict[str, list[str]] = {}
        for invocation_id in running:
            by_session.setdefault(session_uid_of(invocation_id), []).append(invocation_id)
        await asyncio.gather(*(self._claim(host, uid, ids) for uid, ids in by_session.items()))
        await context.cluster.host_arrived([ticket.id for ticket in host.tickets])
        self._streams[host.id] = host
        context.broker.attach(host)

    async def _claim(self, host: HostStream, uid: str, invocation_ids: list[str]) -> None:
        session_id = await self._context.store.queries.session_id(uid) if uid.isalnum() else None
        live = self._sessions.get(session_id) if session_id else None
        if live is None or live.fault:
            for invocation_id in invocation_ids:
                host.cancel(invocation_id, Code.TOOL_CANCELLED)
            return
        tools = live.effects.tools
        with Visit(self._context, self._sessions, live.id) as visit:
            await visit.read(FindInvocations(tuple(invocation_ids)), lambda found: tools.claim(found, host))

    def drain(self, stream_id: str) -> None:
        if (host := self._streams.get(stream_id)) is None:
            message = f"this sidecar has no open stream {quoted(stream_id)}; call on the stream's own connection"
            raise Refusal(Code.NOT_FOUND, message, field="stream_id")
        if not host.is_drained:
            self._context.broker.drain(host)
            self._withdraw(host)
            host.end_invocations()

    def resend_unread(self, stream_id: str, invocations_read: int) -> None:
        """For a host that has left this stream. Call it after `attach`, so that the host's claims come first."""
        if host := self._streams.get(stream_id):
            self.detach(host)
            host.ready.set()
        for place, ticket in self._broken.pop(stream_id, ()):
            if place >= invocations_read:
                ticket.holder.never_arrived(ticket)

    def detach(self, host: HostStream) -> None:
        if self._streams.pop(host.id, None) and (written := host.written_tickets()):
            self._broken[host.id] = written
            asyncio.get_running_loop().call_later(self._context.host_grace_seconds, self._broken.pop, host.id, None)
        self._context.broker.detach(host)
        self._withdraw(host)

    def _withdraw(self, host: HostStream) -> None:
        self._context.registry.remove_stream(host.id)
        self.changed.set()

    async def upkeep(self) -> None:
        """Saves what has changed, and ends the calls that wait for a version of their tool that has gone."""
        context = self._context
        if not context.health.ok:
            return
        if context.registry.has_unsaved:
            await context.registry.save(context.cluster)
        if any(context.broker.unmet_needs()):
            await context.cluster.refresh_registry()
            grace_seconds = context.limits.host_grace_ms / 1000
            # Time in which a host could not have got through does not count.
            if context.health.steady_for() >= grace_seconds:
                for need in context.broker.unmet_needs():
                    if context.registry.served.has_only_others(need, grace_seconds):
                        context.broker.give_up(need)

"""The SDK's client session, over a link."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any, cast

import anyio
from anyio.abc import ObjectSendStream
from mcp import ClientSession, McpError, types
from mcp.shared.message import SessionMessage

from toolnexus_sidecar.tools.mcp.link import Link, LinkFailure, Lost, Reply
from toolnexus_sidecar.tools.outcomes import Oversized
from toolnexus_sidecar.tools.restarts import Down

# Takes a server's question for the call that it is about. False where it cannot.
Asker = Callable[[types.RequestId, types.ElicitRequestParams], bool]

_asker: ContextVar[Asker | None] = ContextVar("asker", default=None)
_CLIENT = types.Implementation(name="toolnexus-sidecar", version=version("toolnexus-sidecar"))
_MOST_PAGES, _MOST_TOOLS = 1000, 2000


async def _refuse_question(context: object, params: object) -> types.ErrorData:
    return types.ErrorData(code=types.INVALID_REQUEST, message="a call may ask one question, on its own stream")


class Connection(ObjectSendStream[SessionMessage]):
    """It is the session's outgoing stream, so a request runs, fails and is cancelled in the task that made it."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.tools_changed = False
        # Set where the tools have changed, or where the server may be gone.
        self.needs_attention = asyncio.Event()
        self.open_calls = 0
        self._chores: set[asyncio.Task[None]] = set()
        self._to_session, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
        self._session = ClientSession(
            incoming,
            cast(Any, self),
            # The SDK advertises elicitation where it has a callback. That gets only the questions which no call took.
            elicitation_callback=_refuse_question if link.attributes else None,
            client_info=_CLIENT,
        )

    @contextlib.asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async def serve() -> None:
            async with self._session:
                await self.link.listen(self._hear)
                await self.link.broken.wait()

        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and task.exception():
                self.link.break_off("its messages could not be read")

        (serving := asyncio.create_task(serve())).add_done_callback(ended)
        try:
            yield
        finally:
            if self._chores:
                await asyncio.wait(self._chores, timeout=1)
            self.link.break_off("")
            self._to_session.close()
            for task in (serving, *self._chores):
                task.cancel()
            await asyncio.wait([serving])

    async def initialize(self) -> None:
        with _as_down("initialize"):
            await self._session.initialize()

    async def list_tools(self) -> list[object]:
        """As the server wrote them: the SDK's types would refuse a whole page for one bad tool."""
        self.tools_changed = False
        tools: list[object] = []
        cursor = None
        with _as_down("tools/list"):
            for _ in range(_MOST_PAGES):
                params = types.PaginatedRequestParams(cursor=cursor) if cursor else None
                try:
                    page = await self._request(types.ListToolsRequest(params=params))
                except McpError as error:
                    if cursor or error.error.code != types.METHOD_NOT_FOUND:
                        raise
                    return []
                tools += page.get("tools") or []
                if len(tools) > _MOST_TOOLS:
                    raise Down(f"it lists over {_MOST_TOOLS} tools")
                if not (cursor := page.get("nextCursor")):
                    return tools
        raise Down("its list of tools has no end")

    async def call(self, tool: str, arguments: dict[str, Any], asker: Asker) -> dict[str, Any]:
        """Runs in a task of its own. Raises McpError, a LinkFailure or Oversized."""
        _asker.set(asker)
        self.open_calls += 1
        try:
            return await self._request(
                types.CallToolRequest(params=types.CallToolRequestParams(name=tool, arguments=arguments))
            )
        except ValueError:
            raise Lost("its reply could not be read") from None
        finally:
            self.open_calls -= 1
            # The asker has this task, whose context would keep the result in a reference cycle.
            _asker.set(None)

    async def check(self, seconds: float) -> None:
        """Breaks the link where the server is gone. One that is busy with a call may be slow to answer."""
        try:
            async with asyncio.timeout(seconds):
                await self._request(types.PingRequest())
        except (McpError, ValueError, Oversized):
            pass
        except (TimeoutError, LinkFailure) as error:
            if not self.open_calls:
                self.link.break_off(str(error) or "it has stopped answering")

    def answer(self, question: types.RequestId, result: types.ElicitResult) -> None:
        fields = result.model_dump(mode="json", exclude_none=True)
        self._in_background(self.link.tell(types.JSONRPCResponse(jsonrpc="2.0", id=question, result=fields)))

    async def send(self, item: SessionMessage) -> None:
        message, asker = item.message.root, _asker.get()
        if not isinstance(message, types.JSONRPCRequest):
            await self.link.tell(message)
            return
        try:
            reply = await self.link.exchange(message, lambda heard: self._hear(heard, asker))
        except asyncio.CancelledError:
            if message.method == "tools/call":
                params = {"requestId": message.id}
                notice = types.JSONRPCNotification(jsonrpc="2.0", method="notifications/cancelled", params=params)
                self._in_background(self.link.tell(notice))
                self.needs_attention.set()
            raise
        reply.id = message.id
        if not await self._pass_on(reply):
            raise Lost(self.link.reason)

    async def aclose(self) -> None:
        pass

    async def _request(self, request: Any) -> dict[str, Any]:
        return (await self._session.send_request(types.ClientRequest(request), types.Result)).model_extra or {}

    async def _hear(
        self, message: types.JSONRPCRequest | types.JSONRPCNotification, asker: Asker | None = None
    ) -> None:
        if isinstance(message, types.JSONRPCNotification):
            if message.method == "notifications/tools/list_changed":
                self.tools_changed = True
                self.needs_attention.set()
            return
        try:
            request = types.ServerRequest.model_validate(message.model_dump(exclude_none=True)).root
        except ValueError:
            # The session would answer the same, and write the request to the process's log.
            error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="unknown method, or invalid parameters")
            await self.link.tell(types.JSONRPCError(jsonrpc="2.0", id=message.id, error=error))
            return
        if not (asker and isinstance(request, types.ElicitRequest) and asker(message.id, request.params)):
            await self._pass_on(message)

    async def _pass_on(self, message: Reply | types.JSONRPCRequest) -> bool:
        try:
            await self._to_session.send(SessionMessage(types.JSONRPCMessage(message)))
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            return False
        return True

    def _in_background(self, work: Coroutine[None, None, None]) -> None:
        self._chores.add(task := asyncio.create_task(work))
        task.add_done_callback(self._chores.discard)


@contextlib.contextmanager
def _as_down(method: str) -> Iterator[None]:
    try:
        yield
    except LinkFailure as error:
        raise Down(str(error)) from None
    except McpError as error:
        raise Down(f"it refused {method}: {error}") from None
    except Oversized:
        raise Down(f"its reply to {method} is too large") from None
    except (ValueError, TypeError, RuntimeError):
        raise Down(f"its reply to {method} is not in a version of MCP that the sidecar speaks") from None

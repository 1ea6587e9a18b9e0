"""ToolService: tools that run inside the host."""

import asyncio

from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.errors import Code, Refusal, invalid, quoted
from toolnexus_sidecar.core.rules.invocations import Complete, Receipt
from toolnexus_sidecar.core.validation import check_name
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.engine.refusals import shutting_down
from toolnexus_sidecar.server import inbound, outbound, paging
from toolnexus_sidecar.server.rpc import Rpc, Streams
from toolnexus_sidecar.tools.host import HostStream
from toolnexus_sidecar.v1 import tool_pb2 as pb

_MOST_CLAIMS = 100_000
_MOST_RESULTS = 1000
# A message of this size takes no more invocations, and larger arguments start a message of their own.
_BATCH_BYTES = 64 << 10


class ToolService:
    def __init__(self, engine: Engine, streams: Streams) -> None:
        self._engine = engine
        self._streams = streams

    async def _tools(self, request: pb.ServeToolsRequest) -> list[ToolSpec]:
        tools: dict[str, ToolSpec] = {}
        for index, given in enumerate(request.tools):
            if given.name in tools:
                raise invalid(f"tools[{index}].name", f"is {quoted(given.name)}, like that of an earlier tool")
            tools[given.name] = await inbound.tool(f"tools[{index}]", given, self._engine.checker)
            if given.input_schema_json:
                # Compiling many schemas must not hold up the event loop.
                await asyncio.sleep(0)
        return list(tools.values())

    async def ServeTools(self, request: pb.ServeToolsRequest, rpc: Rpc) -> None:
        capacity = inbound.count("max_concurrent", request.max_concurrent)
        tools = await self._tools(request)
        if len(request.running_invocation_ids) > _MOST_CLAIMS:
            raise invalid("running_invocation_ids", f"may have at most {_MOST_CLAIMS} entries")
        invocations_read = inbound.count("broken_stream.invocations_read", request.broken_stream.invocations_read)
        host = HostStream(tools, capacity)
        try:
            await self._engine.hosts.attach(host, request.running_invocation_ids)
            self._engine.hosts.resend_unread(request.broken_stream.stream_id, invocations_read)
            await rpc.send(pb.ServeToolsResponse(ready=pb.ToolsReady(stream_id=host.id)))
            with self._streams.waking(host.ready.set):
                await self._relay(host, rpc, batched=request.batched)
        finally:
            self._engine.hosts.detach(host)

    async def _relay(self, host: HostStream, rpc: Rpc, *, batched: bool) -> None:
        while not self._engine.stopped:
            await host.ready.wait()
            if host.detached:
                raise Refusal(Code.UNAVAILABLE, "another stream has named this one as its broken_stream")
            while not self._engine.stopped and (entry := host.take()):
                invocation_id, job_or_reason = entry
                if job_or_reason is None:
                    await rpc.send(pb.ServeToolsResponse(drained=pb.ToolsDrained()))
                elif isinstance(job_or_reason, Code):
                    cancel = pb.Cancellation(invocation_id=invocation_id, reason=outbound.CODES[job_or_reason])
                    await rpc.send(pb.ServeToolsResponse(cancel=cancel))
                else:
                    message = pb.ServeToolsResponse(invoke=outbound.invocation(job_or_reason))
                    if batched:
                        _add_invocations(message, host)
                    await rpc.send(message)
            await rpc.keep_alive()
        raise shutting_down()

    async def DrainTools(self, request: pb.DrainToolsRequest, rpc: Rpc) -> pb.DrainToolsResponse:
        if not request.stream_id:
            raise invalid("stream_id", "is required")
        self._engine.hosts.drain(request.stream_id)
        return pb.DrainToolsResponse()

    async def DeleteTool(self, request: pb.DeleteToolRequest, rpc: Rpc) -> pb.DeleteToolResponse:
        check_name("name", request.name)
        await rpc.audited(self._engine.delete_tool(request.name), "delete tool", tool=request.name)
        return pb.DeleteToolResponse()

    async def CompleteToolCall(self, request: pb.CompleteToolCallRequest, rpc: Rpc) -> pb.CompleteToolCallResponse:
        return _receipt(await self._submit(*_completion(request, rpc)))

    async def CompleteToolCalls(self, request: pb.CompleteToolCallsRequest, rpc: Rpc) -> pb.CompleteToolCallsResponse:
        if len(request.results) > _MOST_RESULTS:
            raise invalid("results", f"may have at most {_MOST_RESULTS} entries")
        completions = []
        for index, result in enumerate(request.results):
            try:
                completions.append(_completion(result, rpc))
            except Refusal as refusal:
                entry = f"results[{index}]"
                field = f"{entry}.{refusal.metadata['field']}"
                raise Refusal(refusal.code, f"{entry}: {refusal.message}", field=field) from None
        receipts = [self._submit(*completion) for completion in completions]
        return pb.CompleteToolCallsResponse(receipts=[_receipt(await receipt) for receipt in receipts])

    def _submit(self, session_id: str, completion: Complete) -> asyncio.Future[Receipt]:
        with self._engine.visit(session_id) as visit:
            return visit.submit_result(completion)

    async def ListTools(self, request: pb.ListToolsRequest, rpc: Rpc) -> pb.ListToolsResponse:
        most = paging.page_size(request.page_size)
        first = paging.place("tools", request.page_token, str, "")
        tools, worker_count, statuses = await self._engine.list_tools()
        listed = ((name, outbound.tool(tools[name], worker_count(name))) for name in sorted(tools) if name >= first)
        page, rest = paging.fill(listed, most)
        sources = [] if first else [pb.ToolSource(**status._asdict()) for status in statuses]
        return pb.ListToolsResponse(tools=page, next_page_token=paging.token("tools", rest), sources=sources)


def _add_invocations(message: pb.ServeToolsResponse, host: HostStream) -> None:
    size = message.ByteSize()
    while size < _BATCH_BYTES and (job := host.take_job(_BATCH_BYTES)):
        invocation = outbound.invocation(job)
        message.more_invocations.append(invocation)
        size += invocation.ByteSize()


def _completion(request: pb.CompleteToolCallRequest, rpc: Rpc) -> tuple[str, Complete]:
    invocation_id = request.invocation_id
    result = inbound.tool_result(request.result)
    if not invocation_id:
        raise invalid("invocation_id", "is required")
    return inbound.session_id(request.session_id), Complete(invocation_id, result, token_name=rpc.token_name)


def _receipt(receipt: Receipt) -> pb.CompleteToolCallResponse:
    return pb.CompleteToolCallResponse(accepted=receipt.accepted, pending=outbound.request(receipt.pending))

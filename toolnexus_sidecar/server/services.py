"""The gRPC server, with every service of the contract, health and reflection."""

from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from toolnexus_sidecar.config.settings import Settings
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.server.access import Access
from toolnexus_sidecar.server.account_service import AccountService
from toolnexus_sidecar.server.caps import RpcCaps
from toolnexus_sidecar.server.carrier import CarrierService
from toolnexus_sidecar.server.pipeline import Route, RpcPipeline
from toolnexus_sidecar.server.registry_services import AgentService, VocabularyService
from toolnexus_sidecar.server.rpc import GrpcContext, Streams
from toolnexus_sidecar.server.run_service import RunService
from toolnexus_sidecar.server.runtime_service import RuntimeService
from toolnexus_sidecar.server.tool_service import ToolService
from toolnexus_sidecar.server.watch_service import WatchService
from toolnexus_sidecar.v1 import (
    account_pb2,
    agent_pb2,
    carrier_pb2,
    run_pb2,
    runtime_pb2,
    tool_pb2,
    vocabulary_pb2,
    watch_pb2,
)

_CARRIED_SERVICES: list[ServiceDescriptor] = [
    service
    for module in (account_pb2, agent_pb2, run_pb2, runtime_pb2, tool_pb2, vocabulary_pb2, watch_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
_CARRIER: ServiceDescriptor = carrier_pb2.DESCRIPTOR.services_by_name["CarrierService"]
SERVICES = [*_CARRIED_SERVICES, _CARRIER]
_HEALTH = "grpc.health.v1.Health"
# The two versions have the same messages.
_REFLECTIONS = ("grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME)
_OPTIONS = {
    # So that an oversized tool result gets an error of its own.
    "grpc.max_receive_message_length": 64 << 20,
    # Otherwise a burst loses calls as CANCELLED, before `limits.calls` can refuse them.
    "grpc.server.max_pending_requests": 1 << 20,
    "grpc.server.max_pending_requests_hard_limit": 1 << 20,
    "grpc.server_max_unrequested_time_in_server": 3600,
    # Otherwise a second daemon shares the port.
    "grpc.so_reuseport": 0,
    # Otherwise the keep-alives of clients end their quiet streams.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 100,
    "grpc.http2.max_ping_strikes": 0,
    # Within 17 s, these find a host that has frozen, or has vanished without closing its connection.
    "grpc.keepalive_time_ms": 5_000,
    "grpc.keepalive_timeout_ms": 12_000,
    "grpc.http2.ping_timeout_ms": 12_000,
    "grpc.enable_channelz": 0,
    # A peer is next door, so a fixed window does as well as probing for one, without a ping for every message.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 1 << 20,
}


def new_server() -> grpc.aio.Server:
    return grpc.aio.server(options=list(_OPTIONS.items()))


class Health:
    def __init__(self, server: grpc.aio.Server) -> None:
        self._servicer = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)

    async def set(self, serving: bool) -> None:
        status = health_pb2.HealthCheckResponse.SERVING if serving else health_pb2.HealthCheckResponse.NOT_SERVING
        for name in ("", *(service.full_name for service in SERVICES)):
            await self._servicer.set(name, status)


def add_services(server: grpc.aio.Server, engine: Engine, settings: Settings, streams: Streams) -> RpcPipeline:
    pipeline = RpcPipeline(Access(settings.auth.tokens), RpcCaps(settings.limits, engine.load), engine.store_failed)
    servicers = [AccountService(engine), AgentService(engine), RuntimeService(engine), VocabularyService()]
    servicers += [RunService(engine, streams), ToolService(engine, streams), WatchService(engine, streams)]
    by_name = {type(servicer).__name__: servicer for servicer in servicers}
    routes: dict[str, Route] = {}
    for service in _CARRIED_SERVICES:
        handlers = {}
        for method in service.methods:
            route = routes[f"/{service.full_name}/{method.name}"] = Route.of(method, by_name[service.name])
            handlers[method.name] = pipeline.handler(route)
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
    carry = Route.of(_CARRIER.methods_by_name["Carry"], CarrierService(engine, streams, pipeline, routes))
    handlers = {carry.name: pipeline.two_way_handler(carry)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_CARRIER.full_name, handlers)])
    _add_reflection(server, pipeline)
    return pipeline


def _add_reflection(server: grpc.aio.Server, pipeline: RpcPipeline) -> None:
    names = [*(service.full_name for service in SERVICES), _HEALTH, reflection.SERVICE_NAME]
    servicer: Any = reflection.aio.ReflectionServicer(names)

    async def reflect(requests: AsyncIterator[Any], context: GrpcContext) -> AsyncIterator[Any]:
        await pipeline.check("ServerReflectionInfo", context)
        async for response in servicer.ServerReflectionInfo(requests, context):
            # Its token may have been revoked since.
            await pipeline.check("ServerReflectionInfo", context)
            yield response

    decode, encode = (
        reflection_pb2.ServerReflectionRequest.FromString,
        reflection_pb2.ServerReflectionResponse.SerializeToString,
    )
    handlers = {"ServerReflectionInfo": grpc.stream_stream_rpc_method_handler(reflect, decode, encode)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers) for name in _REFLECTIONS])

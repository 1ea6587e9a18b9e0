"""A channel that sends the contract's RPCs over CarrierService.Carry, and never as RPCs of their own."""

import threading

from tests.support.carried_call import ResponseFuture, ResponseStream
from tests.support.carry_stream import CarryStream

_PACKAGE = "/toolnexus_sidecar.v1."
# The channel underneath needs these, to leave room for a frame around a response of gRPC's default limit.
CARRIER_OPTIONS = [("grpc.max_receive_message_length", (4 << 20) + 64)]


class CarrierChannel:
    """It stands in for the `grpc.Channel` that it wraps. Other packages, such as health, are left to that channel.

    There is one stream for each token, which is opened by the first call, and again by the first after a break.
    """

    def __init__(self, channel):
        self._channel = channel
        self._lock = threading.Lock()
        self._streams = {}

    def unary_unary(self, method, request_serializer=None, response_deserializer=None, **options):
        if not method.startswith(_PACKAGE):
            return self._channel.unary_unary(method, request_serializer, response_deserializer, **options)
        future = self._caller(method, request_serializer, response_deserializer, ResponseFuture)

        def call(request, timeout=None, metadata=None):
            return future(request, timeout, metadata).result()

        call.future = future
        return call

    def unary_stream(self, method, request_serializer=None, response_deserializer=None, **options):
        if not method.startswith(_PACKAGE):
            return self._channel.unary_stream(method, request_serializer, response_deserializer, **options)
        return self._caller(method, request_serializer, response_deserializer, ResponseStream)

    def stream_stream(self, *arguments, **options):
        """Only reflection and Carry itself are of this kind."""
        return self._channel.stream_stream(*arguments, **options)

    def start(self, method, request, timeout=None, metadata=None):
        """Starts a call with an encoded request, and gives its `CarriedCall`."""
        traceparent = dict(metadata or ()).get("traceparent", "")
        stream_metadata = tuple(pair for pair in metadata or () if pair[0] != "traceparent")
        start = {"method": method, "request": request, "traceparent": traceparent}
        with self._lock:
            stream = self._streams.get(stream_metadata)
            if stream is None or stream.is_broken:
                stream = self._streams[stream_metadata] = CarryStream(self._channel, stream_metadata)
        return stream.start(start, timeout)

    def cut(self):
        """Breaks every stream, and leaves the connection open. Gives how many calls were open."""
        with self._lock:
            return sum(stream.cut() for stream in self._streams.values())

    def close(self):
        self._channel.close()

    def _caller(self, method, encode, decode, handle_type):
        def call(request, timeout=None, metadata=None):
            started = self.start(method, (encode or bytes)(request), timeout, metadata)
            return handle_type(started, decode or bytes)

        return call

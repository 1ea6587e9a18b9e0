"""The host's side of one Carry stream. Where the sidecar breaks a rule of the stream, its calls fail as INTERNAL."""

import heapq
import queue
import threading
import time
from functools import partial

import grpc

from tests.support.carried_call import CallStatus, CarriedCall
from toolnexus_sidecar.v1.carrier_pb2 import CarryRequest, CarryResponse, HostFrame

CARRY = "/toolnexus_sidecar.v1.CarrierService/Carry"
BATCH_BYTES = 1 << 20
_CODES = {code.value[0]: code for code in grpc.StatusCode}


def open_carry(channel, requests, metadata=(), timeout=None):
    rpc = channel.stream_stream(CARRY, CarryRequest.SerializeToString, CarryResponse.FromString)
    return rpc(requests, metadata=metadata, timeout=timeout)


def status_of(end):
    trailers = [("grpc-status-details-bin", end.details)] if end.details else []
    return CallStatus(_CODES[end.code], end.message, trailers)


class CarryStream:
    def __init__(self, channel, metadata):
        # This guards the calls, their numbers and their deadlines.
        self._changed = threading.Condition()
        self._calls = {}
        self._last_number = 0
        self._deadlines = []
        # Once the stream has ended, this is the status of every call that was open or is started.
        self._status = None
        # It holds HostFrames, and None once the stream has ended.
        self._outbox = queue.SimpleQueue()
        self._responses = open_carry(channel, self._requests(), metadata)
        for job in (self._read, self._expire):
            threading.Thread(target=job, daemon=True).start()

    @property
    def is_broken(self):
        return self._responses.done()

    def start(self, start, timeout):
        """`start` has the fields of a CallStart."""
        with self._changed:
            self._last_number = number = self._last_number + 1
            self._calls[number] = call = CarriedCall(partial(self._send, number))
            self._send(number, start=start)
            if timeout is not None:
                heapq.heappush(self._deadlines, (time.monotonic() + timeout, number))
                if self._deadlines[0][1] == number:
                    self._changed.notify()
        if self._status:
            call.receive(None, self._status, 0)
        return call

    def cut(self):
        """Breaks the stream, without a word about its calls. Gives how many were open."""
        open_calls = len(self._calls)
        return open_calls if self._responses.cancel() else 0

    def _send(self, number, **kind):
        if "cancel" in kind:
            self._calls.pop(number, None)
        self._outbox.put(HostFrame(call=number, **kind))

    def _requests(self):
        while (frame := self._outbox.get()) is not None:
            frames, size = [frame], frame.ByteSize()
            while size < BATCH_BYTES and not self._outbox.empty():
                if (frame := self._outbox.get()) is None:
                    return
                frames.append(frame)
                size += frame.ByteSize()
            yield CarryRequest(frames=frames)

    def _read(self):
        try:
            self._deliver_all()
        except grpc.RpcError as error:
            status = CallStatus(error.code(), error.details(), error.trailing_metadata() or ())
        except AssertionError as error:
            status = CallStatus(grpc.StatusCode.INTERNAL, f"the sidecar broke a rule of Carry: {error}")
            self.cut()
        with self._changed:
            self._status = status
            self._changed.notify()
        self._outbox.put(None)
        for call in self._calls.copy().values():
            call.receive(None, status, 0)

    def _deliver_all(self):
        window_bytes = 0
        for response in self._responses:
            assert response.HasField("ready") == (not window_bytes), "ready is not on the first message alone"
            window_bytes = window_bytes or response.ready.window_bytes
            assert len(response.frames) < 2 or response.ByteSize() <= BATCH_BYTES, "a batch is too large"
            for frame in response.frames:
                self._deliver(frame, window_bytes)
        raise AssertionError("the stream ended as OK, although the host had not closed its side")

    def _deliver(self, frame, window_bytes):
        message = frame.message if frame.HasField("message") else None
        status = status_of(frame.end) if frame.HasField("end") else None
        assert message is not None or status, "a frame has neither a message nor an end"
        assert 0 < frame.call <= self._last_number, "a frame is of a call that was never started"
        if call := self._calls.get(frame.call):
            call.receive(message, status, window_bytes)
        if status:
            self._calls.pop(frame.call, None)

    def _expire(self):
        while (number := self._next_expired()) is not None:
            if call := self._calls.get(number):
                call.abandon(grpc.StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded")

    def _next_expired(self):
        """Waits for a deadline to pass, and gives its call's number. None once the stream has ended."""
        with self._changed:
            while not self._status:
                seconds = self._deadlines[0][0] - time.monotonic() if self._deadlines else None
                if seconds is not None and seconds <= 0:
                    return heapq.heappop(self._deadlines)[1]
                self._changed.wait(seconds)
        return None

"""A Carry stream that sends only the frames that a test gives it, and is read only when the test says so."""

import itertools
import queue
from collections import defaultdict

from tests.support.carry_stream import CARRY, status_of
from tests.support.contract import METHODS, path_of, pb


class ManualCarrier:
    """It opens on the client's channel with the client's token, and reads the first message."""

    def __init__(self, client, metadata=()):
        self._numbers = itertools.count(1)
        self._requests = queue.SimpleQueue()
        self._response_types = {}
        rpc = client.channel.stream_stream(CARRY, None, pb.CarryResponse.FromString)
        self._stream = rpc(iter(self._requests.get, None), metadata=[*client.metadata, *metadata], timeout=60)
        # These are the messages that have been read, and their frames by call.
        self.responses = []
        self.frames = defaultdict(list)
        self.ready = self.read().ready

    def start_frame(self, name, traceparent="", **fields):
        """The frame that would start this RPC under the next number."""
        method, number = METHODS[name], next(self._numbers)
        self._response_types[number] = getattr(pb, method.output_type.name)
        request = getattr(pb, method.input_type.name)(**fields).SerializeToString()
        start = pb.CallStart(method=path_of(name), request=request, traceparent=traceparent)
        return pb.HostFrame(call=number, start=start)

    def send(self, *frames):
        """They go in one message."""
        self.send_bytes(pb.CarryRequest(frames=frames).SerializeToString())

    def send_bytes(self, message):
        self._requests.put(message)

    def start(self, name, **fields):
        """Gives the call's number."""
        self.send(frame := self.start_frame(name, **fields))
        return frame.call

    def call(self, name, **fields):
        return self.result(self.start(name, **fields))

    def close_side(self):
        self._requests.put(None)

    def read(self):
        """The next message, or None where the stream has ended well."""
        if (response := next(self._stream, None)) is not None:
            self.responses.append(response)
            for frame in response.frames:
                self.frames[frame.call].append(frame)
        return response

    def read_until(self, look):
        while not (found := look()):
            assert self.read() is not None, "the stream ended first"
        return found

    def read_to_end(self):
        while self.read() is not None:
            pass

    def has_ended(self, number):
        return any(frame.HasField("end") for frame in self.frames[number])

    def sizes(self, number):
        """Those of the call's messages so far."""
        return [len(frame.message) for frame in self.frames[number] if frame.HasField("message")]

    def messages(self, number):
        """Those that have been read so far."""
        decode = self._response_types[number].FromString
        return [decode(frame.message) for frame in self.frames[number] if frame.HasField("message")]

    def status(self, number):
        """Waits for the call's end."""
        self.read_until(lambda: self.has_ended(number))
        return status_of(self.frames[number][-1].end)

    def result(self, number):
        """Waits for the call's end, and gives its last message or raises its error."""
        if (status := self.status(number)).code().name != "OK":
            raise status
        return self.messages(number)[-1]

"""One carried call, and what its caller holds of it. They behave as the calls of a `grpc.Channel` do."""

import threading
from collections import deque

import grpc


class CallStatus(grpc.RpcError):
    """How a call ended. It is raised where that is not OK."""

    def __init__(self, code, details="", trailers=()):
        super().__init__(code, details, tuple(trailers))

    def code(self):
        return self.args[0]

    def details(self):
        return self.args[1]

    def trailing_metadata(self):
        return self.args[2]


class CarriedCall:
    """What has arrived for a call. `send` queues a frame of it, from the fields of a HostFrame."""

    def __init__(self, send):
        self._send = send
        self._listeners = []
        self._changed = threading.Condition()
        self._messages = deque()
        self._window_bytes = 0
        # These are the bytes that have had no credit, and the part of them that the caller has taken.
        self._uncredited_bytes = 0
        self._taken_bytes = 0
        self.status = None

    @property
    def is_ready(self):
        """Whether `take` would return at once."""
        return bool(self._messages) or self.status is not None

    def listen(self, listener):
        """It is called now, and after each change until the call has ended, on any thread."""
        self._listeners.append(listener)
        listener()

    def _tell_listeners(self):
        has_ended = self.status is not None
        for listener in self._listeners.copy():
            listener()
        if has_ended:
            self._listeners.clear()

    def receive(self, message, status, window_bytes):
        """Either of the message and the status may be None."""
        with self._changed:
            if self.status:
                return
            if message is not None:
                assert self._uncredited_bytes < window_bytes, "a message came although the call's window was full"
                self._window_bytes = window_bytes
                self._uncredited_bytes += len(message)
                self._messages.append(message)
            self.status = status
            self._changed.notify_all()
        self._tell_listeners()

    def abandon(self, code, details):
        """Ends the call from the host's side, and drops what is unread. False where it had ended already."""
        with self._changed:
            if self.status:
                return False
            self.status = CallStatus(code, details)
            self._messages.clear()
            self._send(cancel={})
            self._changed.notify_all()
        self._tell_listeners()
        return True

    def cancel(self):
        return self.abandon(grpc.StatusCode.CANCELLED, "the caller cancelled the call")

    def wait(self, timeout=None):
        """Gives the status."""
        with self._changed:
            if not self._changed.wait_for(lambda: self.status, timeout):
                raise grpc.FutureTimeoutError
            return self.status

    def take(self):
        """Waits for the next message. After the last one it gives None, or raises the status."""
        with self._changed:
            self._changed.wait_for(lambda: self.is_ready)
            if self._messages:
                message = self._messages.popleft()
                self._give_credit(len(message))
                return message
        if self.status.code() is not grpc.StatusCode.OK:
            # A copy is raised, so that the call does not keep its caller's frames alive through a traceback.
            raise CallStatus(*self.status.args)
        return None

    def _give_credit(self, size):
        self._taken_bytes += size
        if 2 * self._taken_bytes >= self._window_bytes and not self.status:
            self._send(credit=self._taken_bytes)
            self._uncredited_bytes -= self._taken_bytes
            self._taken_bytes = 0


class _Handle:
    """Dropping it cancels the call, as in gRPC."""

    def __init__(self, call, decode):
        self._call = call
        self._decode = decode
        self._was_cancelled = False

    def __del__(self):
        self._call.cancel()

    def cancel(self):
        self._was_cancelled |= self._call.cancel()
        return self._was_cancelled

    def done(self):
        return self._call.status is not None

    def code(self):
        return self._call.wait().code()

    def details(self):
        return self._call.wait().details()

    def trailing_metadata(self):
        return self._call.wait().trailing_metadata()


class ResponseStream(_Handle):
    def __iter__(self):
        return self

    def __next__(self):
        if (message := self._call.take()) is None:
            raise StopIteration
        return self._decode(message)


class ResponseFuture(_Handle):
    _response = None

    def add_done_callback(self, callback):
        once = threading.Lock()

        def call_if_done():
            if self.done() and once.acquire(blocking=False):
                callback(self)

        self._call.listen(call_if_done)

    def exception(self, timeout=None):
        status = self._call.wait(timeout)
        if self._was_cancelled:
            raise grpc.FutureCancelledError
        return None if status.code() is grpc.StatusCode.OK else CallStatus(*status.args)

    def result(self, timeout=None):
        if self.exception(timeout):
            raise self.exception()
        if self._response is None:
            self._response = self._decode(self._call.take())
        return self._response

"""Writes the log's lines without ever failing, or making the daemon wait for their reader.

The standard library's handlers cannot do both this and keep the last lines before a crash. StreamHandler blocks the
event loop while a pipe is full. QueueHandler passes every line to a thread, so a killed process loses what was queued.
Its queue is also bounded in records, not bytes, and neither handler counts the lines that it could not write.
"""

import os
import select
import threading
from collections import deque
from collections.abc import Callable

_BACKLOG_BYTES = 4 << 20


class Sink:
    """A line is written at once where that cannot block, so that a crash loses none. Otherwise a thread waits."""

    def __init__(self, descriptor: int, loss_notice: Callable[[int], str]) -> None:
        """`loss_notice` makes the line that tells the reader how many lines were dropped."""
        self._descriptor = descriptor
        self._loss_notice = loss_notice
        self._changed = threading.Condition()
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._lost_lines = 0
        # Whether the last write stopped in the middle of a line. The loss notice then needs a line break before it.
        self._mid_line = False

    def write(self, line: str) -> None:
        data = line.encode(errors="backslashreplace") + b"\n"
        with self._changed:
            if self._backlog_bytes > _BACKLOG_BYTES:
                self._lost_lines += 1
            elif self._backlog or not self._has_room(data):
                self._enqueue(data)
            else:
                self._write_now(data)

    def flush(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._backlog, seconds)

    def _has_room(self, data: bytes) -> bool:
        poll = select.poll()
        poll.register(self._descriptor, select.POLLOUT)
        # A pipe that is ready takes PIPE_BUF bytes without blocking. The margin is for a notice of lost lines.
        return len(data) <= select.PIPE_BUF - 256 and bool(poll.poll(0))

    def _enqueue(self, data: bytes) -> None:
        self._backlog.append(data)
        self._backlog_bytes += len(data)
        if len(self._backlog) == 1:
            try:
                threading.Thread(target=self._drain_backlog, name="log-writer", daemon=True).start()
            except RuntimeError:
                # The process can start no more threads, so the line is dropped.
                self._backlog.clear()
                self._backlog_bytes = 0
                self._lost_lines += 1

    def _drain_backlog(self) -> None:
        while True:
            data = self._backlog[0]
            self._write_now(data)
            with self._changed:
                self._backlog.popleft()
                self._backlog_bytes -= len(data)
                if not self._backlog:
                    self._changed.notify_all()
                    return

    def _write_now(self, data: bytes) -> None:
        if lost := self._lost_lines:
            data = b"\n" * self._mid_line + self._loss_notice(lost).encode() + b"\n" + data
        while data:
            try:
                written = os.write(self._descriptor, data)
            except BlockingIOError:
                # Another process has made the shared descriptor non-blocking.
                select.select([], [self._descriptor], [])
                continue
            except OSError:
                break
            self._mid_line = not data[:written].endswith(b"\n")
            data = data[written:]
        with self._changed:
            if data:
                self._lost_lines += 1
            else:
                # The notice of these lines went out with this one.
                self._lost_lines -= lost

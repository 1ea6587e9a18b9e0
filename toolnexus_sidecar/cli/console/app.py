"""Starts the console, feeds it, and ends it as the other commands end."""

import asyncio
import codecs
import contextlib
import functools
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.drivers import linux_driver

from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.console import feed
from toolnexus_sidecar.cli.console.overview import Overview
from toolnexus_sidecar.cli.following import Lost
from toolnexus_sidecar.v1 import watch_pb2


class _Console(App[BaseException]):
    """Its result is what ended it, unless the user did."""

    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]

    def __init__(self, connection: Connection, wanted: watch_pb2.HandleFilter) -> None:
        super().__init__()
        # The terminal's own colours, as in every other command.
        self.theme = "ansi-dark"
        self._boards = feed.boards(connection, wanted)
        # The first board comes before the screen is taken, so that an error stays one line.
        first = next(self._boards)
        assert not isinstance(first, Lost), "a daemon that never answered is an error"
        self._overview = Overview(connection, wanted, first)

    def get_default_screen(self) -> Overview:
        return self._overview

    def on_mount(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self.exit)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            loop.add_signal_handler(number, self.exit, SystemExit(128 + number))
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        try:
            for item in self._boards:
                # This waits for the screen, so that boards do not pile up behind a terminal that is not read.
                self.call_from_thread(self._overview.show, item)
        except Exception as error:
            self.call_later(self.exit, error)


@contextlib.contextmanager
def _streams_for_textual() -> Iterator[None]:
    """Textual draws on the standard error, and reads keys even from a file. `watch` needs only its standard output."""
    before = sys.__stdin__, sys.__stderr__
    silent, never_written = os.pipe()
    with open(silent) as no_keys, open(never_written, "w"):
        sys.__stdin__ = sys.stdin if sys.stdin.isatty() else no_keys  # type: ignore[misc, assignment]
        sys.__stderr__ = sys.stdout  # type: ignore[misc, assignment]
        try:
            yield
        finally:
            sys.__stdin__, sys.__stderr__ = before  # type: ignore[misc]


def _lenient_decoder(encoding: str) -> Callable[[], codecs.IncrementalDecoder]:
    return functools.partial(codecs.getincrementaldecoder(encoding), "replace")


def run_console(connection: Connection, wanted: watch_pb2.HandleFilter) -> None:
    """Until the user quits. The mouse is left to the terminal, so that an id can be selected and copied."""
    console = _Console(connection, wanted)
    # With Textual's own decoder, one typed byte that is not UTF-8 ends the console.
    linux_driver.getincrementaldecoder = _lenient_decoder  # type: ignore[attr-defined, assignment]
    with _streams_for_textual():
        cause = console.run(mouse=False)
    if cause:
        raise cause
    if console.return_code:
        sys.exit(console.return_code)

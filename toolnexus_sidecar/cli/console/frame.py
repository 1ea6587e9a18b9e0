"""What the console's screens share: a window on some lines, the lines around it, and calls that do not block keys."""

import sys
import threading
from collections.abc import Callable
from typing import ClassVar, TypeVar

import click
import grpc
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.strip import Strip
from textual.widget import Widget

from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.terminal import fitted

_Result = TypeVar("_Result")

# Ages are in whole seconds.
_CLOCK_SECONDS = 1.0


def bound(names: str, action: str) -> Binding:
    """With priority, a key has acted before the next one is routed, so keys that arrive together keep their meaning."""
    return Binding(names, action, priority=True)


class _Canvas(Widget):
    """It is given styled text, so nothing is ever read as markup."""

    DEFAULT_CSS = "_Canvas { height: 1fr; }"

    def __init__(self, redraw: Callable[[], None]) -> None:
        super().__init__()
        self._redraw = redraw
        self.lines: list[Text] = []

    def on_resize(self) -> None:
        self._redraw()

    def render_line(self, y: int) -> Strip:
        line = fitted(self.lines[y] if y < len(self.lines) else Text(), self.size.width)
        return Strip(line.render(self.app.console)).apply_style(self.rich_style)


class Frame(Screen[None]):
    """A subclass gives the lines of the whole screen, and moves within them."""

    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        bound("down,j", "move(1)"),
        bound("up,k", "move(-1)"),
        bound("pagedown,space", "page(1)"),
        bound("pageup,b", "page(-1)"),
        bound("end,G", f"move({sys.maxsize})"),
        bound("home,g", f"move({-sys.maxsize})"),
        bound("q", "app.quit"),
    ]

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self.connection = connection
        self.canvas = _Canvas(self.draw)
        # The window: the index of its first line, and its height.
        self.first = 0
        self.room = 1

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_mount(self) -> None:
        self.set_interval(_CLOCK_SECONDS, self.draw)

    def on_screen_resume(self) -> None:
        self.draw()

    def lines(self, width: int, height: int) -> list[Text]:
        raise NotImplementedError

    def move(self, lines: int) -> None:
        raise NotImplementedError

    def draw(self) -> None:
        if self.is_active and self.canvas.size and (lines := self.lines(*self.canvas.size)) != self.canvas.lines:
            self.canvas.lines = lines
            self.canvas.refresh()

    def action_move(self, lines: int) -> None:
        self.move(lines)
        self.draw()

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self.room)

    def place_window(self, room: int, length: int) -> str:
        """Keeps the window within `length` lines. Says where it is, unless all of them fit."""
        self.room = max(room, 1)
        self.first = max(min(self.first, length - self.room), 0)
        return f"{self.first + 1}-{self.first + self.room} of {length}" if length > self.room else ""

    def padded(self, lines: list[Text]) -> list[Text]:
        return lines + [Text()] * (self.room - len(lines))

    def in_background(
        self, call: Callable[[], _Result], done: Callable[[_Result], None], failed: Callable[[str], None]
    ) -> None:
        """Textual's own workers would keep the console from quitting while the daemon does not answer."""
        app = self.app

        def run() -> None:
            try:
                app.call_later(done, call())
            except grpc.RpcError as error:
                app.call_later(failed, self.connection.explain(error))
            except click.ClickException as error:
                app.call_later(failed, error.message)
            except Exception as error:
                # A call also fails in this way when the console has quit and closed its channel.
                app.call_later(app.exit, error)

        threading.Thread(target=run, daemon=True).start()


def keys(*hints: str) -> Text:
    """A line of help. Each hint is a key and what it does."""
    parts = (hint.partition(" ") for hint in (*hints, "q quits") if hint)
    return Text(" · ", "dim").join(Text.assemble((key, "bold not dim"), f" {does}") for key, _, does in parts)

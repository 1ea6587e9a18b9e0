"""Screens that scroll through what a command would print."""

from typing import ClassVar

from rich.console import Console
from rich.text import Text
from textual.binding import BindingType

from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.console.frame import Frame, bound, keys
from toolnexus_sidecar.cli.lines import Lines
from toolnexus_sidecar.cli.terminal import captured, fitted, shown, spaced
from toolnexus_sidecar.cli.transcript import print_transcript
from toolnexus_sidecar.v1 import handle_pb2


def wrapped(width: int, text: Text) -> list[Text]:
    return list(map(Text.from_ansi, captured(width, lambda console: Lines(console).entry(Text(), text))))


class Pager(Frame):
    """A page about one handle."""

    BINDINGS: ClassVar[list[BindingType]] = [bound("escape", "back")]

    def __init__(self, connection: Connection, handle: handle_pb2.Handle) -> None:
        super().__init__(connection)
        self.handle = handle

    def action_back(self) -> None:
        if self.is_active:
            self.app.pop_screen()

    def move(self, lines: int) -> None:
        self.first += lines

    def framed(self, body: list[str], foot: list[Text], width: int, height: int) -> list[Text]:
        place = self.place_window(height - 1 - len(foot), len(body))
        where = Text(place and f"  lines {place}")
        name = spaced(self.handle.session_id, self.handle.id, gap="  ")
        title = Text.assemble(fitted(name, width - where.cell_len), where, style="bold reverse")
        window = [Text.from_ansi(line) for line in body[self.first : self.first + self.room]]
        return [title, *self.padded(window), *foot]


class Transcript(Pager):
    """It opens at its end, which is what an operator came for."""

    BINDINGS: ClassVar[list[BindingType]] = [bound("r", "reload")]

    def __init__(self, connection: Connection, handle: handle_pb2.Handle) -> None:
        super().__init__(connection, handle)
        self._body: list[str] = []
        self._width = 0
        self._notice = Text()

    def _print(self, console: Console) -> None:
        print_transcript(console, self.connection, self.handle.session_id, self.handle.id)

    def action_reload(self) -> None:
        width = self._width

        def show(body: list[str]) -> None:
            if width == self._width:
                self._body = body
                self.first = len(body)
                self._say(Text("" if body else "The transcript is empty.", "dim"))

        self._notice = Text("Reading…", "dim")
        self.in_background(lambda: captured(width, self._print), show, lambda problem: self._say(shown(problem, "red")))

    def _say(self, notice: Text) -> None:
        self._notice = notice
        self.draw()

    def lines(self, width: int, height: int) -> list[Text]:
        if width != self._width:
            self._width = width
            self.action_reload()
        foot = [*wrapped(width, self._notice), keys("↑↓ scroll", "r reload", "Esc back")]
        return self.framed(self._body, foot, width, height)

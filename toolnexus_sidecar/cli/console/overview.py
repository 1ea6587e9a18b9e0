"""The console's first screen: the tree of sessions and handles, with one row selected."""

import time
from typing import ClassVar

from rich.text import Text
from textual.binding import BindingType

from toolnexus_sidecar.cli import canonical, phrases
from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.console.board import Board
from toolnexus_sidecar.cli.console.details import Details
from toolnexus_sidecar.cli.console.frame import Frame, bound, keys
from toolnexus_sidecar.cli.console.pagers import Transcript
from toolnexus_sidecar.cli.following import Lost
from toolnexus_sidecar.cli.terminal import fitted, shown, spaced
from toolnexus_sidecar.cli.tree import HandleRow, HintRow, RequestRow
from toolnexus_sidecar.v1 import watch_pb2


def _identity(row: HandleRow | RequestRow) -> tuple[str, str, str]:
    return row.handle.session_uid, row.handle.id, row.request.id if isinstance(row, RequestRow) else ""


class Overview(Frame):
    BINDINGS: ClassVar[list[BindingType]] = [bound("enter", "open"), bound("t", "transcript")]

    def __init__(self, connection: Connection, wanted: watch_pb2.HandleFilter, board: Board) -> None:
        super().__init__(connection)
        agent = wanted.agent and f"agent {wanted.agent}"
        self._filters = spaced(phrases.labels(wanted.labels), agent, canonical.word(wanted, "states"), gap="  ").plain
        self._lost_at: float | None = None
        # The rows that can be selected, by their place on the board.
        self._choices: dict[int, HandleRow | RequestRow] = {}
        self._cursor = 0
        # Until a key is pressed the selection stays on top, where what needs a person appears.
        self._has_chosen = False
        self._take(board)

    def show(self, item: Board | Lost) -> None:
        if isinstance(item, Lost):
            self._lost_at = time.time()
        else:
            self._lost_at = None
            self._take(item)
        self.draw()

    def _take(self, board: Board) -> None:
        """The selection follows its row, and keeps its line on the screen."""
        selected = self._choices.get(self._cursor) if self._has_chosen else None
        self._board = board
        self._choices = {at: row for at, row in enumerate(board.rows) if isinstance(row, HandleRow | RequestRow)}
        places = {_identity(row): at for at, row in self._choices.items()}
        cursor = places.get(_identity(selected), self._cursor) if selected else 0
        self.first += cursor - self._cursor
        self._select(cursor, forward=True)

    def _select(self, wanted: int, *, forward: bool) -> None:
        """Selects the next row from `wanted` that can be selected, or else the last one in that direction."""
        if forward:
            self._cursor = min((at for at in self._choices if at >= wanted), default=max(self._choices, default=0))
        else:
            self._cursor = max((at for at in self._choices if at <= wanted), default=min(self._choices, default=0))

    def move(self, lines: int) -> None:
        self._has_chosen = True
        if abs(lines) > 1:
            self.first += lines
        self._select(self._cursor + lines, forward=lines > 0)

    def action_open(self) -> None:
        if row := self._choices.get(self._cursor):
            self._has_chosen = True
            request = row.request if isinstance(row, RequestRow) else next(iter(row.handle.open_requests), None)
            if request:
                # Once that row is answered the selection stays among the Requests, and does not follow the handle.
                self._cursor = self._place_of(request.id, row.handle.session_uid)
            self.app.push_screen(Details(self.connection, row.handle, request))

    def _place_of(self, request_id: str, session_uid: str) -> int:
        rows = ((at, row) for at, row in self._choices.items() if isinstance(row, RequestRow))
        return next(at for at, row in rows if (row.request.id, row.handle.session_uid) == (request_id, session_uid))

    def action_transcript(self) -> None:
        if row := self._choices.get(self._cursor):
            self._has_chosen = True
            self.app.push_screen(Transcript(self.connection, row.handle))

    def lines(self, width: int, height: int) -> list[Text]:
        board = self._board
        left_out = [Text(text, "yellow")] if (text := board.left_out()) else []
        # Three lines are above the rows, and two below them.
        room = max(height - 5 - len(left_out), 1)
        # The row above the selected one may name its session, and the hint below it belongs to it.
        has_hint = any(isinstance(row, HintRow) for row in board.rows[self._cursor + 1 : self._cursor + 2])
        self.first = max(min(self.first, self._cursor - 1), self._cursor + (has_hint and room > 1) + 1 - room)
        place = self.place_window(room, len(board.rows))
        # What is shown during an outage is as of its start, and its clocks stand still.
        titles, *rows = board.table(self.first, room, width, self._lost_at or time.time())
        if rows:
            selected = self._cursor - self.first
            rows[selected] = Text.assemble(fitted(rows[selected], width).plain, style="bold reverse")
        else:
            hint = "No handle matches." if self._filters else 'No open handles. Try: toolnexus-sidecar run "hello"'
            rows = [Text(hint, "dim")]
        link = Text("live", "green")
        if self._lost_at:
            link = Text(f"reconnecting for {phrases.duration(time.time() - self._lost_at)}", "bold red")
            for line in (titles, *rows):
                line.stylize("dim")
        name = Text("toolnexus-sidecar", "bold")
        return [
            spaced(name, link, self.connection.address, shown(self._filters, "cyan"), gap="  "),
            board.totals(),
            titles,
            *self.padded(rows),
            *left_out,
            Text(" · ".join(filter(None, (board.census(), place and f"rows {place}"))), "dim"),
            keys("↑↓ select", "Enter read, answer or interrupt", "t transcript"),
        ]

"""One Request in full, its handle, and what an operator can do about them.

The page keeps the Request that it was opened with for as long as it lasts. An Answer names that one, whatever has
become of the board or the handle meanwhile.
"""

import functools
from collections.abc import Callable
from typing import ClassVar

import click
from rich.console import Console
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType

from toolnexus_sidecar.cli import answering, listing, outcomes
from toolnexus_sidecar.cli.answers import RecentAnswers
from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.console.frame import bound, keys
from toolnexus_sidecar.cli.console.pagers import Pager, Transcript, wrapped
from toolnexus_sidecar.cli.console.questions import Questions
from toolnexus_sidecar.cli.facts import print_facts
from toolnexus_sidecar.cli.requests import print_request
from toolnexus_sidecar.cli.stopping import send_interrupt
from toolnexus_sidecar.cli.terminal import captured, shown
from toolnexus_sidecar.v1 import handle_pb2, runtime_pb2, suspension_pb2

_REFRESH_SECONDS = 1.0


class Details(Pager):
    BINDINGS: ClassVar[list[BindingType]] = [
        bound("a", "approve"),
        bound("d", "decline"),
        bound("i", "interrupt"),
        bound("t", "transcript"),
    ]

    def __init__(
        self, connection: Connection, handle: handle_pb2.Handle, request: suspension_pb2.Request | None
    ) -> None:
        super().__init__(connection, handle)
        self._request = request
        self._request_lines = functools.lru_cache(1)(lambda width: captured(width, self._print_request))
        self._has_seen_end = False
        self._answers = RecentAnswers()
        self._questions = Questions(self.draw)
        self._is_sending = False
        # What came of the last key, and why the handle cannot be read just now.
        self._notice = Text()
        self._problem = ""

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield self._questions

    def on_mount(self) -> None:
        self._read_again()

    def _present_view(self) -> handle_pb2.Handle:
        view = listing.one(self.connection, self.handle.session_id, self.handle.id)
        if view.session_uid != self.handle.session_uid:
            # The new session may have a Request with the same id, and other arguments.
            raise click.ClickException("this session was deleted, and another one has its id now")
        return view

    def _read_again(self) -> None:
        def read() -> handle_pb2.Handle:
            self._answers.catch_up(self.connection, view := self._present_view())
            return view

        def show(view: handle_pb2.Handle, problem: str = "") -> None:
            self.handle = view
            self._problem = problem
            self.draw()
            if self.is_attached:
                self.set_timer(_REFRESH_SECONDS, self._read_again)

        self.in_background(read, show, lambda problem: show(self.handle, problem))

    def _print_request(self, console: Console) -> None:
        if self._request:
            print_request(console, self._request)

    def _print_handle(self, console: Console) -> None:
        if self._request:
            console.print()
        print_facts(console, self.handle)
        self._answers.print(console)

    def lines(self, width: int, height: int) -> list[Text]:
        request_lines = self._request_lines(width)
        body = [*request_lines, *captured(width, self._print_handle)]
        foot = [line for text in self._remarks() if text for line in wrapped(width, text)]
        if self._questions.question:
            foot += wrapped(width, self._questions.question)
        else:
            answers = ("a approve", "d decline") if self._is_listed() else ()
            foot.append(keys(*answers, "i interrupt", "t transcript", "Esc back"))
        frame = self.framed(body, [Text("─" * width, "dim"), *foot], width, height)
        self._has_seen_end |= self.first + self.room >= len(request_lines)
        return frame

    def _is_listed(self) -> bool:
        return self._request in list(self.handle.open_requests)

    def _remarks(self) -> list[Text]:
        others = len(self.handle.open_requests) - self._is_listed()
        standing = "This Request is no longer open. " if self._request and not self._is_listed() else ""
        more = f"The handle has {others} more on the board." if self._request else "The board has its new Request."
        problem = "" if self._problem == self._notice.plain.removeprefix("Failed: ") else self._problem
        return [shown(problem, "red"), Text(standing + (more if others else ""), "yellow"), self._notice]

    def _say(self, text: str, style: str = "yellow") -> None:
        self._notice = shown(text, style)
        self.draw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """One thing is done at a time, and the page stays until it is known what came of it."""
        if action in ("approve", "decline", "interrupt", "transcript"):
            # A key that was typed ahead does not act on a page that is yet to be drawn.
            return bool(self.canvas.lines) and not (self._questions.question or self._is_sending)
        if action == "move" and self._questions.question:
            # Home and End are for the text that is being typed.
            return parameters in ((1,), (-1,))
        return not (action == "back" and self._is_sending)

    def action_back(self) -> None:
        if self._questions.question:
            self._questions.withdraw()
            self._say("Nothing was sent.")
        else:
            super().action_back()

    def action_transcript(self) -> None:
        self.app.push_screen(Transcript(self.connection, self.handle))

    def action_approve(self) -> None:
        if not (request := self._request):
            self._say("This page has no Request.")
        elif not self._has_seen_end:
            self._say("Read the Request to its end first: Space scrolls.")
        elif outcomes.is_asked_by(request):
            deed = f"Answer {request.id}: the call took effect?"
            self._ask(
                "The call's output, for the model:", lambda text: self._answer(request, deed, ok=True, message=text)
            )
        elif request.kind == "approval":
            self._answer(request, f"Approve {request.id}?", ok=True)
        else:
            deed = f"Approve {request.id}?"
            self._ask(
                "A JSON object for the tool, or nothing:", lambda text: self._answer(request, deed, ok=True, data=text)
            )

    def action_decline(self) -> None:
        if not (request := self._request):
            self._say("This page has no Request.")
            return
        is_outcome = outcomes.is_asked_by(request)
        deed = f"Answer {request.id}: the call did not take effect?" if is_outcome else f"Decline {request.id}?"
        self._ask(
            "A message for the model, or nothing:", lambda text: self._answer(request, deed, ok=False, message=text)
        )

    def action_interrupt(self) -> None:
        handle = self.handle
        if handle.state not in listing.LIVE_STATES:
            self._say("This handle has no task under way.")
            return
        # The number keeps a task that starts meanwhile from being interrupted by mistake.
        request = runtime_pb2.InterruptRequest(session_id=handle.session_id, handle_id=handle.id, task=handle.task)
        self._confirm(f"Interrupt task {handle.task} of {handle.id}?", lambda: send_interrupt(self.connection, request))

    def _ask(self, question: str, then: Callable[[str], None]) -> None:
        self._notice = Text()
        self._questions.ask(Text(question, "bold"), then)

    def _answer(
        self, request: suspension_pb2.Request, deed: str, *, ok: bool, message: str = "", data: str = ""
    ) -> None:
        answer = suspension_pb2.Answer(
            id=request.id,
            ok=ok,
            reason="" if ok else "declined",
            message=message,
            data_json=data,
            actor=answering.user_name(),
        )
        session_id = self.handle.session_id

        def send() -> str:
            answering.resume(self.connection, runtime_pb2.ResumeRequest(session_id=session_id, answer=answer))
            return answering.confirmation(session_id, answer, request)

        self._confirm(deed, send)

    def _confirm(self, deed: str, send: Callable[[], str]) -> None:
        def checked_send() -> str:
            self._present_view()
            return send()

        def finish(text: str, style: str = "green") -> None:
            self._is_sending = False
            self._say(text, style)

        def begin() -> None:
            self._is_sending = True
            self._say("Sending…", "dim")
            self.in_background(checked_send, finish, lambda problem: finish(f"Failed: {problem}", "bold red"))

        self._notice = Text()
        self._questions.confirm(
            shown(deed, "bold"), begin, lambda: self._say("That was not the number. Nothing was sent.")
        )

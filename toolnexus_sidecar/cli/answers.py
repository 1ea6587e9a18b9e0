"""Who answered a session's latest Requests. A handle's view does not say, so this reads the stored events."""

import grpc
from rich.console import Console
from rich.text import Text

from toolnexus_sidecar.cli import outcomes, phrases
from toolnexus_sidecar.cli.connection import Connection, error_info
from toolnexus_sidecar.cli.following import stored_events
from toolnexus_sidecar.cli.lines import Lines
from toolnexus_sidecar.v1 import handle_pb2, watch_pb2

_MOST_EVENTS = 1000
_MOST_ANSWERS = 10


class RecentAnswers:
    """The latest Answers to a handle and its descendants."""

    def __init__(self) -> None:
        self._events: list[watch_pb2.Event] = []
        self._outcome_ids: set[str] = set()
        self._sequence = 0

    def catch_up(self, connection: Connection, view: handle_pb2.Handle) -> None:
        """Reads as far as `view`. A token that may not read events gets no Answers."""
        after = max(self._sequence, view.sequence - _MOST_EVENTS)
        answered = []
        try:
            for event in stored_events(connection, view, after):
                if event.HasField("request_answered"):
                    answered.append(event)
                elif event.HasField("request_opened") and outcomes.is_asked_by(event.request_opened):
                    self._outcome_ids.add(event.request_opened.id)
        except grpc.RpcError as error:
            if error_info(error)[0] != "FORBIDDEN":
                raise
        self._events = [*self._events, *answered][-_MOST_ANSWERS:]
        self._sequence = view.sequence

    def print(self, console: Console) -> None:
        if not self._events:
            return
        console.print()
        console.print(Text("Latest Answers", "bold"))
        for event in self._events:
            answer = event.request_answered
            when = Text(f"  {phrases.day(event.time)} {phrases.clock(event.time)}  ", "dim")
            Lines(console).entry(when, phrases.answer(answer, of_outcome=answer.id in self._outcome_ids))

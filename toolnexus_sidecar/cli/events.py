"""A session's events as a log that people read."""

from collections import defaultdict
from collections.abc import Container, Sequence

from rich.console import Console
from rich.text import Text

from toolnexus_sidecar.cli import advice, outcomes, phrases
from toolnexus_sidecar.cli.canonical import word
from toolnexus_sidecar.cli.lines import Lines, prose
from toolnexus_sidecar.cli.replies import LiveReply
from toolnexus_sidecar.cli.terminal import fitted, shown, spaced
from toolnexus_sidecar.v1 import attachment_pb2, handle_pb2, watch_pb2

# `transcript` has the whole of a longer prompt, call or result.
_MOST = 400
_VERB_WIDTH = 8
# The column of ids grows within these widths, as longer ids appear.
_ALIGNED_IDS = range(18, 36)


def describe(event: watch_pb2.Event, outcome_ids: Container[str] = ()) -> tuple[Text, Text] | None:
    """A verb and its object, for every kind but the model's text. `outcome_ids` are the Requests for an outcome."""
    match event.WhichOneof("kind"):
        case "spawned":
            return Text("spawned", "dim"), shown(f"agent {event.spawned.agent}", "dim")
        case "state_changed":
            return Text("state", "dim"), phrases.styled(word(event.state_changed, "current"))
        case "posted":
            return Text("posted"), spaced(shown(f"from {event.posted.sender}", "dim"), _brief(event.posted.text))
        case "task_queued":
            return Text("queued"), _brief(event.task_queued.prompt)
        case "task_started":
            # Only a retry starts with no input.
            return Text(f"task {event.task}"), _input(event.task_started.input) or Text("(retry)", "dim")
        case "steered":
            return Text("steered", "green"), _input(event.steered)
        case "compacted":
            spent = Text(f"({phrases.spending(event.compacted.usage)})", "dim")
            return Text("summary", "magenta"), spaced(_brief(event.compacted.text), spent)
        case "model_retried":
            retry = event.model_retried
            return Text("retry", "red"), shown(f"in {retry.delay_ms} ms, after {phrases.failure(retry.failure)}")
        case "tool_called":
            return Text("calls", "cyan"), phrases.tool_call(event.tool_called, _MOST)
        case "tool_finished":
            head, text = phrases.tool_result(event.tool_finished)
            files = _attached(event.tool_finished.result.attachments)
            hint = phrases.aside(advice.on_error(event.tool_finished.error_code))
            return Text("result", "cyan"), spaced(head, _brief(text), files, hint)
        case "request_opened":
            request = event.request_opened
            kind = shown(request.kind, "bold yellow")
            hint = phrases.aside(advice.on_request(request))
            return Text("asks", "bold yellow"), spaced(kind, request.id, _brief(request.prompt), request.url, hint)
        case "request_answered":
            answer = event.request_answered
            return Text("answer", "yellow"), phrases.answer(answer, of_outcome=answer.id in outcome_ids, most=_MOST)
        case "task_settled":
            return Text("settled", "bold"), phrases.ending(event.task_settled, _MOST)
    return None


def _brief(text: str) -> Text:
    return shown(text, "", _MOST)


def _input(given: handle_pb2.Input) -> Text:
    inbox = f"(with {phrases.count(len(given.inbox), 'inbox item')})" if given.inbox else ""
    return spaced(_brief(given.prompt), _attached(given.attachments), Text(inbox, "dim"))


def _attached(files: Sequence[attachment_pb2.Attachment]) -> Text:
    names = ", ".join(file.name or file.media_type for file in files)
    return shown(f"(attached: {names})" if files else "", "dim", _MOST)


class EventLog:
    """One reply at a time is written as it arrives. The others' words wait, rather than break into it."""

    def __init__(self, console: Console, *, with_clock: bool = True) -> None:
        self._lines, self._with_clock, self._id_width = Lines(console), with_clock, _ALIGNED_IDS.start
        self._replies: defaultdict[str, LiveReply] = defaultdict(LiveReply)
        self._speaker: str | None = None
        self._outcome_ids: set[str] = set()

    def show(self, event: watch_pb2.Event) -> None:
        kind = event.WhichOneof("kind")
        if kind == "request_opened" and outcomes.is_asked_by(event.request_opened):
            self._outcome_ids.add(event.request_opened.id)
        if kind == "text_delta":
            self._replies[event.handle_id].add(event.text_delta)
            if self._speaker in (None, event.handle_id):
                self._speak(event)
        elif kind == "model_replied":
            self._finish_reply(event)
        elif described := describe(event, self._outcome_ids):
            if kind in ("model_retried", "task_settled"):
                self._replies.pop(event.handle_id, None)
            self.pause()
            self._lines.entry(self._head(event, described[0]), described[1])

    def pause(self) -> None:
        """Ends the line, so that something else can be printed."""
        self._lines.end()
        self._speaker = None

    def _speak(self, event: watch_pb2.Event) -> None:
        reply = self._replies[event.handle_id]
        continues = reply.begun
        if text := reply.take():
            if self._speaker != event.handle_id or not continues:
                self._lines.begin(self._head(event, Text("says")))
                self._lines.write(Text("… " if continues else "", "dim"))
                self._speaker = event.handle_id
            self._lines.write(prose(text))

    def _finish_reply(self, event: watch_pb2.Event) -> None:
        reply = event.model_replied
        self._replies[event.handle_id].finish(reply.text)
        self._speak(event)
        del self._replies[event.handle_id]
        note = f"{phrases.model(reply.model)}, {phrases.spending(reply.usage)}"
        if self._speaker == event.handle_id:
            self._lines.write(shown(f" ({note})", "dim"))
        else:
            self._lines.entry(self._head(event, Text("replied", "dim")), shown(f"({note})", "dim"))
        self.pause()

    def _head(self, event: watch_pb2.Event, verb: Text) -> Text:
        name = shown(event.handle_id.removeprefix("root/"))
        self._id_width = max(self._id_width, min(name.cell_len, _ALIGNED_IDS.stop))
        clock = Text(phrases.clock(event.time) if self._with_clock else " ", "dim")
        cells = (fitted(name, max(self._id_width, name.cell_len)), fitted(verb, max(_VERB_WIDTH, verb.cell_len)))
        return Text.assemble(clock, " ", cells[0], "  ", cells[1], " ")

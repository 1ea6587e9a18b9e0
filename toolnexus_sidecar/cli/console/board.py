"""The console's table. Only the rows that fit are drawn, so its cost does not grow with the number of handles."""

import re
from collections import Counter
from collections.abc import Mapping

from rich.text import Text

from toolnexus_sidecar import vocabulary
from toolnexus_sidecar.cli import phrases
from toolnexus_sidecar.cli.canonical import word
from toolnexus_sidecar.cli.listing import State
from toolnexus_sidecar.cli.terminal import fitted, shown, spaced
from toolnexus_sidecar.cli.tree import HandleRow, HintRow, RequestRow, Row, SessionRow
from toolnexus_sidecar.v1 import handle_pb2

_GAP = "  "
_WIDTHS = {"STATE": 9, "FOR": 6, "WAITING ON": 16, "TOKENS": 11, "BUDGET": 10, "COST": 8, "LAST TASK": 20}
_RIGHT = ("FOR", "TOKENS", "COST")
# In a narrow terminal, in this order.
_DISPENSABLE = ("BUDGET", "LAST TASK", "COST", "TOKENS", "FOR")
_LEAST_NAME, _MOST_NAME = 16, 48
_CALL = re.compile(r'\{"name": "([\w-]+)", "args": (.*?)(?:, "invocationId": "\w+")?\}', re.DOTALL)


class Board:
    """The rows of one moment, and their totals. `hidden` counts the handles of each state that have no row."""

    def __init__(self, rows: list[Row], hidden: Mapping[State, int]) -> None:
        self.rows = rows
        self._hidden = +Counter(hidden)
        handles = [row for row in rows if isinstance(row, HandleRow)]
        self._states = Counter(row.handle.state for row in handles) + self._hidden
        self._kinds = Counter(map(type, rows))
        self._name_width = max((len(row.branches) + len(row.name) for row in handles), default=0)
        # A handle's usage has its descendants' in it.
        usages = [row.handle.usage for row in handles if row.is_top]
        costs = [usage.cost_micros for usage in usages if usage.HasField("cost_micros")]
        self._usage = handle_pb2.Usage(
            total_tokens=sum(usage.total_tokens for usage in usages), cost_micros=sum(costs) if costs else None
        )

    def totals(self) -> Text:
        states = (Text(f"{number:,} {state}", phrases.STYLES[state]) for state, number in _by_name(self._states))
        if self._hidden:
            # The Requests and the spend of the hidden handles are not known.
            return spaced(*states, gap=" · ")
        asked = self._kinds[RequestRow]
        requests = Text(phrases.count(asked, "Request") if asked else "", "bold yellow")
        spent = f"{phrases.short(self._usage.total_tokens)} tokens"
        cost = phrases.cost(self._usage)
        return spaced(*states, requests, spent, cost and f"cost {cost}", gap=" · ") if self.rows else Text()

    def left_out(self) -> str:
        counts = ", ".join(f"{number:,} {state}" for state, number in _by_name(self._hidden))
        return counts and f"Not shown: {counts}. Use a filter, or `ps | less`."

    def census(self) -> str:
        handles, sessions = self._kinds[HandleRow], self._kinds[SessionRow]
        return f"{phrases.count(handles, 'handle')} in {phrases.count(sessions, 'session')}"

    def table(self, first: int, height: int, width: int, now: float) -> list[Text]:
        """The titles, and `height` rows from the `first`."""
        columns = [name for name in _WIDTHS if name != "COST" or self._usage.HasField("cost_micros")]

        def room() -> int:
            return width - sum(_WIDTHS[name] + len(_GAP) for name in columns)

        for name in _DISPENSABLE:
            if room() < _LEAST_NAME and name in columns:
                columns.remove(name)
        name_width = max(min(room(), _MOST_NAME, max(self._name_width, _LEAST_NAME + 6)), 8)

        def laid_out(name: Text, cells: dict[str, Text]) -> Text:
            laid = (
                cells[each] if each == "LAST TASK" else fitted(cells[each], _WIDTHS[each], right=each in _RIGHT)
                for each in columns
            )
            return Text(_GAP).join([fitted(name, name_width), *laid])

        merged = {} if "LAST TASK" in columns else {"WAITING ON": "WAIT / LAST"}
        titles = laid_out(Text("SESSION / HANDLE"), {name: Text(merged.get(name, name)) for name in columns})
        lines = [Text.assemble(fitted(titles, width), style="bold underline")]
        for row in self.rows[first : first + height]:
            if isinstance(row, HandleRow):
                branch = Text.assemble((row.branches, "dim"), shown(row.name))
                lines.append(laid_out(branch, _cells(row.handle, now, with_last="LAST TASK" in columns)))
            else:
                lines.append(_wide_row(row, width))
        return lines


def _by_name(counts: Counter[State]) -> list[tuple[str, int]]:
    names = ("running", "suspended", "idle", "closed")
    return [(name, number) for name in names if (number := counts[vocabulary.handle_state_to_proto(name)])]


def _wide_row(row: SessionRow | RequestRow | HintRow, width: int) -> Text:
    if isinstance(row, HintRow):
        return Text.assemble((row.branches, "dim"), row.text)
    if isinstance(row, SessionRow):
        labels = phrases.labels(row.handle.labels)[:width]
        return spaced(shown(row.handle.session_id, "bold"), shown(labels, "cyan"), gap=_GAP)
    request = row.request
    gist = f"{request.prompt} {request.url or request.data_json}"
    # The sidecar's own approvals and outcomes are shown without the words that they all share.
    call = _CALL.fullmatch(request.data_json)
    if call and request.prompt in (f"Approve {call[1]}?", f"Did {call[1]} take effect?"):
        gist = f"{call[1]} {call[2]}"
    kind = shown(f"? {request.kind[:width]}", "bold yellow")
    asked = spaced(kind, shown(request.id[:width], "yellow"), gist[:width].strip())
    return Text.assemble((row.branches, "dim"), asked)


def _cells(handle: handle_pb2.Handle, now: float, *, with_last: bool) -> dict[str, Text]:
    last, waiting = phrases.last_ending(handle), phrases.waiting(handle, now)
    if not (with_last or waiting):
        # A stop must show, however narrow the terminal.
        waiting = shown(phrases.last_limit(handle) or word(handle, "last_status"), str(last.style))
    return {
        "STATE": phrases.styled(word(handle, "state")),
        "FOR": Text(phrases.age(handle.state_time, now)),
        "WAITING ON": waiting,
        "TOKENS": Text(phrases.tokens(handle)),
        "BUDGET": _gauge(handle),
        "COST": Text(phrases.cost(handle.usage)),
        "LAST TASK": spaced(last, shown(phrases.backlog(handle), "dim")),
    }


def _gauge(handle: handle_pb2.Handle) -> Text:
    if not handle.budget.HasField("max_tokens"):
        return Text()
    used, ceiling, width = handle.usage.total_tokens, handle.budget.max_tokens, _WIDTHS["BUDGET"]
    share = min(used / ceiling, 1) if ceiling else 1
    filled = max(int(share * width), min(used, 1))
    style = "red" if share == 1 else "yellow" if share >= 0.8 else "green"
    return Text.assemble(("━" * filled, style), ("─" * (width - filled), "dim"))

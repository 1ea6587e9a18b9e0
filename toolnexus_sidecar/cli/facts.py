"""All that a view says of one handle, for `inspect` and the console."""

import time

from rich.console import Console
from rich.text import Text

from toolnexus_sidecar.cli import advice, canonical, phrases
from toolnexus_sidecar.cli.lines import Lines
from toolnexus_sidecar.cli.terminal import fitted, shown, spaced
from toolnexus_sidecar.v1 import handle_pb2


def _facts(handle: handle_pb2.Handle) -> dict[str, Text | str]:
    usage, now, is_root = handle.usage, time.time(), handle.id == "root"
    state = phrases.styled(canonical.word(handle, "state"))
    if is_root and state.plain == "idle":
        # The root never runs, however busy its session is.
        state = Text("open")
    ceilings = (f"{field.json_name} {value:,}" for field, value in handle.budget.ListFields())
    split = f"{usage.prompt_tokens:,} prompt ({usage.cached_tokens:,} cached), {usage.completion_tokens:,} completion"
    return {
        "session": handle.session_id,
        "handle": handle.id,
        "agent": "" if is_root else handle.agent,
        "model": handle.model,
        "labels": phrases.labels(handle.labels),
        "state": spaced(state, f"for {phrases.age(handle.state_time, now)}"),
        "waiting on": phrases.waiting(handle, now),
        "open calls": ", ".join(handle.waiting_tools),
        "task": str(handle.task or ""),
        "backlog": phrases.backlog(handle),
        "last task": phrases.last_ending(handle),
        "failure": shown(phrases.trouble(handle), "red"),
        "note": advice.on_handle(handle),
        "budget": ", ".join(ceilings),
        "tokens": f"{usage.total_tokens:,}: {split}",
        "own tokens": "" if is_root else f"{handle.own_usage.total_tokens:,}",
        "requests": f"{usage.model_requests:,} to models",
        "tool calls": f"{usage.tool_calls:,}",
        "cost": phrases.cost(usage),
    }


def print_facts(console: Console, handle: handle_pb2.Handle) -> None:
    facts = {name: value for name, value in _facts(handle).items() if value}
    width = max(map(len, facts)) + 2
    for name, value in facts.items():
        Lines(console).entry(fitted(Text(name, "dim"), width), spaced(value))

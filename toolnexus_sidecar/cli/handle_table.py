"""Handles as the table of `ps` and `inspect`."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from toolnexus_sidecar.cli import canonical, phrases, tree
from toolnexus_sidecar.cli.lines import Lines
from toolnexus_sidecar.cli.terminal import shown, table_lines, used_titles
from toolnexus_sidecar.v1 import handle_pb2

# A pipe gets its rows in batches of about this many, so that they can be aligned without holding them all.
_BATCH = 1000
# `inspect SESSION HANDLE` has the whole of a longer failure.
_MOST_WHY = 200


def _columns(handle: handle_pb2.Handle, now: float) -> dict[str, Text]:
    return {
        "SESSION": shown(handle.session_id),
        "HANDLE": shown(handle.id),
        "STATE": phrases.styled(canonical.word(handle, "state")),
        "FOR": Text(phrases.age(handle.state_time, now)),
        "WAITING ON": phrases.waiting(handle, now),
        "TOKENS": Text(phrases.tokens(handle)),
        "COST": Text(phrases.cost(handle.usage)),
        "LAST TASK": phrases.last_ending(handle),
        "LABELS": shown(phrases.labels(handle.labels)),
    }


def _by_session_id(handles: Iterable[handle_pb2.Handle]) -> list[handle_pb2.Handle]:
    return sorted(handles, key=lambda handle: (handle.session_id, tree.place(handle)))


def print_handles(console: Console, handles: Iterable[handle_pb2.Handle], without: Sequence[str] = ()) -> None:
    if console.is_terminal:
        _print_for_a_person(console, _by_session_id(handles), without)
    else:
        _print_in_batches(console, handles, without)


def _print_for_a_person(console: Console, handles: list[handle_pb2.Handle], without: Sequence[str]) -> None:
    """A row has no room for why its handle waits or failed, so that goes on a line below it."""
    if not handles:
        return
    now = time.time()
    records = [_columns(handle, now) for handle in handles]
    titles = used_titles(console, records, without)
    heading, *rows = table_lines(console, titles, ([record[title] for title in titles] for record in records))
    console.print(heading)
    for handle, row in zip(handles, rows, strict=True):
        console.print(row)
        if why := phrases.why(handle):
            why.truncate(_MOST_WHY, overflow="ellipsis")
            Lines(console).entry(Text("  └ ", "dim"), why)


def _batches(handles: Iterable[handle_pb2.Handle]) -> Iterator[list[handle_pb2.Handle]]:
    """Of whole sessions, each as a tree. A listing that is one batch is sorted by session, and a longer one is not."""
    batch: list[handle_pb2.Handle] = []
    is_only = True
    for _, members in itertools.groupby(handles, key=lambda handle: handle.session_uid):
        if len(batch) >= _BATCH:
            yield batch
            batch = []
            is_only = False
        batch += sorted(members, key=tree.place)
    if batch:
        yield _by_session_id(batch) if is_only else batch


def _print_in_batches(console: Console, handles: Iterable[handle_pb2.Handle], without: Sequence[str]) -> None:
    """The rows are joined as plain strings, which is many times as fast as to have the console lay them out."""
    widths: list[int] = []
    for batch in _batches(handles):
        now = time.time()
        records = [_columns(handle, now) | {"WHY": phrases.why(handle)} for handle in batch]
        titles = used_titles(console, records, without)
        rows = [] if widths else [titles]
        rows += ([record[title].plain or "-" for title in titles] for record in records)
        needed = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        widths = list(map(max, needed, widths or needed))
        for *cells, last in rows:
            padded = (cell + " " * (width + 2 - cell_len(cell)) for cell, width in zip(cells, widths, strict=False))
            console.file.write(f"{''.join(padded)}{last}\n")
        console.file.flush()

"""`spend`."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import click
from google.protobuf.timestamp_pb2 import Timestamp
from rich.console import Console
from rich.text import Text

from toolnexus_sidecar.cli import canonical, money, parameters, phrases, revisions
from toolnexus_sidecar.cli.connection import Connection, with_connection
from toolnexus_sidecar.cli.terminal import fitted, open_console, print_table, shown
from toolnexus_sidecar.v1 import account_pb2, account_pb2_grpc

# The sums of Usage's fields, by their names. It has no cost_micros where none of its models has prices.
_Sum = Counter[str]

_GROUPS: dict[str, Callable[[account_pb2.Spend], str]] = {
    "account": lambda row: row.account,
    "model": lambda row: row.model,
    # The daemon's days are those of UTC, whatever this machine's time zone.
    "day": lambda row: row.day.ToDatetime().date().isoformat(),
}
_UNIT_SECONDS = {"h": 3600, "d": 24 * 3600, "w": 7 * 24 * 3600}
_SHORTEST_BAR, _LONGEST_BAR = 5, 40


def _since(text: str) -> Timestamp:
    if duration := re.fullmatch(r"([0-9]{1,9})([hdw])", text):
        seconds = int(time.time()) - int(duration[1]) * _UNIT_SECONDS[duration[2]]
    else:
        try:
            seconds = int(datetime.strptime(text, "%Y-%m-%d").replace(tzinfo=UTC).timestamp())
        except ValueError:
            raise click.BadParameter("it must be a date such as 2026-12-01, or a duration: 12h, 7d or 4w") from None
    return Timestamp(seconds=max(seconds, 0))


def _summed(rows: Iterable[account_pb2.Spend], by: str) -> dict[str, _Sum]:
    """Days are in their order. Accounts and models come with the dearest first."""
    sums = defaultdict[str, _Sum](Counter)
    for row in rows:
        sums[_GROUPS[by](row)].update(canonical.fields(row.usage))
    names = sorted(sums)
    if by != "day":
        names.sort(key=lambda name: (sums[name]["cost_micros"], sums[name]["total_tokens"]), reverse=True)
    return {name: sums[name] for name in names}


def _cost(usage: _Sum) -> str:
    return money.from_micros(usage["cost_micros"], least_places=6) if "cost_micros" in usage else "-"


def _print_plain(console: Console, by: str, sums: dict[str, _Sum]) -> None:
    rows = ([name, str(each["model_requests"]), str(each["total_tokens"]), _cost(each)] for name, each in sums.items())
    print_table(console, (by.upper(), "REQUESTS", "TOKENS", "COST"), rows)


def _column(title: str, cells: Iterable[str], *, right: bool = True) -> list[Text]:
    texts = [Text(title, "bold"), *map(shown, cells)]
    width = max(text.cell_len for text in texts)
    return [fitted(text, width, right=right) for text in texts]


def _bars(values: list[int], longest: int) -> list[Text]:
    """Any value above zero gets at least one cell."""
    most = max(*values, 1)
    return [Text("━" * max(value * longest // most, min(value, 1)), "cyan") for value in values]


def _print_chart(console: Console, by: str, sums: dict[str, _Sum]) -> None:
    """The bars compare costs, or tokens where nothing has cost anything."""
    usages, total = list(sums.values()), Counter[str]()
    for each in usages:
        total.update(each)
    columns = [
        _column(by.upper(), sums, right=False),
        _column("REQUESTS", (f"{each['model_requests']:,}" for each in usages)),
        _column("TOKENS", (f"{each['total_tokens']:,}" for each in usages)),
    ]
    facts = [phrases.count(total["model_requests"], "request"), phrases.count(total["total_tokens"], "token")]
    if "cost_micros" in total:
        columns.append(_column("COST", map(_cost, usages)))
        facts.append(f"cost {_cost(total)}")
    gap = Text("  ")
    room = console.width - sum(column[0].cell_len + gap.cell_len for column in columns)
    if room >= _SHORTEST_BAR:
        measure = "cost_micros" if total["cost_micros"] else "total_tokens"
        columns.append([Text(), *_bars([each[measure] for each in usages], min(room, _LONGEST_BAR))])
    for cells in zip(*columns, strict=True):
        console.print(gap.join(filter(None, cells)))
    console.print(Text(f"In all: {', '.join(facts)}", "dim"))


@click.command()
@click.option("--by", type=click.Choice(list(_GROUPS)), default="account", show_default=True, help="What a row is.")
@click.option("--since", type=_since, metavar="WHEN", help="A date, or a duration such as 7d. Default: all time.")
@parameters.account_option("Only this account.")
@parameters.json_option
@with_connection
def spend(connection: Connection, by: str, since: Timestamp | None, account: str | None, as_json: bool) -> None:
    """Sum what accounts have spent on models.

    Spend is kept by whole days in UTC, so --since begins with the day that it falls in.
    """
    revisions.require(connection, "`spend`")
    stub = account_pb2_grpc.AccountServiceStub(connection.channel)
    if account:
        # A mistyped id must fail, and not pass for an account that has spent nothing.
        connection.call(stub.GetAccount, account_pb2.GetAccountRequest(id=account))
    pages = connection.pages(stub.ListSpend, account_pb2.ListSpendRequest(account=account or "", since=since))
    sums = _summed((row for page in pages for row in page.spend), by)
    console = open_console()
    if as_json:
        for name, usage in sums.items():
            canonical.print_json(**{by: name, "usage": usage})
    elif not sums:
        click.echo("No spend matches. Only sessions with an account are counted.", err=True)
    elif console.is_terminal:
        _print_chart(console, by, sums)
    else:
        _print_plain(console, by, sums)

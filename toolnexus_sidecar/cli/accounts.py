"""`account` and its commands: `show`, `set`, `stop` and `delete`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import click
import grpc
from rich.text import Text

from toolnexus_sidecar.cli import canonical, money, parameters, revisions
from toolnexus_sidecar.cli.connection import Connection, error_info, with_connection
from toolnexus_sidecar.cli.reports import report
from toolnexus_sidecar.cli.terminal import open_console, print_records, require_consent, require_terminal, shown
from toolnexus_sidecar.v1 import account_pb2, account_pb2_grpc

_NO_CEILING = "none"
_HIGHEST_CEILING = (1 << 63) - 1
_PERIODS = {"day": account_pb2.PERIOD_DAY, "month": account_pb2.PERIOD_MONTH, "forever": account_pb2.PERIOD_UNSPECIFIED}

_account_argument = click.argument("account_id", type=parameters.account_id, metavar="ACCOUNT")


class _Ceilings(NamedTuple):
    """All the fields that PutAccount replaces. None is no ceiling."""

    max_cost_micros: int | None = None
    max_tokens: int | None = None
    period: account_pb2.Period.ValueType = account_pb2.PERIOD_UNSPECIFIED

    @classmethod
    def of(cls, account: account_pb2.Account) -> "_Ceilings":
        return cls(
            account.max_cost_micros if account.HasField("max_cost_micros") else None,
            account.max_tokens if account.HasField("max_tokens") else None,
            account.period,
        )

    @property
    def cost_text(self) -> str:
        return _NO_CEILING if self.max_cost_micros is None else money.from_micros(self.max_cost_micros)

    @property
    def tokens_text(self) -> str:
        return _NO_CEILING if self.max_tokens is None else str(self.max_tokens)


class _Accounts:
    """The daemon's AccountService."""

    def __init__(self, connection: Connection) -> None:
        revisions.require(connection, "`account`")
        self._connection = connection
        self._stub = account_pb2_grpc.AccountServiceStub(connection.channel)

    def get(self, account_id: str) -> account_pb2.Account:
        return self._connection.call(self._stub.GetAccount, account_pb2.GetAccountRequest(id=account_id)).account

    def find(self, account_id: str) -> account_pb2.Account | None:
        try:
            return self.get(account_id)
        except grpc.RpcError as error:
            if error_info(error)[0] != "NOT_FOUND":
                raise
        return None

    def all(self) -> list[account_pb2.Account]:
        pages = self._connection.pages(self._stub.ListAccounts, account_pb2.ListAccountsRequest())
        return [each for page in pages for each in page.accounts]

    def put(self, account_id: str, ceilings: _Ceilings) -> account_pb2.Account:
        request = account_pb2.PutAccountRequest(account=account_pb2.Account(id=account_id, **ceilings._asdict()))
        return self._connection.call(self._stub.PutAccount, request).account

    def delete(self, request: account_pb2.DeleteAccountRequest) -> None:
        self._connection.call(self._stub.DeleteAccount, request)


def _columns(account: account_pb2.Account) -> dict[str, Text | str]:
    ceilings = _Ceilings.of(account)
    is_stopped = 0 in (ceilings.max_cost_micros, ceilings.max_tokens)
    return {
        "ACCOUNT": account.id,
        "PERIOD": canonical.word(account, "period") or "forever",
        "COST": money.from_micros(account.usage.cost_micros) if account.usage.HasField("cost_micros") else "",
        "MAX COST": ceilings.cost_text,
        "TOKENS": str(account.usage.total_tokens),
        "MAX TOKENS": ceilings.tokens_text,
        "RESERVED COST": money.from_micros(account.reserved_cost_micros) if account.reserved_cost_micros else "",
        "RESERVED TOKENS": str(account.reserved_tokens or ""),
        "STATE": Text("stopped" if is_stopped else "", "red"),
    }


def _print_accounts(listed: Sequence[account_pb2.Account], as_json: bool) -> None:
    if as_json:
        for each in listed:
            canonical.print_json(each)
    elif listed:
        print_records(open_console(), [_columns(each) for each in listed])
    else:
        click.echo("There are no accounts. `account set` makes one.", err=True)


def _whole_number(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise ValueError("it must be a whole number")
    return int(text)


def _ceiling(flag: str, text: str, parse: Callable[[str], int]) -> int | None:
    if text == _NO_CEILING:
        return None
    try:
        number = parse(text)
    except ValueError as error:
        raise click.BadParameter(f"{error}, or {_NO_CEILING}", param_hint=flag) from None
    if number > _HIGHEST_CEILING:
        raise click.BadParameter(f"it is too large; {_NO_CEILING} removes the ceiling", param_hint=flag)
    return number


@click.group()
def account() -> None:
    """Show, limit or stop the accounts that pay for sessions."""


@account.command()
@click.argument("account_id", type=parameters.account_id, required=False, metavar="[ACCOUNT]")
@parameters.json_option
@with_connection
def show(connection: Connection, account_id: str | None, as_json: bool) -> None:
    """Show the ceilings and this period's spend, of one account or all."""
    accounts = _Accounts(connection)
    _print_accounts([accounts.get(account_id)] if account_id else accounts.all(), as_json)


@account.command("set")
@_account_argument
@click.option("--max-cost", metavar="AMOUNT|none", help="In the currency of the models' prices, such as 50 or 0.25.")
@click.option("--max-tokens", metavar="N|none", help="Prompt and completion tokens together.")
@click.option("--period", type=click.Choice(list(_PERIODS)), help="What the ceilings are for. At first: forever.")
@parameters.json_option
@with_connection
def set_ceilings(
    connection: Connection,
    account_id: str,
    max_cost: str | None,
    max_tokens: str | None,
    period: str | None,
    as_json: bool,
) -> None:
    """Create an account, or change its ceilings.

    What no flag names stays as it is. The value `none` removes a ceiling.
    """
    changes: dict[str, Any] = {}
    if max_cost is not None:
        changes["max_cost_micros"] = _ceiling("--max-cost", max_cost, money.to_micros)
    if max_tokens is not None:
        changes["max_tokens"] = _ceiling("--max-tokens", max_tokens, _whole_number)
    if period is not None:
        changes["period"] = _PERIODS[period]
    accounts = _Accounts(connection)
    present = accounts.find(account_id)
    before = _Ceilings() if present is None else _Ceilings.of(present)
    changed = accounts.put(account_id, before._replace(**changes))
    if present is None:
        # A mistyped id must not pass for a change to the account that was meant.
        open_console(stderr=True).print(shown(f"Created the account {account_id}."))
    _print_accounts([changed], as_json)


@account.command()
@_account_argument
@parameters.json_option
@with_connection
def stop(connection: Connection, account_id: str, as_json: bool) -> None:
    """Set an account's ceilings to zero, and say what they were."""
    accounts = _Accounts(connection)
    previous = accounts.get(account_id)
    before = _Ceilings.of(previous)
    stopped = accounts.put(account_id, before._replace(max_cost_micros=0, max_tokens=0))
    console = open_console()
    if as_json:
        canonical.print_json(stopped, previous=canonical.fields(previous))
    elif before == _Ceilings.of(stopped):
        console.print(shown(f"{account_id} was stopped already."))
    else:
        flags = ("--max-cost", before.cost_text, "--max-tokens", before.tokens_text)
        console.print(shown(f"Stopped {account_id}. To put its ceilings back:"))
        console.print(Text(f"  {connection.command('account set', account_id, flags=flags)}", "cyan"))


@account.command()
@_account_argument
@parameters.yes_option
@parameters.json_option
@with_connection
def delete(connection: Connection, account_id: str, yes: bool, as_json: bool) -> None:
    """Erase an account and its spend, once no session names it."""
    if not yes:
        require_terminal()
    accounts = _Accounts(connection)
    request = account_pb2.DeleteAccountRequest(id=accounts.get(account_id).id)
    if not yes:
        require_consent(f"Erase the account {account_id} and its spend for good?")
    accounts.delete(request)
    report(request, f"Deleted the account {account_id}.", as_json)

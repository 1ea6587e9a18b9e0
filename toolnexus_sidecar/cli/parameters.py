"""Arguments and flags that several commands share."""

import functools
import json
from collections.abc import Callable
from typing import Any

import click

from toolnexus_sidecar import vocabulary
from toolnexus_sidecar.v1 import watch_pb2


def utf8(text: str) -> str:
    """Python reads other bytes as surrogates, which no message can hold."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise click.BadParameter("it is not UTF-8") from None
    return text


def handle_id(text: str) -> str:
    """Events leave out the "root/" that every id begins with, so a user may too."""
    if not text:
        raise click.BadParameter("it is empty")
    return utf8(text if text.partition("/")[0] == "root" else f"root/{text}")


def not_empty(text: str) -> str:
    """To the daemon, an empty id means none, a new one or every one. From a shell, it is an unset variable."""
    if not text:
        raise click.BadParameter("it is empty")
    return utf8(text)


session_id = account_id = not_empty


def json_object(text: str) -> str:
    """The text goes on as it was typed, so that no number is rounded."""
    try:
        value = json.loads(not_empty(text), parse_int=str)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None
    if not isinstance(value, dict):
        raise click.BadParameter('it must be a JSON object, such as {"cents": 120}')
    return text


def _label(text: str) -> tuple[str, str]:
    key, equals, value = utf8(text).partition("=")
    if not (key and equals):
        raise click.BadParameter("it must be KEY=VALUE")
    return key, value


def _labels(_context: click.Context, _parameter: click.Parameter, pairs: list[tuple[str, str]]) -> dict[str, str]:
    if len(labels := dict(pairs)) < len(set(pairs)):
        raise click.BadParameter("a key has two values")
    return labels


def label_option(text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "-l", "--label", "labels", type=_label, multiple=True, callback=_labels, metavar="KEY=VALUE", help=text
    )


def require_values(labels: dict[str, str]) -> None:
    """For labels that choose what to act on. From a shell, an empty value is an unset variable."""
    if not all(labels.values()):
        raise click.UsageError("a label's value is empty")


def account_option(text: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--account", type=account_id, metavar="ID", help=text)


# The contract's counts and task numbers have 32 bits.
positive = click.IntRange(1, (1 << 31) - 1)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask. Needed where there is no terminal to ask on.")
session_argument = click.argument("session", type=session_id)


def with_filter(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that choose handles, and gives the command a HandleFilter as `wanted`."""

    @label_option("Only sessions with this label. Repeat it to need several.")
    @click.option("--agent", type=utf8, default="", metavar="NAME", help="Only handles of this agent.")
    @click.option(
        "--state",
        "states",
        type=click.Choice(vocabulary.HANDLE_STATES),
        multiple=True,
        help="Only this state. Repeat it to allow several. Default: all but closed.",
    )
    @click.option("-a", "--all", "every_state", is_flag=True, help="Every state, closed too.")
    @functools.wraps(command)
    def filtered(labels: dict[str, str], agent: str, states: tuple[str, ...], every_state: bool, **rest: Any) -> None:
        if states and every_state:
            raise click.UsageError("give --state or --all, not both")
        numbers = map(vocabulary.handle_state_to_proto, vocabulary.HANDLE_STATES if every_state else states)
        command(wanted=watch_pb2.HandleFilter(labels=labels, agent=agent, states=numbers), **rest)

    return filtered

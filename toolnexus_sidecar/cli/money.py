"""Amounts in currency units for people, and in millionths for the contract. No float is used, so both are exact."""

import re

_PLACES = 6
_MICROS_PER_UNIT: int = 10**_PLACES
_AMOUNT = re.compile(r"([0-9]{1,20})(?:\.([0-9]{1,6}))?")


def to_micros(amount: str) -> int:
    if not (match := _AMOUNT.fullmatch(amount)):
        raise ValueError("it must be an amount such as 50 or 0.25, with at most six decimals")
    units, decimals = match.groups("")
    return int(units + decimals.ljust(_PLACES, "0"))


def from_micros(micros: int, least_places: int = 2) -> str:
    units, rest = divmod(micros, _MICROS_PER_UNIT)
    decimals = f"{rest:0{_PLACES}}".rstrip("0").ljust(least_places, "0")
    return f"{units}.{decimals}"

"""An account's ceilings and periods, and the amounts that are held against them."""

from enum import StrEnum

from toolnexus_sidecar.core.values import Reservation, Usage, Value


class Period(StrEnum):
    EVER = "ever"
    DAY = "day"
    MONTH = "month"


class Account(Value, frozen=True):
    id: str
    max_cost_micros: int | None = None
    max_tokens: int | None = None
    period: Period = Period.EVER

    @property
    def has_ceiling(self) -> bool:
        return self.max_cost_micros is not None or self.max_tokens is not None


class Amount(Value, frozen=True):
    cost_micros: int = 0
    tokens: int = 0

    @classmethod
    def of(cls, given: Usage | Reservation) -> "Amount":
        return cls(given.cost_micros or 0, given.total_tokens)

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(self.cost_micros + other.cost_micros, self.tokens + other.tokens)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(max(0, self.cost_micros - other.cost_micros), max(0, self.tokens - other.tokens))


NOTHING = Amount()

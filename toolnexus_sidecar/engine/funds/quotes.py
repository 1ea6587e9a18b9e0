"""The reservation that a request needs, and whether an account has room for it."""

from bisect import bisect_left
from typing import NamedTuple

from toolnexus_sidecar.core.accounts import Account, Amount
from toolnexus_sidecar.core.errors import Code, quoted
from toolnexus_sidecar.core.estimates import Estimate
from toolnexus_sidecar.core.values import Failure, Reservation
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.store.periods import period_start


class Quote(NamedTuple):
    """One request, to one model, at one time."""

    estimate: Estimate
    # Its name under `models`.
    name: str
    model: Model
    account: Account
    now: int

    def usual(self) -> Reservation:
        if self.account.has_ceiling:
            return self._with_cap(self.model.tariff.cap(self.estimate.reply_cap))
        return Reservation(self.name, self.now, period_start(self.account.period, self.now))

    def _with_cap(self, cap: int) -> Reservation:
        tariff = self.model.tariff
        prompt = self.estimate.prompt_tokens_for(self.model.origin) + tariff.added_bytes
        completion = cap * tariff.replies
        begun = (self.now, period_start(self.account.period, self.now))
        return Reservation(self.name, *begun, cap, prompt, completion, tariff.cost_micros(prompt, completion))

    def fits(self, reservation: Reservation, taken: Amount) -> bool:
        return not self._shortfall(reservation, taken)

    def _shortfall(self, reservation: Reservation, taken: Amount) -> str:
        """Why it does not fit beside what is taken, for people. Empty where it does."""
        if self.account.max_cost_micros is not None and reservation.cost_micros is None:
            return f"has a ceiling on cost, and the model {quoted(self.name)} has no prices in the config"
        for name, ceiling, used, needed in (
            ("max_cost_micros", self.account.max_cost_micros, taken.cost_micros, reservation.cost_micros or 0),
            ("max_tokens", self.account.max_tokens, taken.tokens, reservation.total_tokens),
        ):
            if ceiling is not None and used + needed > ceiling:
                return f"has used {used} of its {name} of {ceiling}, and the next request could take {needed}"
        return ""

    def lowered(self, used: Amount) -> Reservation | Failure:
        """With the highest cap that fits where nothing is in flight."""
        tariff = self.model.tariff
        usual = tariff.cap(self.estimate.reply_cap)
        caps = range(min(tariff.least_cap, usual), usual + 1)
        if shortfall := self._shortfall(self._with_cap(caps[0]), used):
            return Failure(Code.ACCOUNT_EXHAUSTED, f"the account {quoted(self.account.id)} {shortfall}")
        fitting = bisect_left(caps, True, key=lambda cap: not self.fits(self._with_cap(cap), used))
        return self._with_cap(caps[fitting - 1])

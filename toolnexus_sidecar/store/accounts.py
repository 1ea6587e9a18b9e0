"""Every write to accounts and their spend.

An account's row is what makes its ceilings hard. A reservation is added in the commit that records its request, by a
statement that sets `allowed` to zero where it does not fit. The table's CHECK then fails that whole commit, as
AccountRefused. Whatever writes an account's spend updates its row first, and so holds that row's lock.
"""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from toolnexus_sidecar.core.accounts import NOTHING, Account, Amount
from toolnexus_sidecar.core.ready import Append
from toolnexus_sidecar.core.records import AccountSet, Charged, ModelRequested, Page
from toolnexus_sidecar.core.values import NO_USAGE, Reservation, Usage
from toolnexus_sidecar.store.periods import day_of, period_start
from toolnexus_sidecar.store.statements import Statement

_NEW = (
    "INSERT INTO sidecar_accounts (id, max_cost, max_tokens, period, period_start) VALUES (?, ?, ?, ?, ?)"
    " ON CONFLICT (id) DO UPDATE SET "
)
# An amount that is not bounded is NULL, and so fits only where there is no ceiling.
_RESERVE = (
    "UPDATE sidecar_accounts SET reserved_cost = reserved_cost + ?, reserved_tokens = reserved_tokens + ?,"
    " allowed = CASE WHEN period_start = ?"
    " AND (max_cost IS NULL OR used_cost + reserved_cost + ? <= max_cost)"
    " AND (max_tokens IS NULL OR used_tokens + reserved_tokens + ? <= max_tokens) THEN 1 ELSE 0 END WHERE id = ?"
)
_CHARGE = (
    "UPDATE sidecar_accounts SET reserved_cost = reserved_cost - ?, reserved_tokens = reserved_tokens - ?,"
    " used_cost = used_cost + CASE WHEN period_start <= ? THEN ? ELSE 0 END,"
    " used_tokens = used_tokens + CASE WHEN period_start <= ? THEN ? ELSE 0 END WHERE id = ?"
)
_SPEND = (
    "INSERT INTO sidecar_spend AS s"
    " (account, day, model, prompt, completion, cached, cache_write, reasoning, cost, requests)"
    " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (account, day, model) DO UPDATE"
    " SET prompt = s.prompt + excluded.prompt, completion = s.completion + excluded.completion,"
    " cached = s.cached + excluded.cached, cache_write = s.cache_write + excluded.cache_write,"
    " reasoning = s.reasoning + excluded.reasoning, requests = s.requests + excluded.requests,"
    " cost = coalesce(s.cost + excluded.cost, s.cost, excluded.cost)"
)
_RECOUNT = (
    "UPDATE sidecar_accounts SET (used_cost, used_tokens) ="
    " (SELECT coalesce(sum(cost), 0), coalesce(sum(prompt + completion), 0) FROM sidecar_spend"
    " WHERE account = id AND day >= period_start) WHERE id = ?"
)


class _Changes:
    """What one commit changes of one account. Amounts are summed, so that many steps cost as few statements as one."""

    def __init__(self, account_id: str) -> None:
        self._id = account_id
        self._opening: list[Statement] = []
        # By the day and the model: what was reserved, and what was used.
        self._charges: dict[tuple[int, str], tuple[Amount, Usage]] = {}
        # By the start of the period, and by whether they bound the cost and the tokens.
        self._reservations: dict[tuple[int, bool, bool], Amount] = {}

    def add_page(self, uid: str, page: Page) -> None:
        for record in page.records:
            if type(record) is ModelRequested and (reservation := record.reservation):
                has_cap = bool(reservation.reply_cap)
                key = (reservation.period_start, has_cap and reservation.cost_micros is not None, has_cap)
                self._reservations[key] = self._reservations.get(key, NOTHING) + Amount.of(reservation)
            elif type(record) is Charged:
                self.charge(record.reservation, record.usage)
            elif type(record) is AccountSet:
                if not self._opening:
                    # The update changes nothing. Its lock keeps the account from being deleted before the commit.
                    self._opening.append((_NEW + "allowed = 1", _values(record.account, page.time)))
                if page.position > 1:
                    self._opening.append(("UPDATE sidecar_sessions SET account = ? WHERE uid = ?", (self._id, uid)))

    def charge(self, reservation: Reservation, usage: Usage) -> None:
        key = (day_of(reservation.time), reservation.model)
        held, used = self._charges.get(key, (NOTHING, NO_USAGE))
        self._charges[key] = held + Amount.of(reservation), used + replace(usage, model_requests=1)

    def statements(self) -> Iterator[Statement]:
        """Charges go before reservations, since they give back what their own had held."""
        yield from self._opening
        for (day, model), (held, usage) in self._charges.items():
            used = Amount.of(usage)
            yield _CHARGE, (held.cost_micros, held.tokens, day, used.cost_micros, day, used.tokens, self._id)
            parts = (usage.cached_tokens, usage.cache_write_tokens, usage.reasoning_tokens)
            spend = (usage.prompt_tokens, usage.completion_tokens, *parts, usage.cost_micros, usage.model_requests)
            yield _SPEND, (self._id, day, model, *spend)
        for (period, bounds_cost, bounds_tokens), held in self._reservations.items():
            bounds = (held.cost_micros if bounds_cost else None, held.tokens if bounds_tokens else None)
            yield _RESERVE, (held.cost_micros, held.tokens, period, *bounds, self._id)


def for_steps(appends: Iterable[Append]) -> list[Statement]:
    """These go last in a commit, since all the account's other sessions wait for its row from here on."""
    by_account: dict[str, _Changes] = {}
    for append in appends:
        if account_id := append.session.view.account:
            if account_id not in by_account:
                by_account[account_id] = _Changes(account_id)
            by_account[account_id].add_page(append.session.uid, append.page)
    # In one order everywhere, so that two replicas cannot deadlock over them.
    return [each for account_id in sorted(by_account) for each in by_account[account_id].statements()]


def for_erasure(account_id: str, last_page: Page | None, left: Iterable[Reservation]) -> list[Statement]:
    """The requests that are `left` may be in flight on another replica, which will find no session to report to."""
    changes = _Changes(account_id)
    if last_page:
        changes.add_page("", last_page)
    for reservation in left:
        changes.charge(reservation, reservation.whole)
    return list(changes.statements())


def _values(account: Account, now: int) -> tuple[object, ...]:
    return (
        account.id,
        account.max_cost_micros,
        account.max_tokens,
        account.period.value,
        period_start(account.period, now),
    )


def putting(account: Account, now: int) -> list[Statement]:
    columns = ("max_cost", "max_tokens", "period", "period_start")
    replacing = ", ".join(f"{column} = excluded.{column}" for column in columns)
    return [(_NEW + replacing, _values(account, now)), (_RECOUNT, (account.id,))]


def starting_period(account: Account, now: int) -> list[Statement]:
    moving = "UPDATE sidecar_accounts SET period_start = ? WHERE id = ? AND period = ?"
    return [(moving, (period_start(account.period, now), account.id, account.period.value)), (_RECOUNT, (account.id,))]


def deleting(account_id: str) -> list[Statement]:
    """It is refused while a session names the account. That is looked at only once the row is locked."""
    in_use = "EXISTS (SELECT 1 FROM sidecar_sessions WHERE account = ?)"
    return [
        ("UPDATE sidecar_accounts SET allowed = 1 WHERE id = ?", (account_id,)),
        (f"UPDATE sidecar_accounts SET allowed = 0 WHERE id = ? AND {in_use}", (account_id, account_id)),
        ("DELETE FROM sidecar_spend WHERE account = ?", (account_id,)),
        ("DELETE FROM sidecar_accounts WHERE id = ?", (account_id,)),
    ]


def marking_waiter(account_id: str, own_mark: int, since: int, until: int, now: int) -> Statement:
    """Says since when the account's oldest request has waited. A mark that is older, live and another's stays."""
    return (
        "UPDATE sidecar_accounts SET waiter_since = ?, waiter_until = ?"
        " WHERE id = ? AND (waiter_since = ? OR waiter_since >= ? OR waiter_until < ?)",
        (since, until, account_id, own_mark, since, now),
    )


def unmarking_waiter(account_id: str, own_mark: int) -> Statement:
    return "UPDATE sidecar_accounts SET waiter_until = 0 WHERE id = ? AND waiter_since = ?", (account_id, own_mark)

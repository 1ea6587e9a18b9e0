"""The days by which spend is kept, and the periods of accounts. Both begin at midnight UTC."""

from datetime import UTC, datetime

from toolnexus_sidecar.core.accounts import Period

_DAY_MS = 86_400_000


def day_of(time: int) -> int:
    return time - time % _DAY_MS


def period_start(period: Period, time: int) -> int:
    if period is Period.MONTH:
        return day_of(time) - (datetime.fromtimestamp(time // 1000, UTC).day - 1) * _DAY_MS
    return day_of(time) if period is Period.DAY else 0

"""The folds of the records about the session's account."""

from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.folds.common import folds, task_of
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.timers import TimerKind


@folds(r.AccountSet)
def _account_set(session: Session, record: r.AccountSet) -> None:
    session.account = record.account.id


@folds(r.FundsAwaited)
def _funds_awaited(session: Session, record: r.FundsAwaited) -> None:
    task_of(session, record).awaits_funds_since = session.time


@folds(r.ChargeAwaited)
def _charge_awaited(session: Session, record: r.ChargeAwaited) -> None:
    session.timers.set((TimerKind.CHARGE, record.reservation_id, 0), record.deadline)


@folds(r.Charged)
def _charged(session: Session, record: r.Charged) -> None:
    del session.reservations[record.reservation.id]
    session.timers.clear((TimerKind.CHARGE, record.reservation.id, 0))

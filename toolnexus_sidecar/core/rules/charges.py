"""Gives a session its account, and ends each of its reservations with exactly one charge."""

from toolnexus_sidecar.core.accounts import Account
from toolnexus_sidecar.core.errors import Code, Refusal, quoted
from toolnexus_sidecar.core.model_requests import ModelRequestId
from toolnexus_sidecar.core.records import ChargeAwaited, Charged
from toolnexus_sidecar.core.state import Session, Task
from toolnexus_sidecar.core.step import Progress, Step
from toolnexus_sidecar.core.values import ROOT, Reservation, Usage, after

# How long the process that has a request in flight gets to say what it cost, once another has ended its task.
_PATIENCE_MS = 5000


def check_same_account(session: Session, account: Account | None) -> None:
    if account and session.uid and account.id != session.account:
        has = f"the account {quoted(session.account)}" if session.account else "no account; UpdateSession gives it one"
        raise Refusal(Code.CONFLICT, f"account is {quoted(account.id)}, and the session has {has}", field="account")


def _held_for(step: Step, request: ModelRequestId) -> Reservation | None:
    reservations = step.session.reservations
    return reservations.get(request.reservation_id) if reservations else None


def charge(step: Step, request: ModelRequestId, usage: Usage) -> None:
    if reservation := _held_for(step, request):
        step.emit(Charged(ROOT, 0, reservation, usage))


def charge_lost(step: Step, reservation_id: str) -> None:
    """Nobody knows what the request cost, so it is charged the most that it can have."""
    if reservation := step.session.reservations.get(reservation_id):
        step.emit(Charged(ROOT, 0, reservation, reservation.whole))


def charge_cut_short(step: Step, task: Task, progress: Progress | None) -> None:
    """For a task that ends while it awaits a reply. There is progress only where this process has sent the request."""
    request = ModelRequestId(task.id, task.model_requests)
    if progress:
        charge(step, request, progress.billable)
    elif _held_for(step, request):
        step.emit(ChargeAwaited(ROOT, 0, request.reservation_id, after(step.now, _PATIENCE_MS)))

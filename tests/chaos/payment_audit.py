"""Holds the till's books and the provider's bills against the orders and the accounts."""

from collections import Counter, defaultdict

from tests.chaos.audit import events_of
from tests.chaos.payments import CEILING
from tests.support.contract import pb

PAYMENT_FIGURES = (
    "orders paid",
    "edited approvals",
    "calls whose tool had changed",
    "outcomes settled after a lost host",
    "outcomes settled in a later task",
    "accounts",
    "orders that their account stopped",
)


def unknown_outcomes(order):
    """The calls whose host was lost, without those that were asked about because their task had been stopped."""
    stopped, unknown = set(), []
    for event in order.watched:
        if event.tool_finished.error_code == pb.ERROR_CODE_TOOL_CANCELLED:
            stopped.add(event.tool_finished.call.id)
        if event.request_opened.kind == "outcome" and event.request_opened.call_id not in stopped:
            unknown.append(event.request_opened.call_id)
    return unknown


def audit_orders(orders, payments):
    paid, counts = defaultdict(list), Counter()
    for payment in payments:
        paid[payment["order"]].append(payment["cents"])
    for order in orders:
        amounts = paid.pop(order.session_id, [])
        due = order.cents / 2 if order.is_edited else order.cents
        assert len(amounts) <= 1, f"{order.session_id} was paid {len(amounts)} times"
        assert amounts in ([], [due]), f"{order.session_id} was paid {amounts} cents, and {due} were approved"
        if order.result.status == pb.TASK_STATUS_DONE:
            assert amounts, f"{order.session_id} is done and was not paid"
        else:
            assert order.result.failure.code == pb.ERROR_CODE_ACCOUNT_EXHAUSTED, f"{order.session_id}: {order.result}"
            counts["orders that their account stopped"] += 1
        unknown = len(unknown_outcomes(order))
        asked = sum(request.kind == "outcome" for request in events_of(order.watched, "request_opened"))
        codes = [record.error_code for record in events_of(order.watched, "tool_finished")]
        counts["orders paid"] += len(amounts)
        counts["edited approvals"] += order.is_edited and bool(amounts)
        counts["outcomes settled after a lost host"] += unknown
        counts["outcomes settled in a later task"] += asked - unknown
        counts["calls whose tool had changed"] += codes.count(pb.ERROR_CODE_TOOL_CHANGED)
    assert not paid, "a payment for no order"
    return counts


def audit_accounts(accounts, billed):
    """No reservation may be left by now."""
    assert billed.keys() <= {account.id for account in accounts}
    for account in accounts:
        bill, charged = billed[account.id], account.usage.cost_micros
        assert bill <= charged <= CEILING, f"{account.id} was billed {bill} and charged {charged}"
    return Counter(accounts=len(accounts))

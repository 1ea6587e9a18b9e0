"""AccountService, and which account a session has."""

import calendar
import time

from tests.faults.wall_clock import WallClock
from tests.money.support import COST, PRICES, account, is_exhausted, settled_account
from tests.support.contract import fails, pb
from tests.support.model import TOKENS, hang

DAY = 86_400


def all_pages(rpc, field, **fields):
    found, token = [], ""
    while True:
        page = rpc(page_size=2, page_token=token, **fields)
        found += getattr(page, field)
        if not (token := page.next_page_token):
            return found


def test_a_session_keeps_the_account_that_it_is_given(daemon, model):
    for name in "ab":
        daemon.PutAccount(account={"id": name})
    daemon.PutAgent(agent={"name": "worker"})
    for rpc, fields in [
        (daemon.CreateSession, {}),
        (daemon.Spawn, {"agent": "worker"}),
        (daemon.Run, {"prompt": "go"}),
    ]:
        with fails("NOT_FOUND", field="account"):
            rpc(session_id="s", account="typo", **fields)
    daemon.Run(session_id="s", prompt="go")
    with fails("CONFLICT", field="account"):
        daemon.Run(session_id="s", account="a", prompt="go")
    for _ in range(2):
        assert daemon.UpdateSession(session_id="s", account="a").session.account == "a"
    for rpc, fields in [
        (daemon.UpdateSession, {}),
        (daemon.Spawn, {"agent": "worker"}),
        (daemon.Run, {"answer": {"id": "r"}}),
    ]:
        with fails("CONFLICT", field="account"):
            rpc(session_id="s", account="b", **fields)
    daemon.Run(session_id="s", prompt="go")
    daemon.CreateSession(session_id="t", account="b")
    assert account(daemon, "a").usage.total_tokens == TOKENS
    assert "max_tokens" not in model.requests[-1].body
    assert [(each.id, each.account) for each in daemon.ListSessions(account="a").sessions] == [("s", "a")]


def test_spend_outlives_its_sessions_and_goes_with_its_account(daemons, model):
    daemon = daemons(models={"default": model.settings(prices=PRICES), "free": model.settings()}).start()
    names = ["a", "a'; --", "b é", "c"]
    for name in names:
        daemon.PutAccount(account={"id": name, "max_tokens": 10**6})
        for model_name in ("default", "free", "default"):
            daemon.Run(session_id=name, account=name, model=model_name, prompt="go")
    with fails("BUSY"):
        daemon.DeleteAccount(id="a")
    daemon.DeleteSession(session_id="a")
    daemon.restart()
    accounts = all_pages(daemon.ListAccounts, "accounts")
    assert [(each.id, each.usage.model_requests, each.usage.cost_micros) for each in accounts] == [
        (name, 3, 2 * COST) for name in names
    ]
    spend = all_pages(daemon.ListSpend, "spend")
    assert sum(row.usage.total_tokens for row in spend) == 12 * TOKENS
    assert {(row.model, row.usage.HasField("cost_micros")) for row in spend} == {("default", True), ("free", False)}
    assert {row.day.seconds % DAY for row in spend} == {0}
    assert daemon.ListSpend(account="a", since={"seconds": spend[0].day.seconds + DAY - 1}).spend[0] == spend[0]
    assert not daemon.ListSpend(since={"seconds": int(time.time()) + DAY}).spend
    assert daemon.PutAccount(account={"id": "a"}).account.usage == accounts[0].usage

    daemon.DeleteAccount(id="a")
    for rpc in (daemon.GetAccount, daemon.DeleteAccount):
        with fails("NOT_FOUND"):
            rpc(id="a")
    assert not daemon.ListSpend(account="a").spend
    assert daemon.PutAccount(account={"id": "a"}).account.usage.total_tokens == 0


def test_bad_input_names_its_field(daemon):
    for field, given in [
        ("account.id", {}),
        ("account.id", {"id": "a\0"}),
        ("account.max_tokens", {"id": "a", "max_tokens": -1}),
        ("account.max_cost_micros", {"id": "a", "max_cost_micros": -1}),
        ("account.period", {"id": "a", "period": 9}),
    ]:
        with fails("INVALID_REQUEST", field=field):
            daemon.PutAccount(account=given)
    for rpc in (daemon.ListSpend, daemon.ListSessions, daemon.CreateSession):
        with fails("INVALID_REQUEST", field="account"):
            rpc(account="a\0")
    for rpc in (daemon.ListSpend, daemon.ListAccounts):
        with fails("INVALID_REQUEST", field="page_token"):
            rpc(page_token="nonsense")
    with fails("INVALID_REQUEST", field="since"):
        daemon.ListSpend(since={"seconds": 1 << 60})
    daemon.PutAccount(account={"id": "a", "max_tokens": (1 << 63) - 1})
    assert daemon.Run(account="a", prompt="go").result.text == "fine"


def test_the_default_account_is_copied_when_a_session_first_names_it(daemons):
    daemon = daemons(default_account={"max_tokens": 5000, "period": "month"}).start()
    with fails("NOT_FOUND"):
        daemon.Run(account="new", agent="nobody", prompt="go")
    assert not daemon.ListAccounts().accounts
    daemon.PutAccount(account={"id": "stopped", "max_tokens": 0})
    assert is_exhausted(daemon.Run(account="stopped", prompt="go").result)
    assert daemon.Run(account="new", prompt="go").result.text == "fine"
    daemon.config["default_account"] = {"max_tokens": 1}
    made = account(daemon.restart(), "new")
    assert (made.max_tokens, made.period, made.usage.total_tokens) == (5000, pb.PERIOD_MONTH, TOKENS)


def test_a_request_counts_in_the_period_in_which_it_began(daemons, model):
    daemon = daemons(limits={"lease_ms": 600_000})
    clock = WallClock(daemon)
    daemon.start()
    clock.step(calendar.timegm((2099, 1, 30, 12, 0, 0)) - int(time.time()))
    clock.await_daemon()
    for name, period in [("daily", pb.PERIOD_DAY), ("monthly", pb.PERIOD_MONTH)]:
        daemon.PutAccount(account={"id": name, "period": period})
        daemon.Run(account=name, prompt="go")
        daemon.PutAccount(account={"id": name, "period": period, "max_tokens": 1450})

    def stopped():
        return [name for name in ("daily", "monthly") if is_exhausted(daemon.Run(account=name, prompt="go").result)]

    assert stopped() == ["daily", "monthly"]
    for still_stopped in (["monthly"], []):
        clock.step(DAY)
        clock.await_daemon()
        assert stopped() == still_stopped

    # Five minutes before midnight. A step past the lease would lose the request that is in flight.
    clock.step(DAY // 2 - 300)
    clock.await_daemon()
    daemon.PutAccount(account={"id": "daily", "period": pb.PERIOD_DAY, "max_tokens": 10**6})
    model.plays(reply := hang("late"))
    count = len(model.requests)
    run = daemon.Run.later(account="daily", prompt="go")
    model.request(count)
    clock.step(300)
    clock.await_daemon()
    reply.hold.set()
    run.result()
    assert settled_account(daemon, "daily").usage.total_tokens == 0
    assert len(daemon.ListSpend(account="daily").spend) == 3

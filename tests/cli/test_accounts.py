"""`account`, `spend`, and accounts in the other commands."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.driving import invoke, objects, suggested
from tests.support.contract import eventually
from tests.support.model import hang

pytestmark = pytest.mark.sqlite

EXHAUSTED = "the account cannot pay: `account set` a higher ceiling, then `run --retry`"
FUNDS = "other requests reserved the funds: wait, or `account set` a higher ceiling"


def table(text):
    titles, *rows = (re.split("  +", line) for line in text.splitlines())
    return [dict(zip(titles, row, strict=True)) for row in rows]


@pytest.fixture
def account(session):
    return f"-it's {session}"


@pytest.fixture
def change(cli, account):
    """Runs `account set`, and gives the ceilings that the daemon then has."""

    def ceilings(*flags):
        [stored] = objects(cli("account", "set", *flags, "--json", "--", account).stdout)
        return stored.get("max_cost_micros"), stored.get("max_tokens"), stored["period"]

    return ceilings


def test_set_changes_only_what_its_flags_name_and_none_removes_a_ceiling(change):
    assert change("--max-cost=50", "--period=month") == (50_000_000, None, "month")
    assert change("--max-tokens=0") == (50_000_000, 0, "month")
    assert change("--max-cost=none") == (None, 0, "month")
    assert change("--period=forever") == (None, 0, None)
    assert change("--max-tokens=none", "--max-cost=0") == (0, None, None)
    assert change() == (0, None, None)


@pytest.mark.parametrize(
    ("amount", "micros"),
    [("0.000001", 1), ("1.005", 1_005_000), ("8.20", 8_200_000), ("9223372036854.775807", 2**63 - 1)],
)
def test_money_is_exact_in_both_directions(cli, account, change, amount, micros):
    assert change(f"--max-cost={amount}")[0] == micros
    assert table(cli("account", "show", "--", account).stdout)[0]["MAX COST"] == amount


def test_a_ceiling_that_could_be_misread_is_a_usage_error(cli, session):
    costs = ("", "-1", "1,50", "$5", "1e3", "nan", "0.0000001", "9223372036854.775808")
    for flag in (*(f"--max-cost={each}" for each in costs), *(f"--max-tokens={each}" for each in ("", "-1", "1.5"))):
        refused = cli("account", "set", session, flag)
        assert (refused.exit_code, flag.partition("=")[0] in refused.stderr) == (2, True), flag
    for command in (["account", "stop", ""], ["account", "show", ""], ["run", "x", "--account="]):
        assert cli(*command).exit_code == 2


def test_an_unknown_account_is_an_error_until_set_says_that_it_made_it(cli, session):
    for command in ("account stop", "account show", "run x --account", "spend --account"):
        refused = cli(*command.split(), session)
        assert (refused.exit_code, "NOT_FOUND" in refused.stderr) == (1, True), command
    assert cli("account", "set", session).stderr == f"Created the account {session}.\n"
    assert cli("account", "set", session).stderr == ""


def test_a_stopped_account_stops_runs_and_the_suggested_commands_undo_that(cli, session, account, change):
    before = change("--max-cost=12.345678", "--period=day")
    restore = suggested(cli("account", "stop", "--", account).stdout, "account set")
    assert cli("account", "stop", "--", account).stdout == f"{account} was stopped already.\n"
    assert table(cli("account", "show", "--", account).stdout)[0]["STATE"] == "stopped"

    run = cli("run", "x", "--session", session, f"--account={account}")
    assert (run.exit_code, "ACCOUNT_EXHAUSTED" in run.stderr) == (4, True)
    assert account in run.stderr
    assert "Once `account set` has raised the ceiling, go on with" in run.stderr

    assert (cli(*restore).exit_code, change()) == (0, before)
    assert cli(*suggested(run.stderr, "run")).stdout == "Heard: x\n"
    [stopped] = objects(cli("account", "stop", "--json", "--", account).stdout)
    assert (stopped["max_cost_micros"], stopped["previous"]["max_cost_micros"]) == (0, 12_345_678)


def test_every_view_of_an_exhausted_account_says_how_to_go_on(cli, sidecar, session, account, change, start):
    change("--max-tokens=0")
    sidecar.Run(session_id=session, account=account, prompt="x", labels={"case": session})
    listed = cli("ps", session)
    assert table(listed.stdout)[0]["LAST TASK"] == "incomplete ACCOUNT_EXHAUSTED"
    assert listed.stderr == f"ACCOUNT_EXHAUSTED: {EXHAUSTED}\n"
    for command in (["inspect", session], ["inspect", session, "assistant.1"], ["transcript", session, "assistant.1"]):
        assert EXHAUSTED in cli(*command).stdout, command
    where = {"TOOLNEXUS_ADDRESS": sidecar.address}
    start("watch", f"--label=case={session}", size=(20, 80), **where).draws(EXHAUSTED)
    start("watch", f"--label=case={session}", **where).shows(EXHAUSTED)
    sidecar.CloseHandle(session_id=session)
    assert EXHAUSTED in cli("watch", session).stdout


def test_sessions_are_listed_by_account_and_keep_it_from_being_deleted(cli, session, account, change):
    change()
    cli("run", "x", "--session", session, f"--account={account}")
    cli("run", "x")
    listed = table(cli("sessions", f"--account={account}").stdout)
    assert [(row["SESSION"], row["ACCOUNT"]) for row in listed] == [(session, account)]
    assert "BUSY" in cli("account", "delete", "-y", "--", account).stderr
    cli("delete", "-y", session)
    assert cli("account", "delete", "--", account).exit_code == 2
    assert cli("account", "delete", "-y", "--", account).stdout == f"Deleted the account {account}.\n"
    assert account not in [each["id"] for each in objects(cli("account", "show", "--json").stdout)]


def test_spend_sums_every_page_by_account_model_and_day(daemons, model, start, small_pages):
    # Each request is 70 + 30 tokens.
    prices = {"default": {"input": 1, "output": 1}, "large": {"input": 3, "output": 3}}
    models = {name: model.settings() | {"prices": each} for name, each in prices.items()}
    daemon = daemons(models=models | {"unpriced": model.settings()}).start()

    def cli(*arguments):
        return invoke(*arguments, TOOLNEXUS_ADDRESS=daemon.address, FORCE_COLOR="1")

    assert (cli("spend").stdout, cli("account", "show").stdout) == ("", "")
    first_day = datetime.now(UTC).date()
    for account, names in {"small": ["default"], "big": ["default", "large"], "free": ["unpriced"]}.items():
        daemon.PutAccount(account={"id": account})
        for name in names:
            daemon.Run(account=account, model=name, prompt="x")
    assert cli("spend").stdout.splitlines() == [
        "ACCOUNT  REQUESTS  TOKENS  COST",
        "big      2         200     0.000400",
        "small    1         100     0.000100",
        "free     1         100     -",
    ]
    assert {row["ACCOUNT"]: row["TOKENS"] for row in table(cli("account", "show").stdout)} == {
        "big": "200",
        "small": "100",
        "free": "100",
    }
    by_model = objects(cli("spend", "--by=model", "--account=big", "--since=7d", "--json").stdout)
    assert [(each["model"], each["usage"]["cost_micros"]) for each in by_model] == [("large", 300), ("default", 100)]
    by_day = objects(cli("spend", "--by=day", f"--since={first_day}", "--json").stdout)
    assert {each["day"] for each in by_day} <= {str(first_day), str(datetime.now(UTC).date())}
    assert sum(each["usage"]["total_tokens"] for each in by_day) == 400
    assert cli("spend", f"--since={first_day + timedelta(days=2)}").stdout == ""
    assert cli("spend", "--since=999999999w").stdout == cli("spend").stdout
    assert [cli("spend", f"--since={each}").exit_code for each in ("7", "1m", "2026-02-30", "")] == [2] * 4

    chart = start("spend", size=(20, 61), TOOLNEXUS_ADDRESS=daemon.address)
    assert chart.finish() == 0
    assert chart.text.splitlines()[1:] == [
        f"big             2     200  0.000400  {'━' * 24}",
        f"small           1     100  0.000100  {'━' * 6}",
        "free            1     100         -",
        "In all: 4 requests, 400 tokens, cost 0.000500",
    ]


def test_a_wait_for_funds_is_explained_and_the_account_shows_what_is_reserved(daemon, model, start):
    model.plays(turn := hang())
    # The cap of one reply is 8,192 tokens, so two do not fit at once.
    daemon.PutAccount(account={"id": "acme", "max_tokens": 15_000})
    runs = [daemon.Run.later(account="acme", prompt="x") for _ in range(2)]
    eventually(lambda: "model, funds" in invoke("ps", TOOLNEXUS_ADDRESS=daemon.address).stdout)
    assert invoke("ps", TOOLNEXUS_ADDRESS=daemon.address).stderr == f"funds: {FUNDS}\n"
    start("watch", size=(20, 80), TOOLNEXUS_ADDRESS=daemon.address).draws(FUNDS)
    [row] = table(invoke("account", "show", TOOLNEXUS_ADDRESS=daemon.address).stdout)
    assert int(row["RESERVED TOKENS"]) == daemon.GetAccount(id="acme").account.reserved_tokens > 8192
    turn.hold.set()
    for run in runs:
        run.result()

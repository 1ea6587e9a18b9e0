"""The steps of many sessions share a transaction, and none of them suffers for another."""

import psycopg
import pytest

from tests.money.support import billing, settled_account
from tests.replicas.support import paused
from tests.support.contract import eventually
from tests.support.model import hang
from tests.support.postgres import query

pytestmark = pytest.mark.postgres
SESSIONS = [f"s{number}" for number in range(30)]
LAST_PAGES_AND_THEIR_COMMITS = (
    "SELECT count(*), count(DISTINCT j.xmin::text) FROM sidecar_journal j JOIN sidecar_sessions USING (uid, position)"
)


def reply_together(replica, model, accounts=None):
    """Starts a run in each session. Gives the runs, and a function that has all their replies arrive at once."""
    hold = hang().hold
    model.behaviour = lambda seen: billing(5, 7, hold)
    runs = {
        session_id: replica.Run.later(session_id=session_id, prompt="go", account=(accounts or {}).get(session_id))
        for session_id in SESSIONS
    }
    eventually(lambda: len(model.requests) == len(runs))

    def reply():
        with paused(replica):
            hold.set()
            eventually(lambda: all(seen.answered for seen in model.requests))

    return runs, reply


def test_steps_that_come_together_share_commits_and_their_accounts_are_charged_exactly(replicas, model, store):
    [replica] = replicas(1)
    for name in ("acme", "other"):
        replica.PutAccount(account={"id": name, "max_tokens": 10**7})
    runs, reply = reply_together(replica, model, dict.fromkeys(SESSIONS, "acme") | {"s3": "other"})
    reply()
    assert all(run.result().result.text for run in runs.values())
    [(pages, commits)] = query(store, LAST_PAGES_AND_THEIR_COMMITS)
    assert pages == len(SESSIONS) and commits <= pages // 3
    usage = settled_account(replica).usage
    assert (usage.model_requests, usage.prompt_tokens, usage.completion_tokens) == (29, 29 * 5, 29 * 7)
    assert replica.GetAccount(id="other").account.usage.total_tokens == 12


def test_a_locked_account_holds_up_only_its_own_sessions(replicas, model, store):
    [replica] = replicas(1, lease_ms=600_000)
    replica.PutAccount(account={"id": "acme", "max_tokens": 10**7})
    runs, reply = reply_together(replica, model, {"s7": "acme", "s22": "acme"})
    with psycopg.connect(store) as blocker:
        blocker.execute("SELECT 1 FROM sidecar_accounts FOR UPDATE")
        reply()
        stuck = [runs.pop("s7"), runs.pop("s22")]
        assert all(run.result().result.text for run in runs.values())
        assert not any(run.done() for run in stuck)
    assert all(run.result().result.text for run in stuck)
    assert (len(model.requests), settled_account(replica).usage.total_tokens) == (len(SESSIONS), 24)


def test_a_step_that_the_database_refuses_fails_no_other(replicas, model, store):
    [replica] = replicas(1, lease_ms=600_000)
    runs, reply = reply_together(replica, model)
    query(
        store,
        """CREATE SEQUENCE refusals;
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN IF nextval('refusals') <= 3 THEN RAISE unique_violation; END IF; RETURN NEW; END $$;
        CREATE TRIGGER refuse BEFORE UPDATE ON sidecar_sessions FOR EACH ROW WHEN (NEW.id = 's15')
            EXECUTE FUNCTION refuse()""",
    )
    reply()
    assert all(run.result().result.text for run in runs.values())
    assert query(store, "SELECT last_value FROM refusals") == [(4,)]
    assert len(model.requests) == len(SESSIONS)

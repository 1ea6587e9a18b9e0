"""Metrics and traces follow the models through reloads of the config."""

import json
import signal

import pytest

from tests.support.contract import eventually
from tests.support.model import TOKENS, hang
from tests.telemetry.support import counted, scrape

pytestmark = pytest.mark.sqlite


def reload(daemon, models):
    staged = daemon.config_path.with_suffix(".new")
    staged.write_text(json.dumps(daemon.config | {"models": models}))
    staged.replace(daemon.config_path)
    daemon.process.send_signal(signal.SIGHUP)


def test_a_request_keeps_the_model_that_it_was_sent_to_and_later_ones_have_the_new(daemons, model, receiver):
    models = {"default": model.settings(model="old"), "spare": model.settings(model="dropped")}
    daemon = daemons(receiver.options(), http_listen="127.0.0.1:0", models=models).start()
    model.plays(turn := hang("fine"))
    in_flight = [daemon.Run.later(prompt="go", model=name) for name in models]
    model.request(1)

    def succeeded():
        return scrape(daemon)["config_last_reload_successful"][()]

    assert succeeded() == 1
    reload(daemon, {"default": model.settings(model="")})
    eventually(lambda: succeeded() == 0)
    reload(daemon, {"default": model.settings(model="new"), "more": model.settings(model="added")})
    eventually(lambda: succeeded() == 1)
    found = scrape(daemon)
    assert found["model_cooling_down"] == {("new", "default"): 0, ("added", "more"): 0}
    assert found["llm_request_outcomes_total"]["added", "unavailable"] == found["run_errors_total"]["new",] == 0

    turn.hold.set()
    assert [run.result().result.text for run in in_flight] == ["fine", "fine"]
    for name in ("default", "more"):
        daemon.Run(prompt="go", model=name)
    found = scrape(daemon)
    labels = ("old", "dropped", "new", "added")
    assert counted(found["llm_request_outcomes_total"]) == {(label, "ok"): 1 for label in labels}
    for label in labels:
        assert sum(count for key, count in found["agent_tokens_total"].items() if label in key) == TOKENS
        assert receiver.named(f"chat {label}").attributes["server.address"] == "127.0.0.1"

"""The gauges of what holds work up, each through a change and back."""

import sys

import pytest

from tests.support.contract import eventually, pb
from tests.support.model import Bytes, calls
from tests.telemetry.support import counted, get, scrape

pytestmark = pytest.mark.sqlite


def test_sources_hosts_and_the_calls_that_wait_for_one(daemons, model):
    servers = {"broken": {"command": sys.executable, "args": ["-c", ""]}}
    http_tools = {"look": {"url": model.url}}
    daemon = daemons(http_listen="127.0.0.1:0", mcp={"servers": servers}, http_tools=http_tools).start()
    eventually(lambda: {source.state for source in daemon.ListTools().sources} == {"down", "ready"})
    assert scrape(daemon)["source_up"] == {("mcp", "broken"): 0, ("http", "http_tools"): 1}

    def hosts_and_calls():
        found = scrape(daemon)
        return found["connected_hosts"][()], counted(found.get("calls_waiting_for_host", {}))

    assert hosts_and_calls() == (0, {})
    host = daemon.host({"pay": "paid", "find": "found"})
    assert hosts_and_calls() == (1, {})
    host.disconnect()
    eventually(lambda: hosts_and_calls() == (0, {}))
    model.plays(calls("pay", "pay", "find"), "done")
    handle = daemon.handle(tools=["pay", "find"])
    daemon.Wake(**handle, prompt="begin")
    eventually(lambda: hosts_and_calls() == (0, {("pay",): 2, ("find",): 1}))
    daemon.host({"pay": "paid"})
    daemon.host({"find": "found"})
    assert daemon.result(handle).text == "done"
    assert hosts_and_calls() == (2, {})


def test_a_model_that_cools_down_and_an_exhausted_account_which_is_not_named(daemons, model):
    models = {"default": model.settings(fallback=["backup"]), "backup": model.settings()}
    daemon = daemons(http_listen="127.0.0.1:0", models=models).start()
    assert scrape(daemon)["model_cooling_down"] == {("mock", "default"): 0, ("mock", "backup"): 0}
    model.plays(Bytes([], 429, {"retry-after": "3600"}), "fine")
    daemon.Run(prompt="go")
    assert scrape(daemon)["model_cooling_down"] == {("mock", "default"): 1, ("mock", "backup"): 0}

    daemon.PutAccount(account={"id": "tenant-7", "max_tokens": 1})
    assert scrape(daemon)["exhausted_accounts"] == {(): 0}
    assert daemon.Run(prompt="go", account="tenant-7").result.status == pb.RUN_STATUS_INCOMPLETE
    assert scrape(daemon)["exhausted_accounts"] == {(): 1}
    assert "tenant-7" not in get(daemon, "/metrics").text
    daemon.PutAccount(account={"id": "tenant-7"})
    assert scrape(daemon)["exhausted_accounts"] == {(): 0}

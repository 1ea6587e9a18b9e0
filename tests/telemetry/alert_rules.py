"""deploy/alerts.yaml against a real daemon. `make test-alerts` runs this, with the path of promtool in PROMTOOL."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.contract import eventually
from tests.support.daemon import COMMAND
from tests.support.model import calls
from tests.telemetry.support import get

DEPLOY = Path(__file__).parents[2] / "deploy"
RULES = [rule for group in yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"] for rule in group["rules"]]
# Prometheus adds these to every series.
TARGET_LABELS = {"job", "instance"}


@pytest.fixture
def scraped(daemons, model):
    """The text of a scrape that has a series of each kind."""
    models = {"default": model.settings(prices={"input": 1, "output": 1})}
    servers = {"broken": {"command": sys.executable, "args": ["-c", ""]}}
    daemon = daemons(http_listen="127.0.0.1:0", models=models, mcp={"servers": servers}).start()
    daemon.host({"find": "found", "pay": None}, max_concurrent=1)
    model.plays(calls("find"), calls("pay", "pay"))
    daemon.Wake(**daemon.handle(tools=["find", "pay"]), prompt="begin")
    eventually(lambda: len(model.requests) == 2)
    return eventually(lambda: 'host{tool="pay"}' in (text := get(daemon, "/metrics").text) and text)


def test_a_scrape_passes_promtool_and_has_every_series_label_and_value_that_the_rules_name(scraped):
    linted = subprocess.run([os.environ["PROMTOOL"], "check", "metrics"], input=scraped, text=True, capture_output=True)
    assert (linted.returncode, linted.stdout + linted.stderr) == (0, "")

    samples = [sample for family in text_string_to_metric_families(scraped) for sample in family.samples]
    for rule in RULES:
        grouped_by = re.findall(r"\w+", " ".join(re.findall(r"\b(?:by|on) \((.*?)\)", rule["expr"])))
        shown = re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])
        selectors = re.findall(r"(toolnexus_\w+)(?:\{(.*?)\})?", rule["expr"])
        assert selectors, rule["alert"]
        for name, matchers in selectors:
            series = [sample.labels for sample in samples if sample.name == name]
            assert series, f"{rule['alert']} names {name}"
            assert {*grouped_by, *shown} - TARGET_LABELS <= series[0].keys(), rule["alert"]
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                assert set(values.split("|")) <= {labels.get(label) for labels in series}, rule["alert"]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_each_alert_is_shown_to_fire_and_names_commands_that_exist(rule):
    tests = yaml.safe_load((DEPLOY / "alerts.test.yaml").read_text())["tests"]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    assert rule["alert"] in {case["alertname"] for case in cases if case.get("exp_alerts")}

    commands = re.findall(r"`toolnexus-sidecar (.*?)`", rule["annotations"]["summary"])
    assert commands
    for command in commands:
        assert refusal_of(command) == ""


@functools.cache
def refusal_of(command):
    """An unknown command or flag is an error even beside --help."""
    return subprocess.run([*COMMAND, *command.split(), "--help"], capture_output=True, text=True).stderr

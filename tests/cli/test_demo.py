"""`demo`, as a process with its own daemon."""

import os
import re
import signal
import tempfile

import pytest

from tests.support.model import KEY, Bytes, calls


@pytest.fixture
def demo(start):
    """Starts it, and checks that it leaves no file and no process behind."""
    with tempfile.TemporaryDirectory(prefix="cli-") as folder:
        started = []

        def make(*arguments, **options):
            started.append(start("demo", *arguments, TMPDIR=folder, **options))
            return started[-1]

        yield make
        assert os.listdir(folder) == []
        for pid in re.findall(r"process (\d+)", started[0].text):
            with pytest.raises(ProcessLookupError):
                os.kill(int(pid), 0)


def test_without_a_terminal_it_approves_by_itself_and_ignores_the_users_own_settings(demo, tmp_path):
    settings = {"TOOLNEXUS_STORE": f"sqlite:///{tmp_path}/mine.db", "TOOLNEXUS_CONFIG": "missing.yaml"}
    shown = demo(**settings, TOOLNEXUS_MODEL="costly", TOOLNEXUS_AUTH_TOKEN="t", FORCE_COLOR="1")
    assert shown.finish() == 0
    story = (
        r"model is scripted.*orders\.1 +state +running.*policy\.2 +state +running.*orders\.1 +settled +done"
        r".*asks +approval.*state +suspended.*answers pending.*kill -9.*the demo approves"
        r'.*answer +edited \S+ by demo to \S+"cents":3900.*asks +outcome.*host died.*ledger has a payment'
        r".*answer +took effect \S+ by ledger.*refund paid 3900"
        r".*settled +done.*settled +incomplete maxTokens.*find_order once and refund once, and paid 39\.00"
    )
    assert re.search(story, shown.text, re.DOTALL), shown.text
    assert re.search(r"starts again too, as process (\d+)\..*takes over from process \1\.", shown.text, re.DOTALL)
    assert "\x1b" not in shown.raw
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(("keys", "paid"), [("y\n", "39.00"), ("\n", "0.00")])
def test_on_a_terminal_it_pays_only_what_the_person_approves(demo, keys, paid):
    shown = demo(size=(24, 80))
    shown.shows("Approve? [y/N]")
    assert '"cents":4900' in shown.text.rpartition("Request req_")[2]
    assert "lowers the refund to 39.00" in shown.text
    assert "refund paid" not in shown.text
    shown.press(keys)
    assert shown.finish() == 0
    assert f"and paid {paid}." in shown.text
    assert max(map(len, shown.text.splitlines())) <= 80


def test_ctrl_c_at_the_prompt_is_not_an_answer(demo):
    shown = demo(size=(24, 80))
    shown.shows("Approve? [y/N]")
    assert shown.finish(signal.SIGINT) == 130
    assert "by you" not in shown.text


def test_a_real_model_drives_the_same_tools_and_its_failure_fails_the_demo(demo, model):
    def behave(seen):
        if "next_page" in seen.tools:
            return Bytes([b'{"error": {"message": "out of credit"}}'], 401)
        return "Refunded." if seen.results else calls(*[("refund", {"order": "A-1042", "cents": n}) for n in (1, 2)])

    model.behaviour = behave
    shown = demo("--model=mock", f"--base-url={model.url}", OPENAI_API_KEY=KEY)
    assert shown.finish() == 1
    assert "paid 1 cents" in shown.text and "paid 2 cents" in shown.text
    assert shown.text.splitlines()[-1].startswith("Error: MODEL_REJECTED")
    assert "scripted" not in shown.text


def test_a_real_model_without_a_key_is_an_error_and_never_the_scripted_one(demo):
    shown = demo("--model=mock")
    assert shown.finish() == 1
    assert "needs a key in OPENAI_API_KEY" in shown.text.splitlines()[-1]

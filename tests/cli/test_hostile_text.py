"""Text from models, tools, labels and ids stays text on a terminal."""

import re
import subprocess
import unicodedata

import pytest

from tests.cli.driving import invoke, objects
from tests.support.model import Bytes, calls
from toolnexus_sidecar.cli import escaping

pytestmark = pytest.mark.sqlite

MARKUP = "[blink]x[/oops]:bomb:\u202e\u2066\u200b"
HOSTILE = f"{MARKUP}\x1b[5m\x1b]52;c;eA==\x07\x9b2J\r\b\x7f\u2028\nFORGED"
SHOWN = r"[blink]x[/oops]:bomb:\u202e\u2066\u200b"


def assert_harmless(process, *places):
    """Each place's text arrived, as text."""
    text = process.text
    assert [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf", "Zl")] == []
    assert "\x1b[5m" not in process.raw
    assert not re.search("^FORGED", text, re.MULTILINE)
    assert [place for place in places if place + SHOWN not in text] == [], text


def test_no_command_lets_it_act(daemon, model, start):
    session, request_id = f"session{MARKUP}", f"id{MARKUP}"
    pending = {"id": request_id} | {field: field + HOSTILE for field in ("kind", "prompt", "url")}
    tools = {"read": f"output{HOSTILE}", "fail": {"error": f"error{HOSTILE}"}, "ask": {"pending": pending}}
    daemon.host(tools, description=f"description{HOSTILE}", version=f"version{MARKUP}")
    daemon.PutAgent(agent={"name": "assistant", "tools": [*tools]})
    # `run` prints the answer's own lines as they are, so this text alone has no forged one.
    said = f"said{HOSTILE}".replace("FORGED", "")
    model.plays(calls(f"name{HOSTILE}", ("read", {"a": f"argument{MARKUP}"}), "fail", "ask", text=said))

    def on_terminal(*arguments):
        return start(*arguments, size=(40, 1000), TOOLNEXUS_ADDRESS=daemon.address)

    def finished(code, *arguments):
        process = on_terminal(*arguments)
        assert process.finish() == code, process.text
        return process

    account = f"account{MARKUP}"
    assert_harmless(finished(0, "account", "set", account), "account")
    flags = ("--session", session, "--account", account, f"--label=key{MARKUP}=value{HOSTILE}")
    run = finished(3, "run", f"input{HOSTILE}", *flags)
    assert_harmless(run, "said", "name", "output", "error", "session", "id", "kind", "prompt", "url")
    handle = {"session_id": session, "handle_id": "root/assistant.1"}
    file = {"name": f"file{HOSTILE}", "media_type": "text/plain", "data": b"x"}
    daemon.Wake(**handle, prompt=f"steer{HOSTILE}", attachments=[file], if_busy="IF_BUSY_STEER")
    daemon.PutSchedule(**handle, schedule={"name": "later", "prompt": f"later{HOSTILE}", "time": {"seconds": 1 << 32}})
    assert_harmless(finished(0, "sessions"), "session", "key", "value", "account")
    assert_harmless(finished(0, "spend"), "account")
    assert_harmless(finished(0, "ps"), "session", "key", "value")
    assert_harmless(finished(0, "inspect", session), "session", "value", "id", "kind", "prompt", "url", "later")
    assert_harmless(finished(0, "tools"), "description", "version")
    screen = on_terminal("watch")
    screen.draws("1 Request")
    assert_harmless(screen, "session", "key", "value", "id", "kind", "prompt")
    screen.press("\r")
    screen.draws(f"url{SHOWN}")
    screen.press("d")
    screen.draws("A message for the model")
    screen.press("\x1b[200~\x9b5m\x07\x1b[201~\r")
    screen.draws(f"Decline id{SHOWN}?")
    screen.press("\r")
    screen.draws("Nothing was sent")
    screen.press("t")
    screen.draws(f"output{SHOWN}")
    screen.press("q")
    screen.finish()
    assert_harmless(screen, "url", "input", "said", "name", "output", "error")

    model.plays(Bytes([f'{{"error": {{"message": "provider{MARKUP}\\u001b[5m"}}}}'.encode()], 400))
    declined = finished(0, "decline", session, request_id, f"--actor=actor{MARKUP}", f"--message=why{HOSTILE}")
    assert_harmless(declined, "session", "id")
    daemon.result(handle)
    assert_harmless(finished(1, "run", "x"), "provider")
    assert_harmless(finished(0, "ps", "--failed"), "provider")
    assert_harmless(finished(0, "inspect", session), "provider", "actor", "why")
    transcript = finished(0, "transcript", session, "assistant.1")
    assert_harmless(transcript, "input", "said", "name", "output", "error", "steer", "file", "provider", "actor", "why")
    daemon.CloseHandle(session_id=session)
    events = finished(0, "watch", session)
    assert_harmless(events, "input", "said", "name", "output", "kind", "actor", "provider", "steer", "file", "why")
    assert_harmless(finished(0, "account", "stop", account), "account")

    exact = invoke("transcript", session, "assistant.1", "--json", TOOLNEXUS_ADDRESS=daemon.address).stdout
    assert re.fullmatch(r"[\x20-\x7e\n]+", exact)
    assert objects(exact)[1]["reply"]["text"] == said


def test_other_scripts_and_emoji_are_left_alone():
    text = "می\u200cشد 日本語 שלום 👩\u200d💻\n\tcode\\n"
    assert escaping.prose(text) == text


def test_a_suggested_command_reads_back_as_the_id_itself():
    ids = ["plain", "two words", "it's $(id) `id` !!", f"'\\{HOSTILE}"]
    words = " ".join(map(escaping.shell_word, ids))
    assert words.isprintable()
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {words}"], capture_output=True, check=True).stdout
    assert printed.decode().split("\0")[:-1] == ids

"""Attachments in prompts and results: what the model gets, what is stored, and what is refused."""

import asyncio
import hashlib
import json
import os

import pytest

from tests.conversations.support import CHAT, IMAGE, entries, joined, named, refusal
from tests.support.contract import fails
from tests.support.invariants import check_store, read_rows
from tests.support.model import STYLES, calls
from toolnexus_sidecar.store.sqlite_file import backup
from toolnexus_sidecar.store.transfer import transfer

PDF = {"media_type": "application/pdf", "name": "report", "data": os.urandom(1_200_000)}
NOTES = {"media_type": "Text/Plain; charset=utf-8", "name": "notes", "data": "naïve notes".encode()}


def digest(attachment):
    return hashlib.sha256(attachment["data"]).hexdigest()


def stored_bytes(store):
    [[(size,)]] = read_rows(store, "sum(length(body)) FROM sidecar_attachments")
    return size or 0


def test_every_style_gets_them_after_a_crash_and_they_are_stored_once(daemon, model, store):
    model.behaviour = lambda seen: calls("look", "look") if seen.said[0] == "read" and len(seen.files) == 1 else "ok"
    daemon.host({"look": {"output": "", "attachments": [IMAGE]}})
    for style in STYLES:
        agent = {"model": style, "tools": ["look"]}
        result = daemon.Run(session_id=style, definition=agent, prompt="read", attachments=[PDF, NOTES]).result
        assert [each.digest for each in result.tool_calls[0].result.attachments] == [digest(IMAGE)]
    daemon.restart()
    for style in STYLES:
        chat = CHAT | {"session_id": style}
        daemon.Run(**chat, attachments=[{"digest": digest(IMAGE)}])
        seen = model.requests[-1]
        assert (seen.style, seen.files) == (style, [PDF["data"], *[IMAGE["data"]] * 3])
        assert "naïve notes" in seen.text
        shown = joined(daemon.GetModelRequest(**chat, task=2)).decode()
        assert all(digest(each) in shown for each in (PDF, NOTES, IMAGE)) and len(shown) < 5000
    pdf, notes = entries(daemon, chat)[0].input.attachments
    assert (pdf.name, pdf.size, pdf.data, notes.media_type) == ("report", len(PDF["data"]), b"", "text/plain")
    assert stored_bytes(store) == sum(len(each["data"]) for each in (PDF, NOTES, IMAGE))
    check_store(store)


def test_they_are_erased_with_their_last_session_even_where_that_is_a_fork(daemon, store, tmp_path):
    source = named(daemon.Run(prompt="read", attachments=[PDF]).result)
    daemon.Run(session_id="copy", prompt="more", history={"fork": source})
    daemon.DeleteSession(session_id=source["session_id"])
    assert joined(daemon.GetAttachment(session_id="copy", digest=digest(PDF))) == PDF["data"]
    daemon.Run(session_id="other", prompt="hello")
    with fails("NOT_FOUND", field="digest"):
        joined(daemon.GetAttachment(session_id="other", digest=digest(PDF)))
    daemon.DeleteSession(session_id="copy")
    assert stored_bytes(store) == 0
    assert not any(PDF["data"][5000:5100] in path.read_bytes() for path in tmp_path.glob("sidecar.db*"))
    check_store(store)


@pytest.mark.postgres
def test_backup_and_migrate_move_them(daemons, store, tmp_path):
    first = daemons(store=f"sqlite:///{tmp_path}/first.db").start()
    first.Run(session_id="s", prompt="read", attachments=[PDF], labels={"user": "u"})
    backup(tmp_path / "first.db", tmp_path / "copy.db")
    asyncio.run(transfer(tmp_path / "copy.db", store))
    second = daemons().start()
    assert joined(second.GetAttachment(session_id="s", digest=digest(PDF))) == PDF["data"]
    assert second.ListSessions(labels={"user": "u"}).sessions == first.ListSessions().sessions
    check_store(store)


@pytest.mark.sqlite
@pytest.mark.parametrize("no", [refusal("invalid content"), refusal("image input is not supported", 500)])
def test_a_model_that_refuses_a_tools_images_gets_placeholders_from_then_on(daemon, model, no):
    model.behaviour = lambda seen: no if seen.files else "ok" if seen.results else calls("look")
    daemon.host({"look": {"output": "shot", "attachments": [IMAGE]}})
    for _ in range(2):
        assert daemon.Run(session_id="s", definition={"tools": ["look"]}, prompt="see").result.text == "ok"
    assert [bool(seen.files) for seen in model.requests] == [False, True, False, False, False]
    assert model.requests[-1].results == ['shot\n[attachment "a.png": image/png, 15 bytes; it is not shown]']
    assert json.loads(joined(daemon.GetModelRequest(**CHAT, task=1, turn=2))) == model.requests[2].body
    # Its own input is the host's to correct.
    with fails("MODEL_REJECTED"):
        daemon.Run(**CHAT, prompt="and this", attachments=[IMAGE])
    assert daemon.Run(**CHAT, prompt="never mind").result.text == "ok"


@pytest.mark.sqlite
def test_bad_ones_are_refused_by_field_and_change_nothing(daemon, model):
    large = IMAGE | {"data": bytes(17 << 20)}
    for field, given in [
        ("attachments[1].media_type", [IMAGE, IMAGE | {"media_type": "application/zip"}]),
        ("attachments[0].media_type", [IMAGE | {"media_type": 'text/x"\n'}]),
        ("attachments[0].data", [NOTES | {"data": b"\xff"}]),
        ("attachments[0].data", [IMAGE | {"data": b""}]),
        ("attachments[0].data", [IMAGE | {"data": bytes((20 << 20) + 1)}]),
        ("attachments[0].digest", [IMAGE | {"digest": digest(PDF)}]),
        ("attachments[0].digest", [{"digest": "short"}]),
        ("attachments[1].media_type", [IMAGE, {"media_type": "text/plain", "digest": digest(IMAGE)}]),
        ("attachments", [IMAGE] * 21),
        ("attachments", [large, {"digest": digest(large)}]),
    ]:
        with fails("INVALID_REQUEST", field=field):
            daemon.Run(session_id="s", prompt="see", attachments=given)
    with fails("NOT_FOUND", field="attachments[0].digest"):
        daemon.Run(session_id="s", prompt="see", attachments=[{"digest": digest(IMAGE)}])
    assert not daemon.ListSessions().sessions

    model.plays(calls("look"), "ok")
    host = daemon.host({"look": None})
    run = daemon.Run.later(definition={"tools": ["look"], "bounds": {"max_evidence_bytes": 100}}, prompt="see")
    with fails("INVALID_REQUEST", field="result.attachments"):
        host.finish(host.invocation(), {"error": "no", "attachments": [IMAGE]})
    with fails("NOT_FOUND", field="result.attachments[0].digest"):
        host.finish(host.invocation(), {"output": "", "attachments": [{"digest": digest(IMAGE)}]})
    assert host.finish(host.invocation(), {"output": "", "attachments": [large]}).accepted
    assert run.result().result.text == "ok" and model.requests[1].files == [large["data"]]

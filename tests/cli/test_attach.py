"""`run --attach`."""

import hashlib

import pytest

from tests.cli.driving import objects

pytestmark = pytest.mark.sqlite

BINARY = b"\xff\x00\x01"
MIB = 1 << 20


def flags(folder, files):
    for name, data in files:
        (folder / name).write_bytes(data)
    return [f"--attach={folder / name}" for name, _ in files]


def test_each_file_gets_the_type_of_its_name_or_else_is_text(cli, session, tmp_path):
    cases = [
        ("a.PNG", BINARY, "image/png"),
        ("a.jpg", BINARY, "image/jpeg"),
        ("a.webp", BINARY, "image/webp"),
        ("a.pdf", BINARY, "application/pdf"),
        ("a.csv", b"1,2", "text/csv"),
        ("a.json", b"{}", "text/plain"),
        ("a.svg", b"<svg/>", "text/plain"),
        ("Makefile", "é".encode(), "text/plain"),
    ]
    assert cli("run", "look", "--session", session, *flags(tmp_path, [case[:2] for case in cases])).exit_code == 0
    given = objects(cli("transcript", session, "assistant.1", "--json").stdout)[0]["input"]
    assert given["prompt"] == "look"
    assert [(each["name"], each["digest"], each["media_type"]) for each in given["attachments"]] == [
        (name, hashlib.sha256(data).hexdigest(), media_type) for name, data, media_type in cases
    ]


def test_a_file_needs_no_prompt_and_shows_in_the_transcript_and_the_events(cli, sidecar, session, tmp_path):
    result = cli("run", "--session", session, *flags(tmp_path, [("caf\udce9.png", BINARY * 1024)]))
    assert result.exit_code == 0
    assert " attached caf\ufffd.png (image/png, 3 KiB)\n" in cli("transcript", session, "assistant.1").stdout
    sidecar.CloseHandle(session_id=session)
    assert "task 1   (attached: caf\ufffd.png)\n" in cli("watch", session).stdout


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ([("a.txt", b"", 0)], "a.txt' is empty"),
        ([("a.txt", BINARY, 1)], "a.txt' is not UTF-8 text"),
        ([("a.zip", BINARY, 1)], "a.zip' is application/zip; a model takes PNG"),
        ([("a.png.gz", BINARY, 1)], "a.png.gz' is not text"),
        ([("a", b"\0", 1)], "a' is not text"),
        ([("a.png", b"x", 20 * MIB + 1)], "a.png' is over 20 MiB"),
        ([("a.png", b"x", 17 * MIB)] * 2, "over 32 MiB together"),
        ([("a.png", b"x", 1)] * 21, "21 files"),
    ],
)
def test_a_file_that_cannot_be_sent_is_a_usage_error(cli, tmp_path, files, complaint):
    result = cli("run", "x", *flags(tmp_path, [(name, data * times) for name, data, times in files]))
    assert result.exit_code == 2
    assert complaint in result.stderr


def test_a_missing_file_and_a_folder_are_named_as_text(cli, tmp_path):
    assert r"'no\x1b[5m' cannot be read: No such file" in cli("run", "--attach=no\x1b[5m").stderr
    assert "cannot be read: Is a directory" in cli("run", f"--attach={tmp_path}").stderr

"""What the tests of conversations share."""

import json

from tests.support.model import Bytes

CHAT = {"session_id": "s", "handle_id": "root/assistant.1"}
IMAGE = {"media_type": "image/png", "name": "a.png", "data": b"\x89PNG not really"}


def refusal(message, status=400):
    return Bytes([json.dumps({"error": {"message": message}}).encode()], status)


def with_window(most_bytes, reply):
    """A model that refuses a longer request, and writes "GIST" where it is asked for a Summary."""

    def behaviour(seen):
        if len(seen.text) > most_bytes:
            return refusal("prompt is too long")
        return "GIST" if is_for_summary(seen) else reply(seen)

    return behaviour


def is_for_summary(seen):
    return seen.system.startswith("You write the summary")


def entries(daemon, handle=CHAT, page_size=0):
    found, token = [], ""
    while True:
        page = daemon.GetTranscript(**handle, page_token=token, page_size=page_size)
        found += page.entries
        if not (token := page.next_page_token):
            return found


def kinds(daemon, handle=CHAT):
    return [entry.WhichOneof("kind") for entry in entries(daemon, handle)]


def joined(pieces):
    return b"".join(piece.data for piece in pieces)


def named(result):
    return {"session_id": result.session_id, "handle_id": result.handle_id}

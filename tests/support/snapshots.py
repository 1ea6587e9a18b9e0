"""Snapshots and history without a database, and the comparison of a loaded state with the whole fold."""

import msgspec

from toolnexus_sidecar.core import fold, snapshots
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.store import snapshots as stored


class SnapshotStore:
    """One session's rows in sidecar_snapshots and sidecar_history, in the store's own encoding."""

    def __init__(self, definitions, snapshot=None, items=()):
        self._definitions = definitions
        self.snapshot = snapshot
        self.items = dict(items)

    def save(self, session):
        self.snapshot = stored.encode(session)
        self.items |= {stored.item_key(key): stored.encode(item) for key, item in session.history.unsaved.items()}
        snapshots.forget_history(session)

    def load(self, tail=()):
        """The snapshot's state, with the pages after it folded in."""
        session = stored.decode_session(self.snapshot)
        self.recall(session, lambda: snapshots.needs(session))
        for page in tail:
            self.fold(session, page)
        return session

    def fold(self, session, page):
        self.recall(session, lambda: fold.needs(session, page))
        fold.fold(session, page)
        session.history.forget_recalled()

    def item(self, key):
        body = self.items.get(stored.item_key(key))
        return body and stored.decode_item(key, body)

    def recall(self, session, needs):
        while missing := session.missing(needs()):
            for key in missing:
                is_definition = key.kind is Kind.DEFINITION
                session.history.add_recalled(key, self._definitions[key.name] if is_definition else self.item(key))

    def tasks(self, transcript):
        keys = (HistoryKey(Kind.TASK, transcript.handle_id, number) for number in transcript.numbers)
        return [transcript.in_memory.get(key.number) or self.item(key) for key in keys]

    def check_equals(self, session, whole):
        """`session` rests on this store's history, and `whole` was folded from the first page."""
        assert plain(session) == plain(whole), "restorable: the live state differs from the fold"
        items = self.items | {
            stored.item_key(key): stored.encode(item) for key, item in session.history.unsaved.items()
        }
        for key, item in whole.history.unsaved.items():
            body = items.pop(stored.item_key(key), None)
            assert body and msgspec.msgpack.decode(body) == plain(item), f"restorable: {key} differs from the fold"
        assert not items, "restorable: the history has an item that the fold has not"


def plain(value):
    """A state or an item of history as lists and dicts, for comparing two of them whole."""
    return msgspec.msgpack.decode(stored.encode(value))

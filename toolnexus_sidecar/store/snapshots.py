"""How snapshots and history are encoded, written and read. `core/snapshots.py` says what they are."""

import hashlib
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import msgspec

from toolnexus_sidecar.core.history import History, HistoryKey, Kind
from toolnexus_sidecar.core.records import KeyUsed
from toolnexus_sidecar.core.snapshots import VERSION
from toolnexus_sidecar.core.state import CallRequest, Handle, Invocation, Session, Task
from toolnexus_sidecar.core.timers import Timer, Timers
from toolnexus_sidecar.core.values import Attachment
from toolnexus_sidecar.store import codec
from toolnexus_sidecar.store.errors import BadSnapshot, Raced
from toolnexus_sidecar.store.queries import ROWS_AT_ONCE, Queries, marks, small_body
from toolnexus_sidecar.store.statements import Statement

_SNAPSHOT = (
    "INSERT INTO sidecar_snapshots (uid, version, position, body) VALUES (?, ?, ?, ?) ON CONFLICT (uid)"
    " DO UPDATE SET version = excluded.version, position = excluded.position, body = excluded.body"
)
_ITEMS = (
    "INSERT INTO sidecar_history (uid, item, body) VALUES {} ON CONFLICT (uid, item) DO UPDATE SET body = excluded.body"
)
_ITEMS_IN_A_STATEMENT = 20


def _as_plain_value(value: Any) -> Any:
    """For the two fields of a Session that are no Structs. The history is left out, as a zero."""
    return list(value.due.items()) if isinstance(value, Timers) else 0


def _from_plain_value(kind: type, value: Any) -> Any:
    return Timers(msgspec.convert(value, list[tuple[Timer, int]])) if kind is Timers else History()


encode = msgspec.msgpack.Encoder(enc_hook=_as_plain_value).encode
_SESSION = msgspec.msgpack.Decoder(Session, dec_hook=_from_plain_value)
_ITEM_DECODERS: dict[Kind, msgspec.msgpack.Decoder[Any]] = {
    Kind.HANDLE: msgspec.msgpack.Decoder(Handle),
    Kind.TASK: msgspec.msgpack.Decoder(Task),
    Kind.INVOCATION: msgspec.msgpack.Decoder(Invocation),
    Kind.REQUEST: msgspec.msgpack.Decoder(CallRequest),
    Kind.IDEMPOTENCY_KEY: msgspec.msgpack.Decoder(KeyUsed),
    Kind.ATTACHMENT: msgspec.msgpack.Decoder(Attachment),
}


def decode_session(body: bytes) -> Session:
    session = codec.decode(_SESSION, body, BadSnapshot)
    session.history.saved_position = session.position
    return session


def decode_item(key: HistoryKey, body: bytes) -> Any:
    return codec.decode(_ITEM_DECODERS[key.kind], body, BadSnapshot)


def item_key(key: HistoryKey) -> bytes:
    """A name can be any text of any length, so the index has its digest. A handle's tasks lie together, in order."""
    return hashlib.blake2b(codec.encode(key[:2]), digest_size=16).digest() + key.number.to_bytes(4, signed=True)


def saving(session: Session, body: bytes) -> list[Statement]:
    """Writes a session's encoded snapshot, and the history that has finished since its last one."""
    writes: list[Statement] = [(_SNAPSHOT, (session.uid, VERSION, session.position, body))]
    rows = [(session.uid, item_key(key), encode(item)) for key, item in session.history.unsaved.items()]
    for start in range(0, len(rows), _ITEMS_IN_A_STATEMENT):
        some = rows[start : start + _ITEMS_IN_A_STATEMENT]
        writes.append((_ITEMS.format(", ".join(["(?, ?, ?)"] * len(some))), [value for row in some for value in row]))
    return writes


def discarding(uid: str) -> list[Statement]:
    """The history may stay: nobody reads it without a snapshot, and the fold that makes one writes it all again."""
    return [("DELETE FROM sidecar_snapshots WHERE uid = ?", (uid,))]


async def read_snapshot(queries: Queries, uid: str) -> tuple[Session, int] | None:
    """The state, and the size that it is stored in."""
    select = "SELECT position, body FROM sidecar_snapshots WHERE uid = ? AND version = ?"
    for position, body in await queries.fetch(select, (uid, VERSION)):
        session = decode_session(body)
        if (session.uid, session.position) != (uid, position):
            raise BadSnapshot("the snapshot is of another session or page")
        return session, len(body)
    return None


async def stored_position(queries: Queries, uid: str) -> int:
    """The page that the session's snapshot is of, or zero where it has none."""
    rows = await queries.fetch("SELECT position FROM sidecar_snapshots WHERE uid = ? AND version = ?", (uid, VERSION))
    return int(rows[0][0]) if rows else 0


async def read_items(
    queries: Queries, uid: str, keys: Sequence[HistoryKey], positions: range | None = None
) -> AsyncGenerator[tuple[HistoryKey, bytes | None]]:
    """The encoded items in the order of their keys, with None for one that the store does not have.

    The history is as of the stored snapshot. Raises Raced where there is none, or it is of a page outside `positions`.
    """
    for start in range(0, len(keys), ROWS_AT_ONCE):
        some = {item_key(key): key for key in keys[start : start + ROWS_AT_ONCE]}
        bodies = await _read_bodies(queries, uid, list(some), small_body("h.body"), positions)
        for item, key in some.items():
            if item in bodies and bodies[item] is None:
                yield key, (await _read_bodies(queries, uid, [item], "h.body", positions)).get(item)
            else:
                yield key, bodies.get(item)


async def _read_bodies(
    queries: Queries, uid: str, items: list[bytes], column: str, positions: range | None
) -> dict[bytes, bytes | None]:
    rows = await queries.fetch(
        f"SELECT s.position, h.item, {column} FROM sidecar_snapshots s"
        f" LEFT JOIN sidecar_history h ON h.uid = s.uid AND h.item IN ({marks(items)})"
        " WHERE s.uid = ? AND s.version = ?",
        (*items, uid, VERSION),
    )
    if not rows or (positions is not None and rows[0][0] not in positions):
        raise Raced("the session's snapshot has changed")
    return {item: body for _, item, body in rows}

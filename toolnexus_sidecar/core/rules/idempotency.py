"""Idempotency keys. The first call with a key records what is needed to give a repeat the same answer."""

from collections.abc import Iterator
from typing import NamedTuple

from toolnexus_sidecar.core.errors import Code, Refusal, quoted
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.records import KeyUsed
from toolnexus_sidecar.core.step import Step


class Key(NamedTuple):
    """An idempotency key, and a digest of the call that carries it."""

    key: str
    fingerprint: bytes


def needs(key: Key | None) -> Iterator[HistoryKey]:
    if key:
        yield HistoryKey(Kind.IDEMPOTENCY_KEY, key.key)


def first_use(step: Step, key: Key | None) -> KeyUsed | None:
    """Where the call is a repeat, the record of the first. A key that came with other content is refused."""
    used = step.session.find_key(key.key) if key else None
    if key and used and used.fingerprint != key.fingerprint:
        message = f"the idempotency_key {quoted(key.key)} was used before with other content"
        raise Refusal(Code.CONFLICT, message, field="idempotency_key")
    return used

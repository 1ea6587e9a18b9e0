"""Who may call what."""

import hashlib
import hmac
from collections.abc import Callable, Sequence
from typing import NamedTuple

from toolnexus_sidecar.config.settings import Scope, Token
from toolnexus_sidecar.core.errors import Code, Refusal

ALL_SCOPES = frozenset[Scope](("watch", "read", "operate", "control"))
_CONTROL = frozenset[Scope](("control",))
_OPERATE = _CONTROL | {"operate"}
_READ = frozenset[Scope](("read", "control"))
_WATCH = _READ | {"watch"}

# The scopes that allow each RPC. One that is not listed needs control, so that a new RPC cannot be left open.
_ALLOWED = {
    "GetVocabulary": ALL_SCOPES,
    # Each call that it carries needs the scope of its own RPC.
    "Carry": ALL_SCOPES,
    "ServerReflectionInfo": ALL_SCOPES,
    "WatchHandles": _WATCH,
    "ListHandles": _WATCH,
    "Inspect": _WATCH,
    "ListTools": _WATCH,
    "ListSessions": _WATCH,
    "Watch": _READ,
    "GetTranscript": _READ,
    "GetAttachment": _READ,
    "GetModelRequest": _READ,
    "Wait": _READ,
    "ListAgents": _READ,
    "GetAccount": _READ,
    "ListAccounts": _READ,
    "ListSpend": _READ,
    "Interrupt": _OPERATE,
    "CloseHandle": _OPERATE,
}


def may_read_content(scopes: frozenset[Scope]) -> bool:
    return not _READ.isdisjoint(scopes)


def _digest(token: str) -> bytes:
    """Digests have one length, so comparing them takes the same time whatever was sent."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


class Caller(NamedTuple):
    scopes: frozenset[Scope]
    token_name: str = ""


_ANYONE = Caller(ALL_SCOPES)


class Access:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = [(_digest(token.token), Caller(frozenset(token.scopes), token.name)) for token in tokens]

    def caller(self, header: Callable[[str], str]) -> Caller:
        """Refuses one whose token is not known. `header` gives a value of the call's metadata."""
        if not self._tokens:
            return _ANYONE
        authorization = header("authorization")
        scheme, _, token = authorization.strip().partition(" ")
        given = _digest(token.strip())
        scopes = frozenset[Scope]()
        name = ""
        for digest, listed in self._tokens:
            if hmac.compare_digest(given, digest):
                scopes |= listed.scopes
                name = name or listed.token_name
        if scheme.lower() != "bearer" or not scopes:
            problem = "the token is not known" if authorization else "no token was sent"
            raise Refusal(Code.UNAUTHENTICATED, f"{problem}; send the metadata authorization: Bearer TOKEN")
        return Caller(scopes, name)


def check_allowed(method: str, scopes: frozenset[Scope]) -> None:
    allowed = _ALLOWED.get(method, _CONTROL)
    if allowed.isdisjoint(scopes):
        raise Refusal(Code.FORBIDDEN, f"{method} needs a token with the scope {' or '.join(sorted(allowed))}")

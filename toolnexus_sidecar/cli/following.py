"""Reads the daemon's streams: what is stored, or what comes for as long as we watch, across its restarts."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import grpc

from toolnexus_sidecar.cli.connection import Connection, error_info
from toolnexus_sidecar.v1 import handle_pb2, watch_pb2, watch_pb2_grpc

_Message = TypeVar("_Message")
Key = tuple[str, str]

_PAUSE_SECONDS = 0.5
_PASSING_REASONS = ("UNAVAILABLE", "OVERLOADED", "INTERNAL")
# Without a reason, these are what a broken connection or a proxy's reset looks like.
_PASSING_CODES = ("UNAVAILABLE", "CANCELLED", "INTERNAL", "UNKNOWN")


class Lost:
    """Comes once in each outage. The next message is the first of a new stream."""


class Changes(NamedTuple):
    changed: list[handle_pb2.Handle]
    removed: list[handle_pb2.Handle]


def reconnecting(open_stream: Callable[[], Iterable[_Message]]) -> Iterator[_Message | Lost]:
    """A daemon that never answered is an error: the address is more likely wrong than the daemon down."""
    reached = connected = False
    while True:
        try:
            for message in open_stream():
                reached = connected = True
                yield message
            return
        except grpc.RpcError as error:
            reason = error_info(error)[0]
            if not (reached and (reason in _PASSING_REASONS if reason else error.code().name in _PASSING_CODES)):
                raise
        if connected:
            connected = False
            yield Lost()
        time.sleep(_PAUSE_SECONDS)


def session_events(connection: Connection, session_id: str, handle_id: str) -> Iterator[list[watch_pb2.Event] | Lost]:
    """Each stored event once, from the first, until the session is closed."""
    request = watch_pb2.WatchRequest(session_id=session_id, handle_id=handle_id, include_deltas=True)
    rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).Watch
    for message in reconnecting(lambda: connection.stream(rpc, request)):
        if isinstance(message, Lost):
            yield message
            continue
        request.session_uid = message.session_uid or request.session_uid
        request.after_sequence = max([request.after_sequence, *(event.sequence for event in message.events)])
        yield list(message.events)


def stored_events(connection: Connection, view: handle_pb2.Handle, after: int = 0) -> Iterator[watch_pb2.Event]:
    """Those of the handle and its descendants, up to the moment of `view`."""
    if after >= view.sequence:
        return
    # It watches the whole session. A stream of one handle would skip the last event, and so never tell us to stop.
    request = watch_pb2.WatchRequest(session_id=view.session_id, session_uid=view.session_uid, after_sequence=after)
    stream = connection.stream(watch_pb2_grpc.WatchServiceStub(connection.channel).Watch, request)
    try:
        for event in (event for message in stream for event in message.events):
            if f"{event.handle_id}/".startswith(f"{view.id}/"):
                yield event
            if event.sequence >= view.sequence:
                return
    finally:
        stream.cancel()


def key(handle: handle_pb2.Handle) -> Key:
    return handle.session_uid, handle.id


def handle_changes(connection: Connection, wanted: watch_pb2.HandleFilter) -> Iterator[Changes | Lost]:
    """After an outage it gives what differs, with the handles that went meanwhile as removed."""
    request = watch_pb2.WatchHandlesRequest(filter=wanted)
    rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).WatchHandles
    known: dict[Key, handle_pb2.Handle] = {}
    unconfirmed: set[Key] = set()
    for message in reconnecting(lambda: connection.stream(rpc, request)):
        if isinstance(message, Lost):
            unconfirmed = set(known)
            yield message
            continue
        changed = [detached(handle) for handle in message.handles if known.get(key(handle)) != handle]
        known.update((key(handle), handle) for handle in changed)
        unconfirmed.difference_update(map(key, message.handles))
        removed = list(message.removed)
        if message.synced:
            removed += [known[gone] for gone in unconfirmed]
            unconfirmed = set()
        for handle in removed:
            known.pop(key(handle), None)
        yield Changes(changed, removed)


def detached(handle: handle_pb2.Handle) -> handle_pb2.Handle:
    """A copy to keep, since a part of a message holds the whole of it in memory."""
    return handle_pb2.Handle.FromString(handle.SerializeToString())

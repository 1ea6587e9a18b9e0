"""Listings of handles and sessions: whole, counted, or narrowed to those that changed last."""

import time
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.v1 import handle_pb2, vocabulary_pb2, watch_pb2, watch_pb2_grpc

State: TypeAlias = vocabulary_pb2.HandleState.ValueType
LIVE_STATES = (vocabulary_pb2.HANDLE_STATE_RUNNING, vocabulary_pb2.HANDLE_STATE_SUSPENDED)
_OPEN_STATES = (*LIVE_STATES, vocabulary_pb2.HANDLE_STATE_IDLE)


def states_of(wanted: watch_pb2.HandleFilter) -> list[State]:
    """The states that the filter allows, the live ones first."""
    states = (*_OPEN_STATES, vocabulary_pb2.HANDLE_STATE_CLOSED)
    return [state for state in states if state in (wanted.states or _OPEN_STATES)]


def narrowed(wanted: watch_pb2.HandleFilter, **fields: Any) -> watch_pb2.HandleFilter:
    """A copy with these fields replaced."""
    kept = {field.name: value for field, value in wanted.ListFields()}
    return watch_pb2.HandleFilter(**kept | fields)


def one(connection: Connection, session_id: str, handle_id: str = "") -> handle_pb2.Handle:
    request = watch_pb2.InspectRequest(session_id=session_id, handle_id=handle_id)
    return connection.call(watch_pb2_grpc.WatchServiceStub(connection.channel).Inspect, request).handle


def every(connection: Connection, wanted: watch_pb2.HandleFilter) -> Iterator[handle_pb2.Handle]:
    """In the order of creation, a page at a time."""
    rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).ListHandles
    for page in connection.pages(rpc, watch_pb2.ListHandlesRequest(filter=wanted)):
        yield from page.handles


def sessions(connection: Connection, labels: dict[str, str], account: str = "") -> Iterator[handle_pb2.Session]:
    rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).ListSessions
    for page in connection.pages(rpc, watch_pb2.ListSessionsRequest(labels=labels, account=account)):
        yield from page.sessions


def _first(connection: Connection, wanted: watch_pb2.HandleFilter) -> watch_pb2.ListHandlesResponse:
    request = watch_pb2.ListHandlesRequest(filter=wanted, page_size=1, include_total=True)
    return connection.call(watch_pb2_grpc.WatchServiceStub(connection.channel).ListHandles, request)


def count(connection: Connection, wanted: watch_pb2.HandleFilter) -> int:
    """A daemon of contract revision 0 always says zero. So its listings never look too long, and are shown whole."""
    return _first(connection, wanted).total


def oldest(connection: Connection, wanted: watch_pb2.HandleFilter, most: int) -> list[handle_pb2.Handle]:
    rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).ListHandles
    found: list[handle_pb2.Handle] = []
    # A page of large handles is shorter than was asked for.
    for page in connection.pages(rpc, watch_pb2.ListHandlesRequest(filter=wanted, page_size=most)):
        found += page.handles
        if len(found) >= most:
            break
    return found[:most]


def recent(connection: Connection, wanted: watch_pb2.HandleFilter, most: int) -> watch_pb2.HandleFilter:
    """A filter for the handles that changed last: all of them if `most` will do, or else between half that and `most`.

    The daemon lists only in the order of creation, so this bisects `updated_after` by counts. The filter matches more
    than `most` only where that many changed in one millisecond.
    """
    if count(connection, wanted) <= most:
        return wanted
    guesses = _session_times(connection, wanted.labels, most * 3 // 4)
    too_early = 0
    # The daemon's clock may be ahead of this one, and a handle may have changed since its session did.
    too_late = max([int(time.time() * 1000), *guesses]) + 60_000
    while too_late - too_early > 1:
        guesses = [guess for guess in guesses if too_early < guess < too_late]
        moment = guesses.pop() if guesses else (too_early + too_late) // 2
        page = _first(connection, _after(wanted, moment))
        if page.total > most:
            too_early = moment
        elif page.total >= most // 2:
            return _after(wanted, moment)
        else:
            too_late = moment
            if not too_early:
                # Without this, the search would begin in 1970.
                guesses += [handle.update_time.ToMilliseconds() - 1 for handle in oldest(connection, wanted, 1)]
    return _after(wanted, too_early)


def _after(wanted: watch_pb2.HandleFilter, milliseconds: int) -> watch_pb2.HandleFilter:
    later = narrowed(wanted)
    later.updated_after.FromMilliseconds(milliseconds)
    return later


def _session_times(connection: Connection, labels: Mapping[str, str], number: int) -> list[int]:
    """When the latest session changed, and when the one `number` places before it did.

    Most sessions have one handle, so the second time is a good guess at where `number` handles have changed since.
    """
    request = watch_pb2.ListSessionsRequest(labels=labels, page_size=number)
    latest = connection.call(watch_pb2_grpc.WatchServiceStub(connection.channel).ListSessions, request).sessions
    return [session.update_time.ToMilliseconds() - 1 for session in (*latest[:1], *latest[-1:])]

"""The handles that the console shows: all of a few, and of many the live and the recent ones.

One stream has the handles that changed last, and so every change from then on. Where that leaves some out, each live
state has a stream that goes further back. No stream can select the oldest, so those are listed with each count.
"""

import contextlib
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator

import grpc

from toolnexus_sidecar.cli import listing, tree
from toolnexus_sidecar.cli.connection import Connection
from toolnexus_sidecar.cli.console.board import Board
from toolnexus_sidecar.cli.following import Key, Lost, detached, key, reconnecting
from toolnexus_sidecar.v1 import handle_pb2, watch_pb2, watch_pb2_grpc

_MOST_RECENT = 500
# Of each live state.
_MOST_LIVE = 1000
_MOST_OLDEST = 100
# The streams are opened anew when they have added this many handles, so that a busy day does not fill the memory.
_MOST_GROWTH = 2000
_FRAME_SECONDS = 0.25
_RECOUNT_SECONDS = 5.0


def boards(connection: Connection, wanted: watch_pb2.HandleFilter) -> Iterator[Board | Lost]:
    """A new board after each change, and at most a few a second."""

    def follow() -> Iterator[Board]:
        while True:
            yield from _until_outdated(connection, wanted)

    return reconnecting(follow)


class _Streams:
    """Several WatchHandles calls as one set of handles."""

    def __init__(self, connection: Connection, filters: Iterable[watch_pb2.HandleFilter]) -> None:
        rpc = watch_pb2_grpc.WatchServiceStub(connection.channel).WatchHandles
        self._calls = [connection.stream(rpc, watch_pb2.WatchHandlesRequest(filter=each)) for each in filters]
        self._known: list[dict[Key, handle_pb2.Handle]] = [{} for _ in self._calls]
        self._arrivals = queue.SimpleQueue[tuple[int, watch_pb2.WatchHandlesResponse | grpc.RpcError]]()
        self.unsynced = len(self._calls)
        for index in range(len(self._calls)):
            threading.Thread(target=self._read, args=(index,), daemon=True).start()

    def _read(self, index: int) -> None:
        try:
            for message in self._calls[index]:
                self._arrivals.put((index, message))
        except grpc.RpcError as error:
            self._arrivals.put((index, error))

    def take(self, seconds: float) -> None:
        """Waits that long for a message, and takes in all that have arrived."""
        try:
            arrivals = [self._arrivals.get(timeout=seconds)]
        except queue.Empty:
            return
        arrivals += [self._arrivals.get() for _ in range(self._arrivals.qsize())]
        for index, message in arrivals:
            if isinstance(message, grpc.RpcError):
                raise message
            self._known[index].update((key(handle), detached(handle)) for handle in message.handles)
            for handle in message.removed:
                self._known[index].pop(key(handle), None)
            self.unsynced -= message.synced

    def handles(self, listed: Iterable[handle_pb2.Handle] = ()) -> list[handle_pb2.Handle]:
        """The newest view of each, those from a listing included."""
        streamed = (view for known in self._known for view in known.values())
        views = sorted((*listed, *streamed), key=lambda view: view.sequence)
        return list({key(view): view for view in views}.values())

    def close(self) -> None:
        for call in self._calls:
            call.cancel()


def _plan(
    connection: Connection, wanted: watch_pb2.HandleFilter
) -> tuple[list[watch_pb2.HandleFilter], list[listing.State]]:
    """The filter of each stream, and the states of which they may leave handles out."""
    filters = [listing.recent(connection, wanted, _MOST_RECENT)]
    if filters == [wanted]:
        return filters, []
    partial = listing.states_of(wanted)
    for state in set(partial) & set(listing.LIVE_STATES):
        filters.append(listing.recent(connection, listing.narrowed(wanted, states=[state]), _MOST_LIVE))
        if not filters[-1].HasField("updated_after"):
            partial.remove(state)
    return filters, partial


def _until_outdated(connection: Connection, wanted: watch_pb2.HandleFilter) -> Iterator[Board]:
    """Ends when the streams hold too many handles, or too few of a state that has more to show."""
    filters, partial = _plan(connection, wanted)
    by_state = {state: listing.narrowed(wanted, states=[state]) for state in partial}
    with contextlib.closing(_Streams(connection, filters)) as streams:
        while streams.unsynced:
            streams.take(_RECOUNT_SECONDS)
        at_first = Counter(handle.state for handle in streams.handles())
        hidden = Counter[listing.State]()
        oldest: list[handle_pb2.Handle] = []
        recount_at = 0.0
        while True:
            if time.monotonic() >= recount_at:
                live = (by_state[state] for state in partial if state in listing.LIVE_STATES)
                oldest = [handle for each in live for handle in listing.oldest(connection, each, _MOST_OLDEST)]
                hidden = Counter({state: listing.count(connection, each) for state, each in by_state.items()})
                hidden -= Counter(handle.state for handle in streams.handles(oldest))
                recount_at = time.monotonic() + _RECOUNT_SECONDS
            streamed = Counter(handle.state for handle in streams.handles())
            is_drained = any(hidden[state] and streamed[state] < at_first[state] / 2 for state in partial)
            if is_drained or streamed.total() > at_first.total() + _MOST_GROWTH:
                return
            yield Board(tree.rows(streams.handles(oldest)), hidden)
            time.sleep(_FRAME_SECONDS)
            streams.take(_RECOUNT_SECONDS)

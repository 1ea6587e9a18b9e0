"""Handles in the order that an operator wants them: as trees, and the sessions that need a person first."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.text import Text

from toolnexus_sidecar.cli import advice, phrases
from toolnexus_sidecar.v1.handle_pb2 import WAITING_ON_HOST, Handle
from toolnexus_sidecar.v1.suspension_pb2 import Request
from toolnexus_sidecar.v1.vocabulary_pb2 import HANDLE_STATE_RUNNING


class SessionRow(NamedTuple):
    # Any of its handles.
    handle: Handle


class HandleRow(NamedTuple):
    handle: Handle
    branches: str
    # Its id below the nearest ancestor that is shown.
    name: str
    is_top: bool


class RequestRow(NamedTuple):
    handle: Handle
    branches: str
    request: Request


class HintRow(NamedTuple):
    """Why the row above it stands as it does, or what to do about it."""

    branches: str
    text: Text


Row = SessionRow | HandleRow | RequestRow | HintRow


def place(handle: Handle) -> list[int]:
    """Sorts a session's handles as a tree, in the order of their spawns."""
    return [int(part.rpartition(".")[2]) for part in handle.id.split("/")[1:]]


def rows(handles: Iterable[Handle]) -> list[Row]:
    sessions = defaultdict[str, list[Handle]](list)
    for handle in handles:
        sessions[handle.session_uid].append(handle)
    return [row for members in sorted(sessions.values(), key=_urgency) for row in _session_rows(members)]


def _urgency(members: list[Handle]) -> tuple[int, int, str]:
    """The longest stuck first; then the running by name, which keeps them still; then the latest to have stopped."""
    name = members[0].session_id
    if stuck := [each for each in members if each.open_requests or WAITING_ON_HOST in each.waiting_on]:
        return 0, min(each.state_time.seconds for each in stuck), name
    if any(each.state == HANDLE_STATE_RUNNING for each in members):
        return 1, 0, name
    return 2, -max(each.state_time.seconds for each in members), name


def _session_rows(members: list[Handle]) -> Iterator[Row]:
    members.sort(key=place)
    ids, children = {handle.id for handle in members}, defaultdict[str, list[Handle]](list)
    for handle in members:
        parent = handle.id.rpartition("/")[0]
        while parent and parent not in ids:
            parent = parent.rpartition("/")[0]
        children[parent or "root"].append(handle)
    # A Request is listed by every handle that waits on it. It is shown once, under the deepest, which comes last.
    holders = {request.id: handle.id for handle in members for request in handle.open_requests}

    yield SessionRow(members[0])
    stack = [(handle, "root", "") for handle in reversed(children["root"])]
    while stack:
        handle, parent, trunk = stack.pop()
        last, below = handle is children[parent][-1], children[handle.id]
        yield HandleRow(handle, trunk + ("└ " if last else "├ "), handle.id[len(parent) + 1 :], parent == "root")
        trunk += "  " if last else "│ "
        branches = trunk + ("│ " if below else "")
        if hint := advice.on_handle(handle):
            yield HintRow(branches, Text(hint, "dim"))
        elif why := phrases.why(handle):
            yield HintRow(branches, why)
        for request in handle.open_requests:
            if holders[request.id] == handle.id:
                yield RequestRow(handle, branches, request)
                if hint := advice.on_request(request):
                    yield HintRow(f"{branches}  ", Text(hint, "dim"))
        stack += ((child, handle.id, trunk) for child in reversed(below))

"""The folds of the records about the tree of handles."""

from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.folds.common import check_transition, folds, set_deadline, set_wait, touch
from toolnexus_sidecar.core.folds.schedules import end_schedule
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.phases import HANDLE_TRANSITIONS
from toolnexus_sidecar.core.state import Delegation, Handle, Inbox, Session, Task, TaskId, Wait
from toolnexus_sidecar.core.timers import TimerKind
from toolnexus_sidecar.core.values import TIMER_CHANNEL, State, after


@folds(r.Spawned)
def _spawned(session: Session, record: r.Spawned) -> None:
    parent = session.handles[record.parent]
    delegation = None
    if record.call_id and (caller := parent.current):
        delegation = Delegation(caller.id, record.call_id, caller.run)
        call = caller.open_calls[record.call_id]
        call.child_id = record.handle
        call.started = True
        set_wait(caller, call, Wait.CHILD)
        touch(session, parent)
    session.handles_spawned += 1
    parent.children_spawned += 1
    parent.open_children[record.handle] = None
    now = session.time
    session.handles[record.handle] = Handle(
        record.handle, session.handles_spawned, record.agent, parent.id, record.override, delegation, now, now
    )


@folds(r.PastAdded)
def _past_added(session: Session, record: r.PastAdded) -> None:
    handle = session.handles[record.handle]
    past = record.past
    handle.first_task = past.first_task
    handle.framing = past.framing
    handle.doubts = {doubt.call_id: doubt for doubt in past.doubts}
    for number, past_task in enumerate(past.tasks, past.first_task):
        task = Task.from_past(TaskId(handle.id, number), past_task, past)
        session.history.unsaved[HistoryKey(Kind.TASK, *task.id)] = task
        handle.has_seals |= any(entry.reply.replay for entry in task.replies())
        if number >= past.framing.first_task:
            handle.shown_size = sum((entry.size for entry in task.entries), handle.shown_size)


@folds(r.BudgetSet)
def _budget_set(session: Session, record: r.BudgetSet) -> None:
    handle = session.handles[record.handle]
    handle.budget = record.own
    handle.effective_budget = record.effective
    _set_wall_timer(session, handle)


def _set_wall_timer(session: Session, handle: Handle) -> None:
    ceiling = handle.budget.max_wall_ms
    if ceiling is not None and handle.running_within:
        session.timers.set((TimerKind.WALL, handle.id, 0), after(handle.wall_since, ceiling - handle.wall_used))
    else:
        session.timers.clear((TimerKind.WALL, handle.id, 0))


@folds(r.StateChanged)
def _state_changed(session: Session, record: r.StateChanged) -> None:
    handle = session.handles[record.handle]
    previous, current = handle.state, record.current
    check_transition(HANDLE_TRANSITIONS, handle.id, previous, current)
    handle.state = current
    handle.state_time = session.time
    if change := (current is State.RUNNING) - (previous is State.RUNNING):
        _count_running(session, handle, change)
    if current is State.SUSPENDED and handle.current:
        set_deadline(session, handle.current, None)
    if handle.delegation:
        _tell_caller(session, handle.delegation, current)
    if current is State.CLOSED:
        session.timers.clear((TimerKind.CLOSE, handle.id, 0))
        for name in list(handle.schedules):
            end_schedule(session, handle, name)
        if handle.parent_id:
            del session.handles[handle.parent_id].open_children[handle.id]
            session.history.unsaved[HistoryKey(Kind.HANDLE, handle.id)] = session.handles.pop(handle.id)


def _tell_caller(session: Session, delegation: Delegation, child_state: State) -> None:
    parent = session.handles[delegation.caller.handle]
    caller = parent.tasks.get(delegation.caller.number)
    if caller and (call := caller.open_calls.get(delegation.call_id)):
        set_wait(caller, call, Wait.SUSPENDED_CHILD if child_state is State.SUSPENDED else Wait.CHILD)
        touch(session, parent)


def _count_running(session: Session, handle: Handle, change: int) -> None:
    """The handle has begun (+1) or ceased (-1) to run, which may start or stop the wall clocks above it."""
    session.handles[handle.parent_id].running_children += change
    for holder in (handle, *session.ancestors(handle)):
        holder.running_within += change
        if not holder.running_within:
            holder.wall_used += session.time - holder.wall_since
        elif holder.running_within == change:
            holder.wall_since = session.time
        else:
            continue
        if holder.budget.max_wall_ms is not None:
            _set_wall_timer(session, holder)


@folds(r.CloseRequested)
def _close_requested(session: Session, record: r.CloseRequested) -> None:
    for member in session.open_subtree(session.handles[record.handle]):
        member.closing = True
    session.timers.set((TimerKind.CLOSE, record.handle, 0), record.deadline)


@folds(r.Posted)
def _posted(session: Session, record: r.Posted) -> None:
    posted = Inbox(ticks=1) if record.item.channel == TIMER_CHANNEL else Inbox((record.item,))
    session.handles[record.handle].inbox += posted

"""The folds of the records about a task's start and end."""

import bisect

from msgspec.structs import replace

from toolnexus_sidecar.core import records as r
from toolnexus_sidecar.core.definitions import model_name_or_default
from toolnexus_sidecar.core.entries import InputEntry, StopEntry
from toolnexus_sidecar.core.folds.common import (
    add_entry,
    count,
    folds,
    hold_bytes,
    set_deadline,
    set_phase,
    show_steering,
    task_of,
)
from toolnexus_sidecar.core.framing import Size
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.phases import Phase
from toolnexus_sidecar.core.state import EMPTY_INBOX, Handle, Session, Task, TaskId


def _update_slot_queue(session: Session, handle: Handle) -> None:
    """A handle stands in its parent's slot queue while it is idle and has a task that could start."""
    task = None if handle.current else handle.first_queued
    serial = task.serial if task and task.phase is Phase.QUEUED else 0
    if serial == handle.slot_serial:
        return
    slot_queue = session.handles[handle.parent_id].slot_queue
    if handle.slot_serial:
        slot_queue.remove((handle.slot_serial, handle.id))
    if serial:
        bisect.insort(slot_queue, (serial, handle.id))
    handle.slot_serial = serial


@folds(r.TaskAccepted)
def _task_accepted(session: Session, record: r.TaskAccepted) -> None:
    handle = session.handles[record.handle]
    session.serial += 1
    session.unsettled_tasks += 1
    if record.choice.model:
        count(session.chosen_models, record.choice.model, 1)
    handle.last_accepted = record.task
    handle.inline = record.inline or handle.inline
    # A client run says what it runs. A wake takes the last inline definition that the handle was given.
    inline = record.inline if record.client_run else handle.inline
    delegation = handle.delegation if record.task == 1 else None
    origin = session.task(*delegation.caller) if delegation else record
    handle.tasks[record.task] = Task(
        TaskId(handle.id, record.task),
        session.serial,
        origin.context,
        origin.traceparent,
        record.client_run,
        inline,
        delegation,
        record.choice,
        model_name_or_default(record.choice.model),
        is_retry=record.retry,
    )


@folds(r.TaskQueued)
def _task_queued(session: Session, record: r.TaskQueued) -> None:
    handle = session.handles[record.handle]
    task = task_of(session, record)
    task.unstarted_prompt_utf8 = record.prompt.encode()
    task.unstarted_attachments = record.attachments
    hold_bytes(session, task, len(task.unstarted_prompt_utf8))
    handle.queue.append(record.task)
    _update_slot_queue(session, handle)


@folds(r.InputKept)
def _input_kept(session: Session, record: r.InputKept) -> None:
    task = task_of(session, record)
    task.unstarted_prompt_utf8 = record.prompt.encode()
    task.unstarted_attachments = record.attachments


@folds(r.SourceAwaited)
def _source_awaited(session: Session, record: r.SourceAwaited) -> None:
    set_phase(session, task_of(session, record), Phase.AWAITING_SOURCE)
    session.awaiting_source[record.handle] = None
    _update_slot_queue(session, session.handles[record.handle])


@folds(r.SourceWaitEnded)
def _source_wait_ended(session: Session, record: r.SourceWaitEnded) -> None:
    set_phase(session, task_of(session, record), Phase.QUEUED)
    _update_slot_queue(session, session.handles[record.handle])


@folds(r.TaskStarted)
def _task_started(session: Session, record: r.TaskStarted) -> None:
    handle = session.handles[record.handle]
    task = task_of(session, record)
    if record.task in handle.queue:
        handle.queue.remove(record.task)
        hold_bytes(session, task, -len(task.unstarted_prompt_utf8))
        task.unstarted_prompt_utf8 = b""
        task.unstarted_attachments = ()
    _take_definitions(session, handle, task, record)
    handle.last_started = record.task
    if task.is_retry:
        handle.shown_size += Size(allowance=handle.retry_tokens)
    else:
        handle.unanswered_tokens = 0
    handle.retry_tokens = 0
    task.start_time = session.update_time = session.time
    task.drained = handle.inbox
    handle.inbox = EMPTY_INBOX
    entry = InputEntry(session.time, record.prompt.encode(), record.inbox, record.attachments, retry=task.is_retry)
    add_entry(session, task, entry)
    set_phase(session, task, Phase.READY)
    _update_slot_queue(session, handle)


def _take_definitions(session: Session, handle: Handle, task: Task, record: r.TaskStarted) -> None:
    task.agent = record.agent
    task.toolset = record.toolset
    agent = session.agent_of(task)
    task.model_name = agent.on_model(task.choice.model).model_name
    task.settings = task.choice.settings.over(agent.settings)
    digest = _prompt_digest(session, task)
    if digest != handle.prompt_digest:
        handle.prompt_version += 1
        handle.prompt_digest = digest
    task.prompt_version = handle.prompt_version


def _prompt_digest(session: Session, task: Task) -> str:
    """It is taken from the values, since the digests in records depend on the format that stored them."""
    return session.agent_of(task).digest_without_settings + session.toolset_of(task).digest


@folds(r.ToolOutdated)
def _tool_outdated(session: Session, record: r.ToolOutdated) -> None:
    task_of(session, record).outdated_tools += (record.name,)


@folds(r.ToolsRenewed)
def _tools_renewed(session: Session, record: r.ToolsRenewed) -> None:
    handle = session.handles[record.handle]
    task = task_of(session, record)
    task.outdated_tools = ()
    task.toolset = record.toolset
    handle.prompt_digest = _prompt_digest(session, task)
    handle.framing = replace(handle.framing, intact_from=task.end)


@folds(r.Steered)
def _steered(session: Session, record: r.Steered) -> None:
    task = task_of(session, record)
    entry = InputEntry(session.time, record.prompt.encode(), record.inbox, record.attachments)
    task.steering += (entry,)
    session.handles[record.handle].inbox = EMPTY_INBOX
    hold_bytes(session, task, entry.size.text_bytes)


@folds(r.DeadlineSet)
def _deadline_set(session: Session, record: r.DeadlineSet) -> None:
    set_deadline(session, task_of(session, record), record.deadline)


@folds(r.TaskSettled)
def _task_settled(session: Session, record: r.TaskSettled) -> None:
    handle = session.handles[record.handle]
    task = handle.tasks.pop(record.task)
    session.history.unsaved[HistoryKey(Kind.TASK, *task.id)] = task
    if record.stopped_mid_reply or record.refused:
        text = record.result.partial_text if record.stopped_mid_reply else ""
        add_entry(session, task, StopEntry(text, record.refused))
    if record.refused:
        handle.shown_size += Size(allowance=-handle.unanswered_tokens)
        handle.retry_tokens += handle.unanswered_tokens
    if task.steering:
        show_steering(session, task)
    task.framing = handle.framing if task.entries else None
    task.doubts = tuple(handle.doubts.values())
    task.compacting = task.put_off_by = None
    session.update_time = session.time
    session.unsettled_tasks -= 1
    if task.choice.model:
        count(session.chosen_models, task.choice.model, -1)
    session.open_bytes -= task.content_bytes
    ending = record.result.ending
    handle.last_status = ending.status
    handle.last_limit = ending.limit
    handle.last_failure = ending.failure
    if record.task in handle.queue:
        handle.queue.remove(record.task)
    if record.inbox_restored:
        handle.inbox = task.drained + handle.inbox
        task.inbox_restored = True
    task.result = record.result
    task.cut_short = task.phase is Phase.AWAITING_MODEL
    set_deadline(session, task, None)
    set_phase(session, task, Phase.SETTLED)
    _update_slot_queue(session, handle)

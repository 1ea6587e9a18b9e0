"""RuntimeService: the host's verbs."""

import asyncio
from functools import partial

from msgspec.structs import asdict

from toolnexus_sidecar.core.errors import invalid, quoted
from toolnexus_sidecar.core.reads import FindTask, IsClosed, ReportTask
from toolnexus_sidecar.core.rules import commands, schedules
from toolnexus_sidecar.core.rules.wakes import Wake, WakeResult
from toolnexus_sidecar.core.state import TaskId
from toolnexus_sidecar.core.validation import check_name
from toolnexus_sidecar.core.values import NO_BUDGET, ROOT
from toolnexus_sidecar.engine.engine import Engine
from toolnexus_sidecar.engine.visit import Visit
from toolnexus_sidecar.server import inbound, inbound_answers, inbound_history, outbound
from toolnexus_sidecar.server.account_service import named_account
from toolnexus_sidecar.server.rpc import Rpc
from toolnexus_sidecar.v1 import runtime_pb2 as pb


def audit_interrupt(rpc: Rpc, session_id: str, task: TaskId, *, everything: bool) -> None:
    rpc.audit("interrupt", session_id=session_id, handle_id=task.handle, task=task.number or None, all=everything)


def audit_wake(rpc: Rpc, session_id: str, wake: WakeResult) -> None:
    if wake.interrupted:
        audit_interrupt(rpc, session_id, TaskId(wake.task.handle, 0), everything=True)


def _audit_update(rpc: Rpc, session_id: str, update: commands.UpdateSession) -> None:
    if update.budget != NO_BUDGET or update.account:
        budget = {name: ceiling for name, ceiling in asdict(update.budget).items() if ceiling is not None}
        account = update.account and update.account.id
        rpc.audit("update session", session_id=session_id, budget=budget or None, account=account)


class RuntimeService:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def _visit(self, session_id: str) -> Visit:
        return self._engine.visit(inbound.session_id(session_id))

    async def CreateSession(self, request: pb.CreateSessionRequest, rpc: Rpc) -> pb.CreateSessionResponse:
        key = inbound.key(request)
        budget = inbound.budget("budget", request.budget)
        account = await named_account(self._engine, request.account)
        session = inbound.session_to_open(request.session_id, request.labels, key, account, budget)
        self._engine.refuse_if_draining()
        with self._engine.visit(session.id, new=session.is_new) as visit:
            await visit.submit(commands.CreateSession(session.if_created, key))
        return pb.CreateSessionResponse(session_id=session.id)

    async def DeleteSession(self, request: pb.DeleteSessionRequest, rpc: Rpc) -> pb.DeleteSessionResponse:
        session_id = inbound.session_id(request.session_id)
        await self._engine.delete_session(session_id, lambda: rpc.audit("delete session", session_id=session_id))
        return pb.DeleteSessionResponse()

    async def UpdateSession(self, request: pb.UpdateSessionRequest, rpc: Rpc) -> pb.UpdateSessionResponse:
        labels = inbound.pairs("set_labels", request.set_labels)
        removed = frozenset(request.remove_labels)
        if both := removed.intersection(labels):
            raise invalid("remove_labels", f"has {quoted(min(both))}, which set_labels has too")
        budget = inbound.budget("budget", request.budget)
        update = commands.UpdateSession(labels, removed, budget, await named_account(self._engine, request.account))
        with self._visit(request.session_id) as visit:
            self._engine.refuse_if_draining()
            view = await visit.submit(update, lambda _: _audit_update(rpc, request.session_id, update))
        return pb.UpdateSessionResponse(session=outbound.session(view))

    async def Spawn(self, request: pb.SpawnRequest, rpc: Rpc) -> pb.SpawnResponse:
        if not request.agent:
            raise invalid("agent", "is required")
        key = inbound.key(request)
        budget = inbound.budget("budget", request.budget)
        account = await named_account(self._engine, request.account)
        session = inbound.session_to_open(request.session_id, request.labels, key, account)
        history = await inbound_history.history(self._engine, request)
        spawn = commands.Spawn(session.if_created, request.parent_id, request.agent, budget, key, history)
        self._engine.refuse_if_draining()
        with self._engine.visit(session.id, new=session.is_new) as visit:
            view = await visit.submit(spawn)
        return pb.SpawnResponse(handle=outbound.handle(view))

    async def Post(self, request: pb.PostRequest, rpc: Rpc) -> pb.PostResponse:
        if not request.HasField("item"):
            raise invalid("item", "is required")
        item = inbound.inbox_item(request.item)
        key = inbound.key(request)
        with self._visit(request.session_id) as visit:
            handle_id = inbound.agent_handle_id(request.handle_id)
            self._engine.refuse_if_draining()
            await visit.submit(commands.Post(handle_id, item, key))
        return pb.PostResponse()

    async def Wake(self, request: pb.WakeRequest, rpc: Rpc) -> pb.WakeResponse:
        task = inbound.task_input(request, rpc.traceparent)
        if_busy = inbound.if_busy(request.if_busy)
        key = inbound.key(request)
        with self._visit(request.session_id) as visit:
            handle_id = inbound.agent_handle_id(request.handle_id)
            self._engine.refuse_if_draining()
            result = await visit.submit(Wake(handle_id, task, if_busy, key), partial(audit_wake, rpc, visit.session_id))
        return pb.WakeResponse(task=result.task.number, queued=result.queued)

    async def Wait(self, request: pb.WaitRequest, rpc: Rpc) -> pb.WaitResponse:
        asked = inbound.count("task", request.task)
        timeout_ms = inbound.count("timeout_ms", request.timeout_ms)
        with self._visit(request.session_id) as visit:
            handle_id = inbound.agent_handle_id(request.handle_id)
            uid, number = await visit.read(FindTask(handle_id, asked))
            try:
                async with asyncio.timeout(inbound.seconds(timeout_ms) or None):
                    report = await visit.until(uid, handle_id, ReportTask(handle_id, number, request.until_settled))
            except TimeoutError:
                giving_up = ReportTask(handle_id, number, request.until_settled, timeout_ms)
                report = await visit.until(uid, handle_id, giving_up)
        return pb.WaitResponse(result=outbound.task_result(report))

    async def Interrupt(self, request: pb.InterruptRequest, rpc: Rpc) -> pb.InterruptResponse:
        key = request.idempotency_key
        task = inbound.count("task", request.task)
        if key and (request.handle_id or task):
            raise invalid("idempotency_key", "stands in place of handle_id and task, not beside them")
        with self._visit(request.session_id or (key and inbound.session_id_of_key(key))) as visit:
            interrupt: commands.Interrupt | commands.InterruptByKey
            if key:
                interrupt = commands.InterruptByKey(key, request.all)
            else:
                interrupt = commands.Interrupt(inbound.agent_handle_id(request.handle_id), task, request.all)
            await visit.submit(interrupt, partial(audit_interrupt, rpc, visit.session_id, everything=request.all))
        return pb.InterruptResponse()

    async def CloseHandle(self, request: pb.CloseHandleRequest, rpc: Rpc) -> pb.CloseHandleResponse:
        handle_id = request.handle_id or ROOT
        with self._visit(request.session_id) as visit:
            uid = await visit.submit(
                commands.Close(handle_id, request.force),
                lambda _: rpc.audit("close", session_id=visit.session_id, handle_id=handle_id, force=request.force),
            )
            await visit.until(uid, handle_id, IsClosed(handle_id))
        return pb.CloseHandleResponse()

    async def Resume(self, request: pb.ResumeRequest, rpc: Rpc) -> pb.ResumeResponse:
        with self._visit(request.session_id) as visit:
            answer = await inbound_answers.answer_in_session(
                self._engine, visit.session_id, request.answer, rpc.token_name
            )
            self._engine.refuse_if_draining()
            await visit.submit(commands.Resume(answer))
        return pb.ResumeResponse()

    async def PutSchedule(self, request: pb.PutScheduleRequest, rpc: Rpc) -> pb.PutScheduleResponse:
        if not request.HasField("schedule"):
            raise invalid("schedule", "is required")
        schedule = inbound.schedule(request.schedule)
        key = inbound.key(request)
        with self._visit(request.session_id) as visit:
            handle_id = inbound.agent_handle_id(request.handle_id)
            self._engine.refuse_if_draining()
            await visit.submit(schedules.PutSchedule(handle_id, schedule, key))
        return pb.PutScheduleResponse()

    async def DeleteSchedule(self, request: pb.DeleteScheduleRequest, rpc: Rpc) -> pb.DeleteScheduleResponse:
        check_name("name", request.name)
        with self._visit(request.session_id) as visit:
            handle_id = inbound.agent_handle_id(request.handle_id)
            ids = {"session_id": visit.session_id, "handle_id": handle_id, "schedule": request.name}
            await visit.submit(
                schedules.DeleteSchedule(handle_id, request.name), lambda _: rpc.audit("delete schedule", **ids)
            )
        return pb.DeleteScheduleResponse()

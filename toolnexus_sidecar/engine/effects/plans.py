"""Plans one session's compactions. A plan needs the transcript, which is read from the store outside any step."""

import asyncio
from collections.abc import Mapping

import structlog

from toolnexus_sidecar.core import compaction
from toolnexus_sidecar.core.compaction import Plan, PlanId, WantedPlan
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.rules.compaction import CompactionPlanned
from toolnexus_sidecar.core.state import TaskId
from toolnexus_sidecar.core.values import Failure
from toolnexus_sidecar.core.work import TurnStatus
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.engine.effects.reading import read_tasks
from toolnexus_sidecar.engine.mailbox import Mailbox
from toolnexus_sidecar.store.errors import BadSnapshot, Raced

_log = structlog.get_logger()
_FAULT = Failure(Code.INTERNAL, "the sidecar failed to plan a compaction")


class PlanEffects:
    def __init__(self, context: Context, mailbox: Mailbox) -> None:
        self._context = context
        self._mailbox = mailbox
        # Each stays here after it has delivered its plan, until the task has moved on.
        self._planners: dict[TaskId, tuple[PlanId, asyncio.Task[None]]] = {}

    def follow(self, statuses: Mapping[TaskId, TurnStatus]) -> None:
        """The statuses must be stored ones."""
        for task, status in statuses.items():
            wanted = status.wanted_plan
            if task in self._planners and (wanted is None or wanted.id != self._planners[task][0]):
                self._planners.pop(task)[1].cancel()
            if wanted and task not in self._planners:
                self._planners[task] = (wanted.id, asyncio.create_task(self._plan(wanted)))

    def stop(self) -> None:
        while self._planners:
            _, (_, planner) = self._planners.popitem()
            planner.cancel()

    async def _plan(self, wanted: WantedPlan) -> None:
        transcript = wanted.source.transcript
        plan: Plan | Failure
        try:
            plan = compaction.plan(wanted, await read_tasks(self._context, transcript))
        except (BadSnapshot, Raced) as error:
            # The session is loaded again, and then asks for this plan again.
            self._mailbox.note_history_error(error)
            return
        except Exception:
            _log.exception("a compaction failed unexpectedly", session_id=self._mailbox.session_id)
            plan = _FAULT
        self._mailbox.deliver(CompactionPlanned(wanted.id, plan), transcript.session_uid)

"""Validation that cannot stall the event loop: cheap checks run in place, the rest in a process that may die."""

import asyncio
import contextlib
import json
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Mapping

from toolnexus_sidecar.schemas import arguments, validate

_WORKERS = 2
# The size of a tame schema times that of a value, up to which a check takes about a millisecond at worst.
_IN_PLACE = 4_000_000
# The same for rewriting arguments, which is done in Python.
_REWRITTEN_IN_PLACE = 500_000
# A worker's answer may be whole arguments, which the agent's Bounds have capped already.
_LONGEST_ANSWER = 1 << 31
TOO_COSTLY = "takes too much time or memory to check"


class Checker:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_WORKERS)
        self._idle: list[Process] = []
        self._sound: set[str] = set()

    async def schema_problem(self, schema: str) -> str:
        if validate.is_tame(schema):
            return validate.schema_problem(schema)
        if schema in self._sound:
            return ""
        problem = await self._in_worker("schema_problem", schema, otherwise=TOO_COSTLY)
        if not problem:
            if len(self._sound) >= 512:
                self._sound.clear()
            self._sound.add(schema)
        return problem

    async def value_problem(self, schema: str, text: str) -> str:
        small = len(schema) * len(text) <= _IN_PLACE
        if small and validate.is_tame(schema) and (problem := validate.cheap_value_problem(schema, text)) is not None:
            return problem
        return await self._in_worker("value_problem", schema, text, otherwise=TOO_COSTLY)

    async def rewritten(self, schema: str, text: str, original_names: Mapping[str, str], *, mend: bool) -> str:
        """A call's arguments as `arguments.rewritten` gives them, or nothing where that is too costly."""
        if max(len(schema), 100) * len(text) <= _REWRITTEN_IN_PLACE:
            return arguments.rewritten(schema, text, original_names, mend)
        return await self._in_worker("rewritten", schema, text, original_names, mend, otherwise="")

    async def _in_worker(self, *job: object, otherwise: str) -> str:
        async with self._turns:
            while self._idle and self._idle[-1].returncode is not None:
                self._idle.pop()
            worker = self._idle.pop() if self._idle else await _start_worker()
            assert worker.stdin and worker.stdout
            line = b""
            try:
                worker.stdin.write(json.dumps(job).encode() + b"\n")
                line = await worker.stdout.readline()
            finally:
                if line:
                    self._idle.append(worker)
                else:
                    await _stop(worker)
            return str(json.loads(line)) if line else otherwise

    async def close(self) -> None:
        while self._idle:
            await _stop(self._idle.pop())


async def _start_worker() -> Process:
    command = (sys.executable, "-P", "-m", "toolnexus_sidecar.schemas.worker")
    # In a session of its own, so that a signal to the daemon's group does not fail the checks of a drain.
    return await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True, limit=_LONGEST_ANSWER
    )


async def _stop(worker: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        worker.kill()
    await worker.wait()

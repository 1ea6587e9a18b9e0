"""`python -m benchmarks.peers NAME WORKLOAD MODEL_URL FOLDER`: one peer, which takes jobs as the Go host does."""

import asyncio
import gc
import importlib
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import uvloop

from benchmarks import realistic_workload, workload
from benchmarks.peers import Run

_PATIENCE_SECONDS = 120


async def _runs(run: Run, job: dict[str, Any]) -> dict[str, float]:
    began, orders, finished = time.perf_counter(), itertools.count(), 0

    async def work() -> None:
        nonlocal finished
        for order in orders:
            if order >= job["count"] if "count" in job else time.perf_counter() - began >= job["seconds"]:
                return
            workload.check(order, await run(f"order {order}", None, None))
            finished += 1

    await asyncio.gather(*(work() for _ in range(job["concurrency"])))
    return {"runs": finished, "seconds": time.perf_counter() - began}


async def _talk(run: Run, job: dict[str, Any]) -> dict[str, float]:
    began = time.perf_counter()

    async def work(lane: int, turns: list[dict[str, str]]) -> None:
        await asyncio.sleep(lane * job["stagger_ms"] / 1000)
        for turn in turns:
            deltas: list[str] = []
            answer = await run(turn["prompt"], turn["conversation"], deltas.append if job["stream"] else None)
            realistic_workload.check(turn["key"], answer)
            if job["stream"] and "".join(deltas) != answer:
                raise ValueError(f"the deltas add up to {''.join(deltas)!r}, but the answer is {answer!r}")

    await asyncio.gather(*(work(lane, turns) for lane, turns in enumerate(job["lanes"])))
    return {"runs": sum(map(len, job["lanes"])), "seconds": time.perf_counter() - began}


_JOBS = {"runs": _runs, "talk": _talk}


async def _serve(name: str, workload_name: str, model_url: str, folder: str) -> None:
    module = importlib.import_module("benchmarks.peers.with_" + name.replace("-", "_"))
    async with module.agent(model_url, Path(folder), workload_name == "realistic") as run:
        # The daemon sets its collector so, and a peer's user could too.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        print("{}", flush=True)
        while line := await asyncio.to_thread(sys.stdin.readline):
            job = json.loads(line)
            async with asyncio.timeout(_PATIENCE_SECONDS):
                print(json.dumps(await _JOBS[job["do"]](run, job)), flush=True)


uvloop.run(_serve(*sys.argv[1:]))

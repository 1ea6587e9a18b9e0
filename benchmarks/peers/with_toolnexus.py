"""The toolnexus library in process. A conversation is in its default store, which is in memory."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from toolnexus import create_client, create_toolkit, define_tool

from benchmarks import realistic_workload, workload
from benchmarks.peers import OnDelta, Run

# Each of its model requests holds a thread of the loop's default pool, which is usually far smaller.
_THREADS = 256


def _tool(name: str, description: str, parameters: dict[str, Any]) -> Any:
    return define_tool(realistic_workload.lookup, name=name, description=description, input_schema=parameters)


@asynccontextmanager
async def agent(model_url: str, folder: Path, realistic: bool) -> AsyncIterator[Run]:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    soul = realistic_workload.SOUL if realistic else workload.SOUL
    tools = [_tool(**tool) for tool in realistic_workload.TOOLS] if realistic else [*map(define_tool, workload.TOOLS)]
    client = create_client(base_url=model_url, style="openai", model="mock", api_key="none", system_prompt=soul)
    async with await create_toolkit(extra_tools=tools, builtins=False) as toolkit:

        async def run(prompt: str, conversation: str | None, on_delta: OnDelta | None) -> str:
            return str((await client.ask(prompt, toolkit, id=conversation, on_text=on_delta)).text)

        yield run

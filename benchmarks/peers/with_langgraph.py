"""LangGraph's prebuilt agent, which writes a checkpoint to SQLite before each next step."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.messages import AIMessageChunk
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from openai import DefaultAioHttpClient

from benchmarks import realistic_workload, workload
from benchmarks.peers import OnDelta, Run


def _tool(name: str, description: str, parameters: dict[str, Any]) -> Any:
    return StructuredTool(
        name=name, description=description, args_schema=parameters, coroutine=realistic_workload.lookup
    )


@asynccontextmanager
async def agent(model_url: str, folder: Path, realistic: bool) -> AsyncIterator[Run]:
    soul = realistic_workload.SOUL if realistic else workload.SOUL
    tools = [_tool(**tool) for tool in realistic_workload.TOOLS] if realistic else workload.TOOLS
    async with DefaultAioHttpClient() as http, AsyncSqliteSaver.from_conn_string(str(folder / "graph.db")) as saver:
        # The timeout would cost a timer for each chunk.
        model = ChatOpenAI(
            model="mock", base_url=model_url, api_key="none", http_async_client=http, stream_chunk_timeout=None
        )
        graph = create_agent(model, tools, system_prompt=soul, checkpointer=saver)

        async def run(prompt: str, conversation: str | None, on_delta: OnDelta | None) -> str:
            thread = {"configurable": {"thread_id": conversation or uuid.uuid4().hex}}
            given = {"messages": [{"role": "user", "content": prompt}]}
            if not on_delta:
                state = await graph.ainvoke(given, thread, durability="sync")
                return str(state["messages"][-1].content)
            async for mode, item in graph.astream(given, thread, stream_mode=["messages", "values"], durability="sync"):
                if mode == "values":
                    state = item
                elif isinstance(item[0], AIMessageChunk):
                    on_delta(item[0].content)
            return str(state["messages"][-1].content)

        yield run

"""Pydantic AI on Chat Completions. A conversation is a list in memory, and instrumentation is off by default."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import pydantic_ai
from openai import AsyncOpenAI, DefaultAioHttpClient
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks import realistic_workload, workload
from benchmarks.peers import OnDelta, Run


def _tool(name: str, description: str, parameters: dict[str, Any]) -> Any:
    return pydantic_ai.Tool.from_schema(realistic_workload.lookup, name, description, parameters)


@asynccontextmanager
async def agent(model_url: str, folder: Path, realistic: bool) -> AsyncIterator[Run]:
    pydantic_ai.BANNER_ENABLED = False
    soul = realistic_workload.SOUL if realistic else workload.SOUL
    tools = [_tool(**tool) for tool in realistic_workload.TOOLS] if realistic else workload.TOOLS
    histories: dict[str | None, list[Any]] = {}
    async with AsyncOpenAI(base_url=model_url, api_key="none", http_client=DefaultAioHttpClient()) as client:
        model = OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=client))
        support = pydantic_ai.Agent(model, instructions=soul, tools=tools)

        async def run(prompt: str, conversation: str | None, on_delta: OnDelta | None) -> str:
            history = histories.get(conversation)
            if on_delta:
                async with support.run_stream(prompt, message_history=history) as result:
                    async for delta in result.stream_text(delta=True, debounce_by=None):
                        on_delta(delta)
                    answer = await result.get_output()
            else:
                result = await support.run(prompt, message_history=history)
                answer = result.output
            if conversation:
                histories[conversation] = result.all_messages()
            return str(answer)

        yield run

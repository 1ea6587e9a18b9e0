"""The OpenAI Agents SDK on Chat Completions. It has no session, and a conversation is a list in memory."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from agents import Agent, FunctionTool, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI, DefaultAioHttpClient

from benchmarks import realistic_workload, workload
from benchmarks.peers import OnDelta, Run


def _tool(name: str, description: str, parameters: dict[str, Any]) -> Any:
    async def invoke(_: object, arguments: str) -> str:
        return await realistic_workload.lookup(**json.loads(arguments))

    return FunctionTool(name=name, description=description, params_json_schema=parameters, on_invoke_tool=invoke)


@asynccontextmanager
async def agent(model_url: str, folder: Path, realistic: bool) -> AsyncIterator[Run]:
    set_tracing_disabled(True)
    soul = realistic_workload.SOUL if realistic else workload.SOUL
    tools = [_tool(**tool) for tool in realistic_workload.TOOLS] if realistic else [*map(function_tool, workload.TOOLS)]
    histories: dict[str | None, list[Any]] = {}
    async with AsyncOpenAI(base_url=model_url, api_key="none", http_client=DefaultAioHttpClient()) as client:
        support = Agent("support", instructions=soul, model=OpenAIChatCompletionsModel("mock", client), tools=tools)

        async def run(prompt: str, conversation: str | None, on_delta: OnDelta | None) -> str:
            given = [*histories.get(conversation, ()), {"role": "user", "content": prompt}]
            if on_delta:
                result = Runner.run_streamed(support, given)
                async for event in result.stream_events():
                    if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                        on_delta(event.data.delta)
            else:
                result = await Runner.run(support, given)
            if conversation:
                histories[conversation] = result.to_input_list()
            return str(result.final_output)

        yield run

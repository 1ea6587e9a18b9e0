"""A real model calls a host tool through the daemon and answers from its result, in every wire style."""

import json
import random

from tests.real_model.servers import daemon_with
from tests.support.contract import pb
from tests.support.host import arguments

WINDOW = 2048
CITIES = {"openai": "Lisbon", "responses": "Vienna", "anthropic": "Oslo"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
# llama.cpp refuses every request that has this schema as it stands.
AWKWARD = {
    "properties": {
        "page[size]": True,
        "at": {"items": [{"type": "number"}]},
        "id": {"type": "string", "pattern": "[a-z]+"},
    }
}


def ask(daemon, style, city):
    """Gives what went wrong. The temperature is drawn anew, so only the tool's result can tell the model."""
    degrees, prompt = random.randint(11, 39), f"What is the temperature in {city}?"
    output = json.dumps({"city": city, "celsius": degrees})
    spec = {"description": "Get the current temperature in a city", "input_schema_json": json.dumps(SCHEMA)}
    host = daemon.host({"get_temperature": output}, **spec)
    agent = {"model": style, "soul": "You answer questions about the weather.", "tools": ["get_temperature"]}
    messages = list(daemon.StreamRun(run={"definition": agent, "prompt": prompt}, deadline=600))
    host.disconnect()
    result = messages[-1].result
    deltas = [event.text_delta.text for message in messages for event in message.events if event.HasField("text_delta")]
    usage = result.usage
    print(f"{style} style, {result.model}\n  user:   {prompt}")
    for record in result.tool_calls:
        print(f"  call:   {record.call.name} {record.call.arguments_json}")
        print(f"  result: {record.result.output or record.result.error}")
    print(f"  answer: {result.text}")
    print(
        f"  {result.turns} turns, {len(deltas)} text deltas, {usage.prompt_tokens} + {usage.completion_tokens} tokens"
    )
    checks = {
        "the run is done": result.status == pb.RUN_STATUS_DONE,
        "the host got one call, for that city": [arguments(call) for call in host.invocations] == [{"city": city}],
        "the answer has the tool's figure": str(degrees) in result.text,
        "the deltas end with the answer": len(deltas) > 1 and "".join(deltas).endswith(result.text),
    }
    return [f"{style}: it is not so that {name}" for name, holds in checks.items() if not holds]


def offer_awkward_tool(daemon, style):
    """One token shows that the server took the request."""
    host = daemon.host({"search": "nothing"}, input_schema_json=json.dumps(AWKWARD))
    daemon.Run(definition={"tools": ["search"]}, prompt="Hello.", model=style, settings={"max_output_tokens": 1})
    host.disconnect()
    print(f"{style} style: a tool with an awkward schema was taken")


def check(llama):
    """Gives what went wrong."""
    with daemon_with({style: llama.model(style) for style in CITIES}) as daemon:
        problems = [problem for style, city in CITIES.items() for problem in ask(daemon, style, city)]
        for style in CITIES:
            offer_awkward_tool(daemon, style)
    return problems

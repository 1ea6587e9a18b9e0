"""A model endpoint on loopback, in every wire style, streaming or not. It refuses what providers refuse."""

import asyncio
import base64
import contextlib
import inspect
import itertools
import json
import re
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.contract import eventually
from tests.support.refusals import check_request, is_file, objects, text_in

KEY = "sk-mock-7f3a9c51d2"
PROMPT_TOKENS, COMPLETION_TOKENS = 70, 30
TOKENS = PROMPT_TOKENS + COMPLETION_TOKENS
STYLES = ("openai", "responses", "anthropic")
_serial = itertools.count(1)


@dataclass
class Turn:
    """A well-formed reply, which costs TOKENS. With `hold`, a stream stops after its text until that event is set."""

    text: str = ""
    calls: tuple = ()
    hold: threading.Event | None = None


def calls(*pairs, **fields):
    """A turn of calls, each a name or a name with its arguments."""
    return Turn(calls=tuple((pair, {}) if isinstance(pair, str) else pair for pair in pairs), **fields)


def hang(text=""):
    return Turn(text, hold=threading.Event())


@dataclass
class Bytes:
    """A response as it is given. A chunk that is an event is waited for, and a float is a pause in seconds."""

    chunks: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def http_error(status, message="no", **headers):
    return Bytes([json.dumps({"error": {"message": message}}).encode()], status, headers)


def frames(*events):
    return [f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode() for event in events]


class Seen:
    """One request, read the same way in every style."""

    def __init__(self, request, body):
        self.body, self.headers, self.path, self.time = body, request.headers, request.path_qs, time.monotonic()
        self.style = {"messages": "anthropic", "responses": "responses"}.get(request.path.split("/")[-1], "openai")
        tools = [tool.get("function", tool) for tool in body.get("tools", ())]
        self.tools = [tool["name"] for tool in tools]
        self.schemas = [tool.get("parameters", tool.get("input_schema")) for tool in tools]
        self.system = text_in(body.get("system") or body.get("instructions"))
        # What the user has said, and the tool results and replies since the last of it.
        self.said, self.results, self.turn = [], [], 1
        self.aborted = self.answered = False
        last_role = None
        for message in body["input" if self.style == "responses" else "messages"]:
            role = "tool" if "output" in message else message.get("role", "assistant")
            content = message.get("content", message.get("output"))
            if role == "system":
                self.system = text_in(content)
            elif role == "assistant":
                # In the Responses style, one reply is several items.
                self.turn += last_role != role
            elif role == "tool":
                self.results.append(text_in(content))
            else:
                for block in content if isinstance(content, list) else [{"type": "text", "text": content}]:
                    self._read(block)
            last_role = role

    def _read(self, block):
        if "text" in block:
            self.said.append(block["text"])
            self.results, self.turn = [], 1
        elif block["type"] == "tool_result":
            self.results.append(text_in(block.get("content")))

    @property
    def text(self):
        """The whole request as JSON."""
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def files(self):
        """The data of its images and documents, in order."""
        parts = [each for each in objects(self.body.get("input") or self.body["messages"]) if "type" in each]
        encoded = (re.search(r'(?:base64,|"data": ")([^"]+)', json.dumps(part))[1] for part in parts if is_file(part))
        return [base64.b64decode(each) for each in encoded]


def _openai(turn, stream):
    made = [
        {"index": index, "id": f"c{next(_serial)}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for index, (name, arguments) in enumerate(turn.calls)
    ]
    head = {"model": "mock-1", "usage": {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": COMPLETION_TOKENS}}
    reason = {"finish_reason": "tool_calls" if made else "stop"}
    if not stream:
        message = {"role": "assistant", "content": turn.text} | ({"tool_calls": made} if made else {})
        return [turn.hold, json.dumps(head | {"choices": [{"message": message} | reason]}).encode()]
    opening = frames({"choices": [{"delta": {"content": turn.text}}]})
    return [*opening, turn.hold, *frames(head | {"choices": [{"delta": {"tool_calls": made}} | reason]}, "[DONE]")]


def message_item(text, **fields):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    return {"type": "message", "id": f"msg_{next(_serial)}", "role": "assistant", "content": content} | fields


def call_item(name="read", arguments="{}", **fields):
    ids = {"id": f"fc_{next(_serial)}", "call_id": f"call_{next(_serial)}"}
    return {"type": "function_call", "name": name, "arguments": arguments} | ids | fields


def _responses(turn, stream):
    items = [message_item(turn.text)] * bool(turn.text)
    items += [call_item(name, json.dumps(given)) for name, given in turn.calls]
    usage = {"input_tokens": PROMPT_TOKENS, "output_tokens": COMPLETION_TOKENS}
    response = {"model": "mock-1", "status": "completed", "output": items, "usage": usage}
    if not stream:
        return [turn.hold, json.dumps(response).encode()]
    opening = frames({"type": "response.output_text.delta", "output_index": 0, "delta": turn.text})
    done = [{"type": "response.output_item.done", "output_index": n, "item": item} for n, item in enumerate(items)]
    return [*opening, turn.hold, *frames(*done, {"type": "response.completed", "response": response})]


def _anthropic(turn, stream):
    blocks = [{"type": "text", "text": turn.text}]
    blocks += [
        {"type": "tool_use", "id": f"t{next(_serial)}", "name": name, "input": given} for name, given in turn.calls
    ]
    reason = {"stop_reason": "tool_use" if turn.calls else "end_turn"}
    message = {"type": "message", "model": "mock-1", "usage": {"input_tokens": PROMPT_TOKENS}}
    if not stream:
        message["usage"]["output_tokens"] = COMPLETION_TOKENS
        return [turn.hold, json.dumps(message | reason | {"content": blocks}).encode()]
    starts = [
        {"type": "content_block_start", "index": index, "content_block": block} for index, block in enumerate(blocks)
    ]
    ending = {"type": "message_delta", "delta": reason, "usage": {"output_tokens": COMPLETION_TOKENS}}
    opening = frames({"type": "message_start", "message": message}, starts[0])
    return [*opening, turn.hold, *frames(*starts[1:], ending, {"type": "message_stop"})]


class MockModel:
    """Set `behaviour` to a function, async or not, from Seen to text, a Turn or Bytes; or call `plays`."""

    def __init__(self):
        self.requests, self.errors = [], []
        # Off only for a client that is not this build.
        self.refuses = True
        self.behaviour = lambda seen: "fine"
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._serve, daemon=True).start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def plays(self, *replies):
        """These in order; the last one repeats."""
        queue = list(replies)
        self.behaviour = lambda seen: queue.pop(0) if len(queue) > 1 else queue[0]

    def request(self, index=0):
        """Waits for it."""
        eventually(lambda: len(self.requests) > index)
        return self.requests[index]

    def settings(self, style="openai", **more):
        entry = {"style": style, "base_url": self.url, "model": "mock", "api_key": KEY}
        return entry | {"retries": 2, "retry_base_ms": 5} | more

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _serve(self):
        with contextlib.closing(self._loop):
            self._loop.run_forever()

    async def _start(self):
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        body = await request.content.read()
        try:
            self.requests.append(seen := Seen(request, json.loads(body)))
            if self.refuses:
                check_request(seen.style, seen.body)
            reply = self.behaviour(seen)
            reply = await reply if inspect.isawaitable(reply) else reply
        except Exception as error:
            self.errors.append(error)
            return web.Response(status=400, text=repr(error))
        if not isinstance(reply, Bytes):
            render = {"openai": _openai, "responses": _responses, "anthropic": _anthropic}[seen.style]
            reply = Bytes(render(Turn(reply) if isinstance(reply, str) else reply, seen.body.get("stream")))
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        try:
            await response.prepare(request)
            for chunk in reply.chunks:
                while isinstance(chunk, threading.Event) and not chunk.is_set():
                    await asyncio.sleep(0.005)
                if isinstance(chunk, float):
                    await asyncio.sleep(chunk)
                if isinstance(chunk, bytes):
                    await response.write(chunk)
            await response.write_eof()
            seen.answered = True
        except (asyncio.CancelledError, ConnectionError):
            seen.aborted = True
        return response

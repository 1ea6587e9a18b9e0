"""What providers send, in a few words, and an adapter driven as the engine drives it."""

import asyncio
import json

from msgspec.structs import replace

from tests.support.model import Bytes, call_item, frames, message_item
from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.messages import Exchange, UserMessage
from toolnexus_sidecar.core.prompts import Prompt
from toolnexus_sidecar.core.values import Finish, Outcome
from toolnexus_sidecar.models.errors import ModelError

TOOLS = (ToolSpec("read", "Reads a file", '{"properties":{"n":{"type":"integer"}}}'), ToolSpec("write"))


def prompt(*messages, system="Be brief.", tools=TOOLS, **fields):
    """A string among the messages is something that the user said."""
    shown = [UserMessage(each) if isinstance(each, str) else each for each in messages or ["go"]]
    return Prompt(system, tools, shown, **fields)


def answered(reply, *results, intact=True, turn=1):
    """The reply as the core stores it, with a result for each call."""
    if reply.finish is Finish.TRUNCATED:
        reply = replace(reply, calls=(), replay=b"")
    calls = tuple(replace(call, id=f"call-{turn}-{index}") for index, call in enumerate(reply.calls))
    return Exchange(replace(reply, calls=calls), list(results) or [Outcome("ok")] * len(calls), intact)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def entry(name=None, arguments=None, **fields):
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    return fields | {"function": function}


def call(*args, **fields):
    return delta(tool_calls=[entry(*args, **fields)])


def stream(*events, finish="stop"):
    return Bytes(frames(*events, *([delta(finish)] if finish else []), "[DONE]"))


def plain(body, status=200, **headers):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return Bytes([data], status, {name.replace("_", "-"): value for name, value in headers.items()})


def block(kind, *deltas, **fields):
    return {"type": kind, **fields}, deltas


def text_block(*pieces):
    return block("text", *({"type": "text_delta", "text": piece} for piece in pieces), text="")


def tool_block(*pieces, name="read", id="toolu_1"):
    deltas = ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)
    return block("tool_use", *deltas, id=id, name=name, input={})


def thinking_block(thought, signature="sig"):
    deltas = {"type": "thinking_delta", "thinking": thought}, {"type": "signature_delta", "signature": signature}
    return block("thinking", *deltas, thinking="", signature="")


def message_events(*blocks, stop="end_turn", first=None, last=None):
    """`first` and `last` are the usage of message_start and of message_delta."""
    events = [{"type": "message_start", "message": {"usage": first or {"input_tokens": 10, "output_tokens": 1}}}]
    for index, (opening, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": opening})
        events += [{"type": "content_block_delta", "index": index, "delta": piece} for piece in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": last or {"output_tokens": 5}})
    return [*events, {"type": "message_stop"}]


def named(events):
    return Bytes([f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events])


def message(*blocks, **fields):
    return named(message_events(*blocks, **fields))


def reasoning_item(sealed="sealed", summary=(), **fields):
    parts = [{"type": "summary_text", "text": text} for text in summary]
    return {"type": "reasoning", "id": f"rs_{sealed}", "summary": parts, "encrypted_content": sealed} | fields


def response_events(*items, status="completed", **fields):
    """Each item opens, grows by deltas and is sent whole. Sealed reasoning is cut short where it opens."""
    events = [{"type": "response.created", "response": {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        deltas = [("output_text", part.get("text", "")) for part in item.get("content", ())]
        deltas += [("reasoning_summary_text", part["text"]) for part in item.get("summary", ())]
        deltas += [("function_call_arguments", item["arguments"])] if "arguments" in item else []
        place = {"output_index": index}
        events.append({"type": "response.output_item.added", "item": item | {"encrypted_content": "cut"}} | place)
        for part, (kind, text) in enumerate(deltas):
            events.append({"type": f"response.{kind}.delta", "delta": text, "summary_index": part} | place)
        events.append({"type": "response.output_item.done", "item": item} | place)
    return [*events, {"type": f"response.{status}", "response": {"status": status, "output": list(items)} | fields}]


def response(*items, **fields):
    return named(response_events(*items, **fields))


def saying(style, *pieces):
    """A reply whose text comes in these pieces."""
    if style == "responses":
        return response(message_item("", content=[{"type": "output_text", "text": piece} for piece in pieces]))
    return stream(*(delta(content=piece) for piece in pieces)) if style == "openai" else message(text_block(*pieces))


def calling(style, *pieces, name="read"):
    """A reply with one call, whose arguments come in these pieces."""
    if style == "responses":
        return response(call_item(name, "".join(pieces)))
    if style == "anthropic":
        return message(tool_block(*pieces, name=name), stop="tool_use")
    return stream(call(name, id="a", index=0), *(call(None, piece, index=0) for piece in pieces))


def refusal(message, status=400, **fields):
    return plain({"error": {"message": message, **fields}}, status)


def made(reply):
    return [(call.name, call.arguments_json) for call in reply.calls]


class Driver:
    """One adapter, against the mock."""

    def __init__(self, adapter, mock, runner):
        self.adapter, self.mock, self.runner = adapter, mock, runner

    def request(self, response, asked=None, cap=1 << 20, bulk_reads=None):
        asked, self.deltas = asked or prompt(), []
        self.mock.plays(response)
        self.drafts = []
        self.draft = self.adapter.draft(
            asked,
            lambda: asked,
            cap,
            lambda *delta: self.deltas.append(delta),
            lambda *delta: self.drafts.append(delta),
        )
        self.draft.bulk_reads = bulk_reads
        return self.adapter.complete("agent", asked, self.draft)

    def reply(self, response="fine", asked=None, **options):
        # The event loop would swallow the exception of pytest's own timeout.
        return self.runner.run(asyncio.wait_for(self.request(response, asked, **options), 60))

    def error(self, response, **options):
        try:
            reply = self.reply(response, **options)
        except ModelError as error:
            return error
        raise AssertionError(f"expected a failure, and got {reply}")

    def failure(self, response, **options):
        return self.adapter.failure(self.error(response, **options))

    def sent(self, *messages, **fields):
        """The body of the request for this transcript."""
        self.reply("fine", prompt(*messages, **fields))
        return self.mock.requests[-1].body

    def replayed(self, response, *results):
        """The messages of the request after this response, from the assistant's on."""
        exchange = answered(self.reply(response), *results)
        body = self.sent("go", exchange, *([] if exchange.results else ["more"]))
        messages = body["input" if self.adapter.style == "responses" else "messages"]
        return messages[[message.get("role") for message in messages].index("user") + 1 :]

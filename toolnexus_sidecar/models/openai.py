"""The OpenAI style: chat completions."""

import re
from typing import Any, Literal

import msgspec

from toolnexus_sidecar.core import texts
from toolnexus_sidecar.core.definitions import ToolSpec
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.messages import Message, UserMessage
from toolnexus_sidecar.core.prompts import Prompt
from toolnexus_sidecar.core.values import Finish, ModelCall
from toolnexus_sidecar.models import prompt_cache, replay, wordings
from toolnexus_sidecar.models.body import Assembler
from toolnexus_sidecar.models.conversation import Shown, ShownReply, alternating
from toolnexus_sidecar.models.draft import Draft
from toolnexus_sidecar.models.endpoint import Endpoint
from toolnexus_sidecar.models.errors import ModelError, classify, rejected, transient
from toolnexus_sidecar.models.openai_calls import CallAssembler, merge
from toolnexus_sidecar.models.parts import Spelling
from toolnexus_sidecar.models.rendered import Item, Items
from toolnexus_sidecar.models.usage import read_openai_usage
from toolnexus_sidecar.schemas.json_text import list_of, object_of, text_of

_CALLING = {"tool_calls", "function_call", "tool_use"}
_COMPLETE = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", *_CALLING}
_TRUNCATED = {"length", "max_tokens", "model_length"}
_BROKEN_OFF = {"error", "abort", "insufficient_system_resource", "network_error"}
_DETAIL_TEXTS = ("text", "summary", "data")
# DeepSeek's name for it, and that of vLLM and Ollama.
_REASONING_KEYS = ("reasoning_content", "reasoning")
_THOUGHT_KEYS = frozenset((*_REASONING_KEYS, "reasoning_details", "extra_content"))

_SPELLING = Spelling(
    text=lambda text: {"type": "text", "text": text},
    image=lambda file: {"type": "image_url", "image_url": {"url": file.data_url()}},
    pdf=lambda file: {"type": "file", "file": {"filename": file.name, "file_data": file.data_url()}},
)


class OpenAIModel(Endpoint):
    path = b"/chat/completions"
    call_id = re.compile(r"[\x21-\x7e]{1,40}")
    effort_place = ("reasoning_effort",)
    format_place = ("response_format",)

    def assembler(self, draft: Draft) -> Assembler:
        return _Assembler(draft)

    def output_format(self, schema: msgspec.Raw) -> dict[str, Any]:
        return {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}

    def explained(self, error: ModelError) -> ModelError:
        if error.code is Code.MODEL_REJECTED and wordings.NEEDS_RESPONSES.search(error.message):
            # The advice goes first, since a long message is cut.
            error.message = f"set `style: responses` for this model in the config; {error.message}"
        return error

    def tool_item(self, tool: ToolSpec) -> Item:
        return {"type": "function", "function": self.tool(tool, "parameters")}

    def body(self, prompt: Prompt, history: Items) -> dict[str, Any]:
        system: str | list[dict[str, Any]] = prompt.system
        if (lifetime := self.profile.prompt_cache) != "false":
            prompt_cache.mark_messages(history, lifetime)
            system = prompt_cache.marked(system, lifetime) if prompt.system.strip() else system
        body: dict[str, Any] = {"messages": [{"role": "system", "content": system}, *history] if system else history}
        if prompt.tools:
            body["tools"] = self.tools(prompt)
        if self.config.stream:
            body["stream_options"] = {"include_usage": True}
        return body

    def items(self, history: list[Shown], prompt: Prompt, *, echoes_reasoning: bool) -> list[Item]:
        messages: list[Item] = []
        for message in alternating(history):
            if isinstance(message, UserMessage):
                content = _SPELLING.text_or_parts(message.text, message.attachments, prompt.data)
                messages.append({"role": "user", "content": content})
            else:
                messages += self._said(message)
                if prompt.attachments:
                    messages += _attachments_of_results(message, prompt)
        if self.profile.needs_reasoning_content or echoes_reasoning:
            for each in messages:
                if each["role"] == "assistant":
                    each.setdefault("reasoning_content", "")
        return messages

    def asks_to_echo_reasoning(self, messages: list[Message]) -> bool:
        """An endpoint that sends it wants it on every assistant message, even one that it did not write."""
        replies = (message.reply for message in messages if not isinstance(message, UserMessage))
        # Where a replay has the key, it is the first.
        return any(reply.replay.startswith(b'{"reasoning_content"') for reply in replies if reply.origin == self.origin)

    def _said(self, reply: ShownReply) -> list[Item]:
        text = reply.text if reply.text.strip() else None if reply.calls else texts.NO_TEXT
        said: Item = {"role": "assistant", "content": text}
        if reply.replay:
            said |= replay.decode(reply.replay)
            if not reply.intact:
                # They may carry signatures over a prompt that has since changed.
                said.pop("reasoning_details", None)
        messages = [said]
        for call in reply.calls:
            made = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            said.setdefault("tool_calls", []).append(made | replay.decode(call.replay) if call.replay else made)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": call.result})
        if reply.calls and not reply.from_this_endpoint and (signature := self.profile.stand_in_signature):
            said["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": signature}}
        return messages


def _attachments_of_results(reply: ShownReply, prompt: Prompt) -> list[Item]:
    """A result holds only text here, and nothing may come between a reply's results. So one message follows them."""
    parts = []
    for call in reply.calls:
        if call.attachments:
            heading = texts.result_attachments_heading(call.id, call.name)
            parts += _SPELLING.parts(heading, call.attachments, prompt.data)
    return [{"role": "user", "content": parts}] if parts else []


class _Arguments(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    arguments: str


class _CallPiece(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    index: int
    function: _Arguments


class _PieceDelta(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: tuple[_CallPiece] | None = None


class _PieceChoice(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    delta: _PieceDelta
    index: Literal[0] = 0
    finish_reason: None = None
    logprobs: None = None


class _PieceChunk(msgspec.Struct, gc=False):
    """Anything that the general path would act on makes decoding fail."""

    choices: tuple[_PieceChoice]
    model: str = ""
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    type: None = None
    error: None = None
    usage: None = None
    x_groq: None = None


_decode_piece = msgspec.json.Decoder(_PieceChunk).decode


class _Assembler(Assembler):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        self._calls = CallAssembler(draft)
        # Its pieces, under each key that they came with.
        self._reasoning: dict[str, list[str]] = {}
        self._details: list[dict[str, Any]] = []
        self._extra_content: dict[str, Any] = {}
        self._refusal: list[str] = []

    def piece_in(self, data: bytes) -> tuple[str | int, str] | None:
        """The place is the delta's key, or the index of a call."""
        try:
            chunk = _decode_piece(data)
        except (ValueError, RecursionError):
            return None
        self.model = chunk.model or self.model
        match msgspec.structs.astuple(chunk.choices[0].delta):
            case (text, None, None, None) if text:
                return "content", text
            case (None, text, None, None) if text:
                return "reasoning_content", text
            case (None, None, text, None) if text:
                return "reasoning", text
            # Whether a piece opens another call depends on how it begins, so a blank one is not joined to the next.
            case (None, None, None, (call,)) if call.function.arguments.strip():
                return call.index, call.function.arguments
        return None

    def add_piece(self, place: str | int, text: str) -> None:
        if isinstance(place, int):
            self._calls.add({"index": place, "function": {"arguments": text}}, whole=False)
        else:
            self._add_message({place: text}, whole=False)

    def add_event(self, name: bytes, event: dict[str, Any]) -> None:
        self._add(event, whole=False)

    def add_whole(self, body: dict[str, Any]) -> None:
        self._add(body, whole=True)

    def _add(self, event: dict[str, Any], *, whole: bool) -> None:
        self.model = text_of(event.get("model")) or self.model
        choice: dict[str, Any] = {}
        for one in list_of(event.get("choices")):
            if isinstance(one, dict) and not one.get("index"):
                choice = one
                break
        try:
            if choice.get("error"):
                raise classify(choice)
            if message := object_of(choice.get("message" if whole else "delta")):
                self._add_message(message, whole=whole)
            elif not whole and not (self.draft.size or self._calls) and choice.get("finish_reason"):
                # A gateway that does not stream sends the whole message as one event.
                self._add_message(object_of(choice.get("message")), whole=True)
            self.reason = text_of(choice.get("finish_reason")).lower() or ("stop" if whole and message else self.reason)
            # OpenRouter turns Gemini's own reason into a plain "error" or "stop".
            if wordings.UNREADABLE_CALL.search(native := text_of(choice.get("native_finish_reason"))):
                self.reason = native
        finally:
            if usage := event.get("usage") or choice.get("usage") or object_of(event.get("x_groq")).get("usage"):
                self.draft.report(read_openai_usage(object_of(usage), self.draft.reported))

    def _add_message(self, message: dict[str, Any], *, whole: bool) -> None:
        content = message.get("content")
        if isinstance(content, str):
            self.draft.add_text(content)
            if len(message) == 1:
                return
        for part in list_of(content):
            if isinstance(part, str) or object_of(part).get("type") in ("text", "output_text"):
                self.draft.add_text(part if isinstance(part, str) else text_of(part.get("text")))
            else:
                # Mistral's thinking is itself a list of text parts.
                thinking = object_of(part).get("thinking")
                pieces = (text_of(object_of(piece).get("text")) for piece in list_of(thinking))
                self.draft.add_reasoning(text_of(thinking) + "".join(pieces))
        if refusal := text_of(message.get("refusal")):
            self.draft.count(refusal)
            self._refusal.append(refusal)
        if not _THOUGHT_KEYS.isdisjoint(message):
            self._add_reasoning(message)
        for entry in list_of(message.get("tool_calls")):
            self._calls.add(object_of(entry), whole=whole)
        if not message.get("tool_calls") and (older := message.get("function_call")):
            self._calls.add({"function": older}, whole=whole)

    def _add_reasoning(self, message: dict[str, Any]) -> None:
        """An endpoint may send the same words under several keys. Each is echoed, and they count once."""
        shown = ""
        for key in _REASONING_KEYS:
            if isinstance(piece := message.get(key), str):
                pieces = self._reasoning.setdefault(key, [])
                if piece:
                    pieces.append(piece)
                    self.draft.count_overhead(len(piece) if shown else 0)
                    shown = shown or piece
        details = [object_of(detail) for detail in list_of(message.get("reasoning_details"))]
        in_details = "".join(text_of(detail.get(key)) for detail in details for key in ("text", "summary"))
        self.draft.count_overhead(len(in_details) if shown else 0)
        self.draft.add_reasoning(shown or in_details)
        for detail in details:
            self._add_detail(detail)
        merge(self.draft, self._extra_content, object_of(message.get("extra_content")))

    def _add_detail(self, detail: dict[str, Any]) -> None:
        """A fragment continues the detail before it, where both have the same type and index."""
        last = self._details[-1] if self._details else None
        continues = last is not None and all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if last is None or not continues or "data" in detail or ("index" not in detail and last.get("signature")):
            self.draft.count_overhead()
            self._details.append(last := {})
        for key, value in detail.items():
            if key in _DETAIL_TEXTS and isinstance(value, str):
                if key == "data":
                    self.draft.count(value)
                last[key] = text_of(last.get(key)) + value
            elif key not in last or (value and value != last[key]):
                self.draft.count_overhead(len(key) + len(str(value)))
                last[key] = value

    def conclude(self) -> tuple[Finish, tuple[ModelCall, ...], bytes]:
        if self._refusal:
            raise rejected(f"the model refused: {''.join(self._refusal)}")
        if self.reason in _TRUNCATED:
            return Finish.TRUNCATED, (), b""
        if wordings.UNREADABLE_CALL.search(self.reason):
            return Finish.UNREADABLE, (), b""
        if self.reason in _BROKEN_OFF or (self.reason in _CALLING and not self._calls):
            raise transient(f'the provider broke the reply off, with the finish reason "{self.reason}"')
        if self.reason not in _COMPLETE:
            raise rejected(f'the provider stopped the reply, with the finish reason "{self.reason}"')
        return Finish.COMPLETE, self._calls.made(), self._echo()

    def _echo(self) -> bytes:
        thoughts = {key: "".join(self._reasoning[key]) for key in _REASONING_KEYS if key in self._reasoning}
        if self._details or not thoughts.get("reasoning"):
            # Beside details, it is only a copy of them that lacks their signatures.
            thoughts.pop("reasoning", None)
        others = {"reasoning_details": self._details, "extra_content": self._extra_content}
        kept = thoughts | {key: value for key, value in others.items() if value}
        return replay.encode(kept) if kept else b""

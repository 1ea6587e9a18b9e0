"""The start of a conversation as one endpoint was last sent it, kept as UTF-8 so that it is not rendered again."""

from collections.abc import Iterator
from typing import Any, Protocol

import msgspec

from toolnexus_sidecar.core.messages import Exchange, Message, UserMessage, attachments_in
from toolnexus_sidecar.core.prompts import Prompt
from toolnexus_sidecar.models.conversation import Shown

Item = dict[str, Any]
# One item of a request's history, or the JSON of several with commas between them.
Items = list[Item | msgspec.Raw]


class Renderer(Protocol):
    def shown(self, messages: list[Message], used_ids: set[str], prompt: Prompt) -> list[Shown]:
        """`used_ids` has the ids of the calls before these messages, and gets those of theirs."""

    def items(self, history: list[Shown], prompt: Prompt, *, echoes_reasoning: bool) -> list[Item]:
        """A reply that has text or calls must give an item of the model's side, since seams are put before those."""

    def asks_to_echo_reasoning(self, messages: list[Message]) -> bool: ...


class RenderedHistory:
    """It compares each prompt with the messages that it has, and starts over where any differs."""

    def __init__(self) -> None:
        self._start_over(None)

    def _start_over(self, made_for: object) -> None:
        # All that the items depend on, beside the messages.
        self._made_for = made_for
        self._echoes_reasoning = False
        self._messages: list[Message] = []
        # These two follow from the messages.
        self._asks_to_echo = False
        self._used_ids: set[str] = set()
        # The data of attachments is not kept, so a stretch that has any is rendered each time.
        self._stretches: list[msgspec.Raw | list[Shown]] = []
        self.size = 0

    def items(self, renderer: Renderer, prompt: Prompt) -> Items:
        """The items from the last two replies on are dicts, since a style may yet mark them for the prompt cache."""
        messages = prompt.messages
        last_seam = _last_seam(messages)
        made_for = (renderer, bool(prompt.tools))
        if made_for != self._made_for or messages[: min(len(self._messages), last_seam)] != self._messages:
            self._start_over(made_for)
        echoes = self._asks_to_echo or renderer.asks_to_echo_reasoning(messages[len(self._messages) :])
        if echoes != self._echoes_reasoning:
            self._start_over(made_for)
            self._echoes_reasoning = echoes
        for stretch in _stretches(messages[len(self._messages) : last_seam], apart=bool(prompt.attachments)):
            self._add(renderer, stretch, prompt)
        items: Items = []
        for kept in self._stretches:
            if isinstance(kept, list):
                items += renderer.items(kept, prompt, echoes_reasoning=self._echoes_reasoning)
            else:
                items.append(kept)
        newest = renderer.shown(messages[last_seam:], set(self._used_ids), prompt)
        items += renderer.items(newest, prompt, echoes_reasoning=self._echoes_reasoning)
        return items

    def _add(self, renderer: Renderer, stretch: list[Message], prompt: Prompt) -> None:
        shown = renderer.shown(stretch, self._used_ids, prompt)
        if prompt.attachments and any(any(attachments_in(message)) for message in stretch):
            self._stretches.append(shown)
        elif items := renderer.items(shown, prompt, echoes_reasoning=self._echoes_reasoning):
            self._stretches.append(raw := msgspec.Raw(msgspec.json.encode(items)[1:-1]))
            self.size += len(raw)
        self._messages += stretch
        self._asks_to_echo = self._asks_to_echo or renderer.asks_to_echo_reasoning(stretch)


def _ends_on_users_side(message: Message) -> bool:
    return bool(message.text.strip() or message.attachments if isinstance(message, UserMessage) else message.results)


def _is_seam(messages: list[Message], index: int) -> bool:
    """A reply begins here, after an input or results. In every style, neither side then affects the other's items."""
    message = messages[index]
    says_something = isinstance(message, Exchange) and (message.results or message.reply.text.strip())
    return bool(says_something) and _ends_on_users_side(messages[index - 1])


def _last_seam(messages: list[Message]) -> int:
    """Where the part that is kept ends, or zero. It leaves out the last two messages of the user's side that a reply
    follows or is to follow, since those get the prompt cache's markers.
    """
    seams_left = 2 if messages and _ends_on_users_side(messages[-1]) else 3
    for index in range(len(messages) - 1, 0, -1):
        seams_left -= _is_seam(messages, index)
        if not seams_left:
            return index
    return 0


def _stretches(messages: list[Message], *, apart: bool) -> Iterator[list[Message]]:
    """The messages in one list or, with `apart`, cut at every seam."""
    start = 0
    for index in range(1, len(messages)) if apart else ():
        if _is_seam(messages, index):
            yield messages[start:index]
            start = index
    if messages:
        yield messages[start:]

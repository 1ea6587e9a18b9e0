"""A transcript as one endpoint is shown it, whatever its style. Whatever a model once sent, it is valid to send."""

import hashlib
import itertools
import re
import string
from collections.abc import Iterator
from typing import NamedTuple

from toolnexus_sidecar.core import texts
from toolnexus_sidecar.core.messages import Exchange, Message, UserMessage
from toolnexus_sidecar.core.values import Attachment, Finish, ModelCall, Outcome

_ALPHANUMERICS = string.digits + string.ascii_letters
_NOT_IN_NAMES = re.compile(r"[^A-Za-z0-9_-]")


class ShownCall(NamedTuple):
    id: str
    name: str
    # A JSON object.
    arguments: str
    # Never blank.
    result: str
    failed: bool
    # What this endpoint wants echoed with the call.
    replay: bytes
    # Those of its result.
    attachments: tuple[Attachment, ...] = ()


class ShownReply(NamedTuple):
    text: str
    calls: tuple[ShownCall, ...] = ()
    # What this endpoint wants echoed with the reply. Empty for one that another endpoint made.
    replay: bytes = b""
    from_this_endpoint: bool = False
    # As in Exchange.
    intact: bool = True
    seals_refused: bool = False
    paused: bool = False


Shown = UserMessage | ShownReply


def shown_history(
    messages: list[Message], origin: str, call_id: re.Pattern[str], used_ids: set[str], *, has_tools: bool
) -> list[Shown]:
    """`origin` names the endpoint, and `call_id` matches the ids that its style takes. `used_ids` gets those shown."""
    history: list[Shown] = []
    for message in messages:
        if isinstance(message, UserMessage):
            history.append(message)
            continue
        reply = _shown_reply(message, origin, call_id, used_ids)
        # Gateways to Bedrock refuse calls in a request that has no tools.
        history += [reply] if has_tools or not reply.calls else _calls_as_text(reply)
    return history


def _shown_reply(exchange: Exchange, origin: str, call_id: re.Pattern[str], used_ids: set[str]) -> ShownReply:
    reply, own = exchange.reply, exchange.reply.origin == origin
    calls = []
    for call, outcome in zip(reply.calls, exchange.results, strict=True):
        keeps_id = own and call.provider_id not in used_ids and call_id.fullmatch(call.provider_id)
        shown_id = call.provider_id if keeps_id else _made_id(call, used_ids)
        used_ids.add(shown_id)
        name = _NOT_IN_NAMES.sub("_", call.name[:64]) or "unnamed"
        # A malformed call did not run, and its result says why.
        arguments = (call.written_json or call.arguments_json) if call.well_formed else "{}"
        replay = call.replay if own else b""
        calls.append(
            ShownCall(shown_id, name, arguments, _result(outcome), bool(outcome.code), replay, outcome.attachments)
        )
    paused = reply.finish is Finish.PAUSED
    replay = reply.replay if own else b""
    return ShownReply(reply.text, tuple(calls), replay, own, exchange.intact, exchange.seals_refused, paused)


def _made_id(call: ModelCall, used_ids: set[str]) -> str:
    """Nine alphanumerics fit every provider. A call always gets the same ones, which keeps prompt caches warm."""
    made_id = _alphanumerics(call.id)
    # In an imported history, many calls may have the same id.
    return _alphanumerics(f"{call.id} {len(used_ids)}") if made_id in used_ids else made_id


def _alphanumerics(text: str) -> str:
    digest = hashlib.blake2b(text.encode(), digest_size=9).digest()
    return "".join(_ALPHANUMERICS[byte % 62] for byte in digest)


def _result(outcome: Outcome) -> str:
    if outcome.text and not outcome.text.isspace():
        return outcome.text
    return texts.NO_REASON if outcome.code else texts.NO_OUTPUT


def _calls_as_text(reply: ShownReply) -> list[Shown]:
    said = [reply.text.strip(), *(texts.call_as_text(call.name, call.arguments) for call in reply.calls)]
    results = (texts.result_as_text(call.name, call.result, failed=call.failed) for call in reply.calls)
    attachments = tuple(each for call in reply.calls for each in call.attachments)
    return [ShownReply("\n".join(filter(None, said))), UserMessage("\n".join(results), attachments)]


def alternating(history: list[Shown]) -> Iterator[Shown]:
    """With a few words put in wherever one side would speak twice, which Gemma's and Mistral's templates refuse.

    Results count as the user's side: Mistral also refuses a user message right after them.
    """
    for message, following in itertools.zip_longest(history, history[1:]):
        yield message
        models_turn = isinstance(message, UserMessage) or message.calls
        if models_turn and isinstance(following, UserMessage):
            yield ShownReply(following.missing_reply)
        elif not models_turn and not isinstance(following, UserMessage):
            # The reply was paused by an endpoint of the Anthropic style, or an imported history has two in a row.
            yield UserMessage(texts.CONTINUE)

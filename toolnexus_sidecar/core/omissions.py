"""Leaves out of a prompt's messages what a provider would not take, and the attachments that do not fit a request."""

from collections.abc import Callable

from msgspec.structs import replace

from toolnexus_sidecar.core import content, texts
from toolnexus_sidecar.core.framing import Omission, Omit
from toolnexus_sidecar.core.messages import Exchange, Message, PlacedMessage, UserMessage, attachments_in, is_file
from toolnexus_sidecar.core.values import Attachment, Outcome, utf8_size

_Attachments = tuple[Attachment, ...]


def with_omission(shown: list[PlacedMessage], omission: Omission) -> list[PlacedMessage]:
    if omission.what is Omit.INPUTS:
        return [each for each in shown if not _is_omitted_input(each, omission)]
    return [each._replace(message=_changed(each, omission)) for each in shown]


def _is_omitted_input(placed: PlacedMessage, omission: Omission) -> bool:
    assert omission.since is not None
    return isinstance(placed.message, UserMessage) and omission.since <= placed.position < omission.position


def _changed(placed: PlacedMessage, omission: Omission) -> Message:
    message = placed.message
    if isinstance(message, UserMessage):
        omits_its_files = omission.what is Omit.INPUT_FILES and placed.position < omission.position
        return _with_placeholders(message, is_file) if omits_its_files else message
    if omission.what is Omit.RESULT_FILES:
        return _with_placeholders(message, is_file)
    if omission.what is Omit.RESULTS and placed.position == omission.position:
        return message._replace(results=[_withheld(result) for result in message.results])
    if omission.what is Omit.LONG_RESULTS and placed.position == omission.position:
        return message._replace(results=[_shortened(result, omission.most_bytes) for result in message.results])
    return message


def _withheld(result: Outcome) -> Outcome:
    return Outcome(texts.WITHHELD_ERROR if result.code else texts.WITHHELD_OUTPUT, result.code)


def _shortened(result: Outcome, most_bytes: int) -> Outcome:
    """Its text comes first. Its attachments are shown for as long as they fit beside that."""
    tokens_left = content.text_tokens(most_bytes) - content.text_tokens(utf8_size(result.text))
    kept = []
    left_out = []
    for attachment in result.attachments:
        tokens = content.attachment_tokens([attachment])
        if tokens <= tokens_left:
            kept.append(attachment)
            tokens_left -= tokens
        else:
            left_out.append(attachment)
    text = texts.with_placeholders(texts.shortened(result.text, most_bytes), left_out)
    return replace(result, text=text, attachments=tuple(kept))


def _with_placeholders(message: Message, is_left_out: Callable[[Attachment], bool]) -> Message:
    def split(text: str, attachments: _Attachments) -> tuple[str, _Attachments]:
        kept = tuple(each for each in attachments if not is_left_out(each))
        return texts.with_placeholders(text, filter(is_left_out, attachments)), kept

    if isinstance(message, UserMessage):
        return UserMessage(*split(message.text, message.attachments), message.missing_reply)
    results = []
    for result in message.results:
        text, attachments = split(result.text, result.attachments)
        results.append(replace(result, text=text, attachments=attachments))
    return message._replace(results=results)


def bound_attachments(messages: list[Message]) -> _Attachments:
    """Gives the newest attachments that fit one request, each once, and puts placeholders in the list for the rest."""
    kept: dict[str, Attachment] = {}
    bytes_left = content.MOST_ATTACHMENT_BYTES_SENT
    for index in reversed(range(len(messages))):
        message = messages[index]
        if not (message.results if isinstance(message, Exchange) else message.attachments):
            continue
        left_out = set()
        for attachment in attachments_in(message):
            bytes_left -= attachment.size
            if bytes_left < 0:
                left_out.add(attachment)
            else:
                kept[attachment.digest] = attachment
        if left_out:
            messages[index] = _with_placeholders(message, left_out.__contains__)
    return tuple(kept.values())

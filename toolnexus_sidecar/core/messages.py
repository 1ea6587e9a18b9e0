"""The messages of a prompt, in no style yet, and their sizes."""

from collections.abc import Iterator
from typing import NamedTuple

from toolnexus_sidecar.core import content, texts
from toolnexus_sidecar.core.entries import message_size, reply_size
from toolnexus_sidecar.core.framing import Size
from toolnexus_sidecar.core.values import Attachment, Outcome, Reply, utf8_size


class UserMessage(NamedTuple):
    text: str
    attachments: tuple[Attachment, ...] = ()
    # What stands for the model's reply, where the message before is of the user's side too and roles must alternate.
    missing_reply: str = texts.STOPPED


class Exchange(NamedTuple):
    """A reply, and the results of its calls in call order."""

    reply: Reply
    results: list[Outcome]
    # The system prompt, tools and earlier messages are still those that the reply was made under.
    intact: bool
    # A provider has refused the sealed reasoning of the conversation up to here.
    seals_refused: bool = False


Message = UserMessage | Exchange


class PlacedMessage(NamedTuple):
    """A message, with the position of the entry that it shows."""

    # As in Position. There is one for each message of each request, and a plain tuple costs far less to make.
    position: tuple[int, int]
    message: Message
    # It is what a host or a user gave to a task, as opposed to a reply, a Summary or feedback.
    is_input: bool = False

    @property
    def task(self) -> int:
        return self.position[0]


def attachments_in(message: Message) -> Iterator[Attachment]:
    if isinstance(message, UserMessage):
        return iter(message.attachments)
    return (each for result in message.results for each in result.attachments)


def is_file(attachment: Attachment) -> bool:
    """An image or a document. A text attachment is sent as text, which any model takes."""
    return not content.is_text(attachment.media_type)


def has_files(message: Message) -> bool:
    return any(map(is_file, attachments_in(message)))


def result_size(result: Outcome) -> Size:
    return message_size(utf8_size(result.text), result.attachments)


def size_of(message: Message) -> Size:
    if isinstance(message, UserMessage):
        return message_size(utf8_size(message.text), message.attachments)
    return sum(map(result_size, message.results), reply_size(message.reply))

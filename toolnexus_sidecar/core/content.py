"""What a model can be shown beside text, and about how many tokens any content takes."""

import hashlib
import re
from collections.abc import Iterable

from toolnexus_sidecar.core.values import Attachment, utf8_size

MOST_ATTACHMENTS = 20
LARGEST_ATTACHMENT = 20 << 20
LARGEST_ATTACHMENTS_TOGETHER = 32 << 20
# One request has the data of at most this many bytes of attachments. Older ones are only named.
MOST_ATTACHMENT_BYTES_SENT = 64 << 20

LONGEST_NAME = 1024

PDF = "application/pdf"
IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")

BYTES_PER_TOKEN = 4
# What a provider adds around each message.
MESSAGE_TOKENS = 4
# Providers scale a large image down to about this.
_IMAGE_TOKENS = 1600
# A page costs about this much. The size of a PDF says little of how many pages it has, so this errs on the low side.
_PAGE_TOKENS = 2000
_PDF_BYTES_PER_TOKEN = 200
# What a reservation allows, beside a token for each byte: for each message, call and result, for an image, and for a
# PDF, whose bytes count up to a limit.
MESSAGE_ALLOWANCE = 96
_IMAGE_ALLOWANCE = 8000
_MOST_PDF_BYTES_COUNTED = 200_000
_TEXT_TYPE = re.compile(r"text/[a-z0-9][a-z0-9!#$&^_.+-]{0,126}")


def plain_media_type(given: str) -> str:
    """In lower case, and without parameters such as a charset."""
    return given.partition(";")[0].strip().lower()


def is_text(media_type: str) -> bool:
    return media_type.startswith("text/")


def is_supported(media_type: str) -> bool:
    return media_type in IMAGE_TYPES or media_type == PDF or bool(_TEXT_TYPE.fullmatch(media_type))


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def upload(media_type: str, name: str, data: bytes) -> Attachment:
    return Attachment(media_type, name, hashlib.sha256(data).hexdigest(), len(data), data)


def text_tokens(size: int) -> int:
    """For a text of `size` bytes."""
    return (size + BYTES_PER_TOKEN - 1) // BYTES_PER_TOKEN


def attachment_tokens(attachments: Iterable[Attachment]) -> int:
    total = 0
    for each in attachments:
        if is_text(each.media_type):
            total += text_tokens(each.size)
        elif each.media_type == PDF:
            total += max(_PAGE_TOKENS, each.size // _PDF_BYTES_PER_TOKEN)
        else:
            total += _IMAGE_TOKENS
    return total


def most_tokens(attachment: Attachment) -> int:
    """What a reservation allows for it."""
    heading = MESSAGE_ALLOWANCE + utf8_size(attachment.name)
    if is_text(attachment.media_type):
        return heading + attachment.size
    pages = min(attachment.size, _MOST_PDF_BYTES_COUNTED) if attachment.media_type == PDF else 0
    return heading + _IMAGE_ALLOWANCE + pages


def fair_share(sizes: Iterable[int], total: int) -> int:
    """The size to cut the largest of some things to, so that all of them together take at most `total`."""
    ascending = sorted(sizes)
    for index, size in enumerate(ascending):
        share = total // (len(ascending) - index)
        if size > share:
            return share
        total -= size
    return ascending[-1] if ascending else total

"""Attachments from hosts, checked and turned into the core's values."""

import re
from collections.abc import Sequence

from toolnexus_sidecar.core import content
from toolnexus_sidecar.core.errors import invalid, quoted
from toolnexus_sidecar.core.validation import check_size
from toolnexus_sidecar.core.values import Attachment, utf8_size
from toolnexus_sidecar.v1 import attachment_pb2

_DIGEST = re.compile(r"[0-9a-f]{64}")


def _digest(field: str, given: str) -> str:
    if not _DIGEST.fullmatch(given.lower()):
        raise invalid(field, f"must be a SHA-256 in hex, and is {quoted(given)}")
    return given.lower()


def attachments(field: str, given: Sequence[attachment_pb2.Attachment]) -> tuple[Attachment, ...]:
    if not given:
        return ()
    if len(given) > content.MOST_ATTACHMENTS:
        raise invalid(field, f"has {len(given)} entries, and may have at most {content.MOST_ATTACHMENTS}")
    values = tuple(_attachment(f"{field}[{index}]", each) for index, each in enumerate(given))
    check_size(field, sum(each.size for each in values), content.LARGEST_ATTACHMENTS_TOGETHER)
    return values


def _attachment(field: str, given: attachment_pb2.Attachment) -> Attachment:
    """One that has only a digest gets the rest from its session, in `core/rules/attachments.py`."""
    data = given.data
    media_type = content.plain_media_type(given.media_type)
    if (data or media_type) and not content.is_supported(media_type):
        supported = ", ".join((*content.IMAGE_TYPES, content.PDF))
        raise invalid(f"{field}.media_type", f"must be {supported} or text/*, and is {quoted(given.media_type)}")
    check_size(f"{field}.name", utf8_size(given.name), content.LONGEST_NAME)
    if not data:
        if not given.digest:
            raise invalid(f"{field}.data", "is empty, and there is no digest in its place")
        return Attachment(media_type, given.name, _digest(f"{field}.digest", given.digest), 0)
    check_size(f"{field}.data", len(data), content.LARGEST_ATTACHMENT)
    if content.is_text(media_type) and not content.is_utf8(data):
        raise invalid(f"{field}.data", f"is not UTF-8, which {media_type} must be")
    upload = content.upload(media_type, given.name, data)
    if given.digest and given.digest.lower() != upload.digest:
        raise invalid(f"{field}.digest", f"is not the SHA-256 of the data, which is {upload.digest}")
    return upload

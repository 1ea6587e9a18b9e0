"""A message's text and attachments as the content parts of a request. Each style says how it spells a part."""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from toolnexus_sidecar.core import content, texts
from toolnexus_sidecar.core.values import Attachment

ContentPart = dict[str, Any]


class File(NamedTuple):
    """An image or a PDF. Its methods give JSON strings, encoded already, since they may be megabytes long."""

    attachment: Attachment
    # None where the request is only shown, with the digest in its place.
    data: bytes | None

    @property
    def name(self) -> str:
        """Providers want one for a PDF, and some go by its ending."""
        name = self.attachment.name or "document"
        return name if name.lower().endswith(".pdf") else f"{name}.pdf"

    def base64(self, prefix: str = "") -> msgspec.Raw:
        encoded = self.attachment.digest.encode() if self.data is None else base64.b64encode(self.data)
        return msgspec.Raw(b"".join((b'"', prefix.encode(), encoded, b'"')))

    def data_url(self) -> msgspec.Raw:
        return self.base64(f"data:{self.attachment.media_type};base64,")


class Spelling(NamedTuple):
    text: Callable[[str], ContentPart]
    image: Callable[[File], ContentPart]
    pdf: Callable[[File], ContentPart]

    def parts(self, text: str, attachments: Iterable[Attachment], data: Mapping[str, bytes]) -> list[ContentPart]:
        """No provider takes a blank text, so that is left out."""
        parts = [self.text(text)] if text.strip() else []
        for attachment in attachments:
            file = File(attachment, data.get(attachment.digest))
            if content.is_text(attachment.media_type):
                inside = attachment.digest if file.data is None else file.data.decode()
                parts.append(self.text(texts.text_attachment(attachment, inside)))
            else:
                parts.append(self.pdf(file) if attachment.media_type == content.PDF else self.image(file))
        return parts

    def text_or_parts(
        self, text: str, attachments: Sequence[Attachment], data: Mapping[str, bytes]
    ) -> str | list[ContentPart]:
        """A text without attachments goes as it is, which every endpoint takes."""
        return self.parts(text, attachments, data) if attachments else text

"""The attachments that a session has. Inputs bring their data, or name one that the session has by its digest."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from toolnexus_sidecar.core import content
from toolnexus_sidecar.core.errors import Code, Refusal, invalid, quoted
from toolnexus_sidecar.core.history import HistoryKey, Kind
from toolnexus_sidecar.core.records import AttachmentAdded
from toolnexus_sidecar.core.state import Session
from toolnexus_sidecar.core.step import Step
from toolnexus_sidecar.core.validation import check_size
from toolnexus_sidecar.core.values import ROOT, Attachment


def needs(attachments: Iterable[Attachment]) -> Iterator[HistoryKey]:
    return (HistoryKey(Kind.ATTACHMENT, each.digest) for each in attachments)


def checked(
    session: Session, field: str, given: tuple[Attachment, ...], uploads: Mapping[str, Attachment] | None = None
) -> tuple[Attachment, ...]:
    """Completes those that only have a digest, and refuses where it names nothing. It emits no record.

    `uploads` has the other attachments that the same call brings, by their digests.
    """
    if not given:
        return ()
    uploads = uploads or {each.digest: each for each in given if each.data}
    complete = tuple(_completed(session, f"{field}[{index}]", each, uploads) for index, each in enumerate(given))
    check_size(field, sum(each.size for each in complete), content.LARGEST_ATTACHMENTS_TOGETHER)
    return complete


def _completed(session: Session, field: str, given: Attachment, uploads: Mapping[str, Attachment]) -> Attachment:
    if given.data:
        return given
    known = uploads.get(given.digest) or session.find_attachment(given.digest)
    if known is None:
        raise no_attachment(f"{field}.digest", given.digest)
    media_type = given.media_type or known.media_type
    # The data is not at hand, so only its first type can vouch that it is UTF-8.
    if content.is_text(media_type) and not content.is_text(known.media_type):
        raise invalid(f"{field}.media_type", f"is {quoted(media_type)}, and that attachment is {known.media_type}")
    return Attachment(media_type, given.name or known.name, given.digest, known.size, known.data)


def no_attachment(field: str, digest: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, f"{field} is {quoted(digest)}, which no attachment of this session has", field=field)


def keep(step: Step, attachments: Iterable[Attachment]) -> tuple[Attachment, ...]:
    """Has the step store those that are new to the session, and gives them all as records hold them: without data."""
    kept = []
    for attachment in attachments:
        kept.append(without_data := replace(attachment, data=b""))
        if step.session.find_attachment(attachment.digest) is None:
            step.emit(AttachmentAdded(ROOT, 0, without_data))
            step.attachments.append(attachment)
    return tuple(kept)

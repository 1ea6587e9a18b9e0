"""How attachments are written and read. The data is stored once, in pieces, however many sessions have it."""

from collections.abc import AsyncGenerator, Iterable, Iterator

from toolnexus_sidecar.core.values import Attachment
from toolnexus_sidecar.store.errors import AttachmentGone
from toolnexus_sidecar.store.queries import Queries
from toolnexus_sidecar.store.statements import Statement

# Part of the store's format: a reader works out from an attachment's size how many pieces it has.
_PIECE_BYTES = 512 << 10
_PIECE = "INSERT INTO sidecar_attachments (digest, piece, body) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
# A fork brings no data, and its source may have been erased since it was read. The digest is then NULL, which the table
# refuses. An attachment's pieces are deleted together, so the first one vouches for all.
_USE = (
    "INSERT INTO sidecar_attachment_uses (uid, digest, size)"
    " VALUES (?, (SELECT digest FROM sidecar_attachments WHERE digest = ? AND piece = 0), ?) ON CONFLICT DO NOTHING"
)


def adding(uid: str, attachments: Iterable[Attachment]) -> Iterator[Statement]:
    # In one order everywhere, so that two replicas cannot deadlock over them.
    for attachment in sorted(attachments, key=lambda attachment: attachment.digest):
        data = memoryview(attachment.data)
        for piece, start in enumerate(range(0, len(data), _PIECE_BYTES)):
            yield _PIECE, (attachment.digest, piece, data[start : start + _PIECE_BYTES])
        yield _USE, (uid, attachment.digest, attachment.size)


async def pieces(queries: Queries, attachment: Attachment) -> AsyncGenerator[bytes]:
    """Raises AttachmentGone where its last session has been erased."""
    select = "SELECT body FROM sidecar_attachments WHERE digest = ? AND piece = ?"
    for piece, _ in enumerate(range(0, attachment.size, _PIECE_BYTES)):
        if not (rows := await queries.fetch(select, (attachment.digest, piece))):
            raise AttachmentGone(f"the attachment {attachment.digest} is no longer in the store")
        yield rows[0][0]

"""What a model request reads from the store after it is recorded. These wait out a store that fails."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from toolnexus_sidecar.core.state import Task
from toolnexus_sidecar.core.transcripts import Transcript
from toolnexus_sidecar.core.values import Attachment
from toolnexus_sidecar.engine.context import Context
from toolnexus_sidecar.store import attachments
from toolnexus_sidecar.store.errors import StoreFailed

_T = TypeVar("_T")
_READ_AGAIN_SECONDS = 0.2


async def read_tasks(context: Context, transcript: Transcript) -> list[Task]:
    """Raises Raced or BadSnapshot where the session must be loaded anew."""
    at_hand = [task for task in context.transcripts.at_hand(transcript) if task]
    if len(at_hand) == len(transcript.numbers):
        return at_hand

    async def read() -> list[Task]:
        return [task async for task in context.transcripts.tasks(transcript)]

    return await _patiently(context, read)


async def read_attachments(context: Context, wanted: Iterable[Attachment]) -> dict[str, bytes]:
    """Their data, by their digests."""

    async def read() -> dict[str, bytes]:
        queries = context.store.queries
        return {each.digest: b"".join([piece async for piece in attachments.pieces(queries, each)]) for each in wanted}

    return await _patiently(context, read)


async def _patiently(context: Context, read: Callable[[], Awaitable[_T]]) -> _T:
    while True:
        try:
            return await read()
        except StoreFailed as error:
            context.health.failed(error)
        await asyncio.sleep(_READ_AGAIN_SECONDS)

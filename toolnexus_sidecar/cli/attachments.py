"""The files of `run --attach`, read and checked here so that an error can name the file."""

import mimetypes
import os
from collections.abc import Sequence
from pathlib import Path

import click

from toolnexus_sidecar.cli import escaping, phrases
from toolnexus_sidecar.core import content
from toolnexus_sidecar.v1.attachment_pb2 import Attachment


def read_all(_context: click.Context, _parameter: click.Parameter, paths: Sequence[str]) -> list[Attachment]:
    if len(paths) > content.MOST_ATTACHMENTS:
        raise click.BadParameter(f"there are {len(paths)} files, and a prompt takes {content.MOST_ATTACHMENTS} at most")
    files = [_read(path) for path in paths]
    if sum(len(file.data) for file in files) > content.LARGEST_ATTACHMENTS_TOGETHER:
        raise click.BadParameter(f"the files are over {phrases.size(content.LARGEST_ATTACHMENTS_TOGETHER)} together")
    return files


def _read(path: str) -> Attachment:
    try:
        with open(path, "rb") as file:
            # A pipe has no size to ask for, and may never end.
            data = file.read(content.LARGEST_ATTACHMENT + 1)
    except OSError as error:
        raise _refusal(path, f"cannot be read: {error.strerror}") from None
    if not data:
        raise _refusal(path, "is empty")
    if len(data) > content.LARGEST_ATTACHMENT:
        raise _refusal(path, f"is over {phrases.size(content.LARGEST_ATTACHMENT)}")
    name = os.fsencode(Path(path).name).decode(errors="replace")
    return Attachment(media_type=_media_type(path, data), name=name, data=data)


def _media_type(path: str, data: bytes) -> str:
    # A new MimeTypes has only Python's own table, so a file gets the same type on every machine.
    named = mimetypes.MimeTypes().guess_type(f"file{Path(path).suffix}", strict=False)[0] or ""
    if content.is_supported(named) and not content.is_text(named):
        return named
    # JSON, SVG and much source code are text too, though their names give another type or none.
    if content.is_utf8(data) and b"\0" not in data:
        return named if content.is_text(named) else "text/plain"
    if content.is_text(named):
        raise _refusal(path, "is not UTF-8 text")
    found = f"is {named}" if named else "is not text, and its name gives no type"
    raise _refusal(path, f"{found}; a model takes PNG, JPEG, GIF, WebP, PDF and UTF-8 text")


def _refusal(path: str, problem: str) -> click.BadParameter:
    return click.BadParameter(f"'{escaping.line(path)}' {problem}")

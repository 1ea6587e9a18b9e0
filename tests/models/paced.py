"""A reply that comes a word at a time."""

import threading

from tests.models.wire import saying
from tests.support.model import Bytes
from toolnexus_sidecar.models.bulk_reads import BulkReads

WORDS = [f"w{number} " for number in range(300)]
TEXT = "".join(WORDS)


class Paced:
    """WORDS a millisecond apart. With `held`, the stream stops after the last word until `release` is set."""

    def __init__(self, style, held=False):
        self.all_sent, self.release = threading.Event(), threading.Event()
        if not held:
            self.release.set()
        self.response = Bytes(self._chunks(b"".join(saying(style, *WORDS).chunks)))

    def _chunks(self, body):
        for event in body.split(b"\n\n")[:-1]:
            yield event + b"\n\n"
            if WORDS[-1].encode() in event and b"delta" in event and not self.all_sent.is_set():
                self.all_sent.set()
                yield self.release
            elif not self.all_sent.is_set():
                yield 0.001


def unwatched():
    return BulkReads(lambda: False)

import itertools
import re

from hypothesis import given
from hypothesis import strategies as st

from tests.support.properties import examples
from toolnexus_sidecar.config.secrets import KeyHistory
from toolnexus_sidecar.models.live_text import LiveText

KEY = "sk-proj-sk-proj-7f3a9c51"
PARTS = st.sampled_from([KEY, KEY[:1], KEY[:7], KEY[:8], KEY[:16], KEY[:-1], KEY[1:], " ", "é"])


def watching():
    deltas = []
    keys = KeyHistory("sk-proj-sk-proj-rotated-1", KEY, "an-older-key-0123456789")
    return LiveText(keys, lambda *delta: deltas.append(delta)), deltas


@examples(1000)
@given(st.lists(PARTS, max_size=8).map("".join), st.sets(st.integers(0, 100)))
def test_however_text_is_split_watchers_get_all_of_it_but_the_key(text, cuts):
    live, deltas = watching()
    for start, end in itertools.pairwise([0, *sorted(cuts), None]):
        live.add(text[start:end])
    live.finish()
    hidden = f"(?:{'|'.join(KEY[:n] for n in range(8))})\\[redacted\\]"
    assert re.fullmatch(hidden.join(text.split(KEY)), live.so_far)
    assert "".join(piece for piece, _ in deltas) == live.so_far
    sizes = itertools.accumulate((len(piece.encode()) for piece, _ in deltas), initial=0)
    assert [offset for _, offset in deltas] == list(sizes)[:-1]


def test_ordinary_text_never_waits():
    live, deltas = watching()
    for piece in ("it is", "k-", "proj"):
        live.add(piece)
    assert deltas == [("it is", 0), ("k-", 5), ("proj", 7)]


def test_text_that_only_starts_like_the_key_waits_for_one_more_piece():
    live, _ = watching()
    live.add("keys start with sk-proj-")
    assert live.so_far == "keys start with "
    live.add("...")
    assert live.so_far == "keys start with sk-proj-..."

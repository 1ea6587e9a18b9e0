import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.models.wire import answered, call, delta, message, saying, stream, text_block, thinking_block
from tests.support.model import KEY
from tests.support.properties import examples
from toolnexus_sidecar.models.think_tags import ThinkTags

PARTS = st.sampled_from(["<think>", "</think>", "<", "</th", "<thi", " ", "\n", "a"])


@examples(1000)
@given(st.lists(PARTS, max_size=7).map("".join), st.sets(st.integers(0, 40)))
def test_however_it_is_split_only_a_leading_think_block_is_reasoning(text, cuts):
    tags = ThinkTags()
    pieces = [tags.split(text[start:end]) for start, end in itertools.pairwise([0, *sorted(cuts), None])]
    found = tuple("".join(part) for part in zip(*pieces, tags.finish(), strict=True))
    reasoning, _, rest = text.lstrip().removeprefix("<think>").partition("</think>")
    assert found == ((reasoning, rest.lstrip()) if text.lstrip().startswith("<think>") else ("", text))


def test_think_tags_reach_no_watcher(drivers, style):
    driver = drivers(style)
    reply = driver.reply(saying(style, "\n<thi", "nk>\nA river.</", "think>\n", "\nThe ", "Nile."))
    assert (reply.reasoning, reply.text) == ("A river.", "The Nile.")
    # Pieces that are read together are passed on as one.
    assert driver.deltas in ([("The ", 0), ("Nile.", 4)], [("The Nile.", 0)])


@pytest.mark.parametrize("keys", [["reasoning_content"], ["reasoning"], ["reasoning_content", "reasoning"]])
def test_reasoning_is_shown_once_and_echoed_under_the_names_that_it_came_with(openai, keys):
    sent = stream(*(delta(**dict.fromkeys(keys, piece)) for piece in ("Let me ", "look")), call("read", id="a"))
    assert openai.reply(sent).reasoning == "Let me look"
    said = openai.replayed(sent)[0]
    assert {key: value for key, value in said.items() if "reasoning" in key} == dict.fromkeys(keys, "Let me look")


def test_once_reasoning_content_has_come_every_assistant_message_has_it(openai, anthropic):
    thoughtful = answered(openai.reply(stream(delta(reasoning_content="hm"), call("read", id="a"))))
    messages = openai.sent("go", answered(anthropic.reply()), "more", thoughtful, "never mind")["messages"]
    assert [each["reasoning_content"] for each in messages if each["role"] == "assistant"] == ["", "hm", ""]


def test_other_forms_of_reasoning_are_shown_too(openai, anthropic):
    details = [{"type": "reasoning.summary", "summary": "hm"}, {"type": "reasoning.encrypted", "data": "sealed"}]
    assert openai.reply(stream(delta(reasoning_details=details))).reasoning == "hm"
    assert openai.reply(stream(delta(content=[{"type": "thinking", "thinking": [{"text": "hm"}]}]))).reasoning == "hm"
    assert anthropic.reply(message(thinking_block("a"), thinking_block("b"), text_block("hi"))).reasoning == "a\n\nb"


def test_a_key_is_kept_out_of_reasoning(openai):
    assert openai.reply(stream(delta(reasoning=KEY[:9]), delta(reasoning=KEY[9:]))).reasoning == "[redacted]"

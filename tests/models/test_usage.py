import pytest

from tests.models.wire import call, delta, message, message_events, named, plain, prompt, stream, text_block
from toolnexus_sidecar.config.models import Prices
from toolnexus_sidecar.core.values import NO_USAGE

CACHED = {"input_tokens": 30, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 70}
FORTY_BYTES = prompt("x" * 40, system="", tools=())


def counts(usage):
    return usage.prompt_tokens, usage.completion_tokens, usage.cached_tokens


def reporting(**usage):
    return stream(delta(content="12345678"), {"choices": [], "usage": usage})


def test_of_usage_on_every_chunk_the_last_holds(openai):
    chunks = [delta(content="a") | {"usage": {"prompt_tokens": 9, "completion_tokens": n}} for n in (1, 2, 3)]
    assert counts(openai.reply(stream(*chunks)).usage) == (9, 3, 0)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 60}}, (100, 5, 60)),
        ({"prompt_cache_hit_tokens": 60, "prompt_tokens_details": None}, (100, 5, 60)),
        ({"num_cached_tokens": 60}, (100, 5, 60)),
        ({"cached_tokens": 60}, (100, 5, 60)),
        ({"cache_read_input_tokens": 60, "total_tokens": 105}, (100, 5, 60)),
        ({"cache_read_input_tokens": 60, "total_tokens": 165}, (160, 5, 60)),
        ({"cache_read_input_tokens": 900, "cache_creation_input_tokens": 70}, (1070, 5, 900)),
        ({"total_tokens": 305}, (100, 205, 0)),
    ],
)
def test_cached_and_unlisted_reasoning_tokens_are_counted(openai, more, expected):
    assert counts(openai.reply(reporting(prompt_tokens=100, completion_tokens=5, **more)).usage) == expected


@pytest.mark.parametrize(
    ("first", "last"),
    [
        (CACHED, {}),
        (CACHED, CACHED),
        (CACHED, dict.fromkeys(CACHED)),
        (CACHED, dict.fromkeys(CACHED, 0)),
        ({"input_tokens": 1000}, CACHED),
        (
            CACHED | {"input_tokens": 5, "cache_creation_input_tokens": 500},
            {"input_tokens": 100} | {"cache_creation_input_tokens": 0},
        ),
    ],
)
def test_anthropic_input_includes_the_cache_and_is_cumulative(anthropic, first, last):
    reply = anthropic.reply(message(text_block("hi"), first=first, last=last | {"output_tokens": 8}))
    assert counts(reply.usage) == (1000, 8, 900)


@pytest.mark.parametrize("claimed", [None, 0, -5, "many", True, 1e30])
def test_usage_that_is_missing_or_absurd_is_estimated(openai, claimed):
    reply = openai.reply(reporting(prompt_tokens=claimed, completion_tokens=claimed), FORTY_BYTES)
    assert counts(reply.usage) == (10, 2, 0)


def test_the_estimate_counts_bytes_of_text_reasoning_and_arguments(openai):
    events = delta(content="éé"), delta(reasoning_content="1234"), call("read", '{"n":123}', id="a")
    assert counts(openai.reply(stream(*events), FORTY_BYTES).usage) == (10, 5, 0)


def test_a_cut_stream_costs_what_was_reported_and_what_came_after(anthropic):
    anthropic.error(named(message_events(text_block("x" * 40))[:3]))
    assert counts(anthropic.draft.usage()) == (10, 11, 0)


def test_a_refused_request_costs_nothing(openai):
    openai.error(plain({}, 500))
    assert openai.draft.usage() == NO_USAGE


def test_cost_is_unset_without_prices(openai):
    assert openai.reply().usage.cost_micros is None


@pytest.mark.parametrize(
    ("prices", "micros"),
    [(Prices(3, 15), 1000 * 3 + 8 * 15), (Prices(3, 15, 0.3, 4), 30 * 3 + 8 * 15 + 270 + 70 * 4), (Prices(0, 0), 0)],
)
def test_each_kind_of_token_has_its_price(drivers, prices, micros):
    details = {"cached_tokens": 900, "cache_write_tokens": 70}
    responses = {
        "openai": reporting(prompt_tokens=1000, completion_tokens=8, prompt_tokens_details=details),
        "anthropic": message(text_block("hi"), first=CACHED, last={"output_tokens": 8}),
    }
    for style, response in responses.items():
        assert drivers(style, prices=prices, prompt_cache="false").reply(response).usage.cost_micros == micros


@pytest.mark.parametrize(
    ("config", "split", "micros"),
    [
        ({}, None, 1250),
        ({"prompt_cache": "1h"}, None, 2000),
        ({"prompt_cache": "1h"}, {"ephemeral_1h_input_tokens": 40, "ephemeral_5m_input_tokens": 60}, 800 + 750),
        ({"prompt_cache": "1h", "prices": Prices(10, 0, cache_write=11)}, None, 1100),
    ],
)
def test_a_write_to_the_cache_costs_more_than_input_by_its_lifetime(drivers, config, split, micros):
    written = {"cache_creation_input_tokens": 100, "cache_creation": split}
    usage = drivers("anthropic", **{"prices": Prices(10, 0)} | config).reply(message(first=written)).usage
    assert (usage.cache_write_tokens, usage.cost_micros) == (100, micros)


def test_iterations_that_the_totals_leave_out_are_counted(anthropic):
    writing = {"input_tokens": 200, "output_tokens": 20}
    compacting = {"type": "compaction", "input_tokens": 55_000, "cache_read_input_tokens": 90, "output_tokens": 106}
    last = writing | {"iterations": [compacting, writing | {"type": "message"}]}
    usage = anthropic.reply(message(last=last | {"output_tokens_details": {"thinking_tokens": 15}})).usage
    assert (*counts(usage), usage.reasoning_tokens) == (55_290, 126, 90, 15)

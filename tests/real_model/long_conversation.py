"""A real model goes on past its context window, whether or not the daemon has been told how large that is."""

import textwrap

from tests.real_model.servers import daemon_with
from tests.support.contract import pb

# The server is given a small window, so that a few messages pass it.
WINDOW = 512
SOUL = "You help to plan a journey. Answer in one short sentence."
STOPS = ("Lisbon", "Madrid", "Paris", "Vienna", "Prague", "Berlin", "Oslo", "Dublin")


def prompt(day, city):
    return (
        f"On day {day} of my journey I will be in {city}. My train arrives early in the morning, and I will leave my"
        " bags at the hotel before I go out. I like to walk, I enjoy old buildings and quiet parks, and I would rather"
        f" not spend much money. Which one place should I see in {city}?"
    )


def is_answered(result):
    """A model this small may ramble until its output is cut."""
    was_cut = result.status == pb.RUN_STATUS_INCOMPLETE and result.limit == pb.LIMIT_MAX_OUTPUT_TOKENS
    return bool(result.text.strip()) and (result.status == pb.RUN_STATUS_DONE or was_cut)


def converse(daemon):
    """Gives the result of each message, and the transcript."""
    results = []
    for day, city in enumerate(STOPS, 1):
        result = daemon.Run(
            session_id="journey", definition={"soul": SOUL}, prompt=prompt(day, city), deadline=600
        ).result
        results.append(result)
        print(f"  {city}, {result.usage.model_requests} requests: {textwrap.shorten(result.text, 90)}")
    return results, daemon.GetTranscript(session_id="journey", handle_id=result.handle_id).entries


def go_past_window(llama, style, context_tokens=None):
    """Gives what went wrong."""
    title = f"{style} style, {'with' if context_tokens else 'without'} context_tokens"
    print(f"{title}, in a window of {WINDOW} tokens")
    settings = {"context_tokens": context_tokens} if context_tokens else {}
    overflows_before = llama.overflows()
    with daemon_with({"default": llama.model(style, **settings)}) as daemon:
        results, entries = converse(daemon)
    overflows = llama.overflows() - overflows_before
    prompts = [entry.input.prompt for entry in entries if entry.HasField("input")]
    summaries = [entry.summary.text for entry in entries if entry.HasField("summary")]
    tokens = llama.count_tokens("\n".join([*prompts, *(result.text for result in results)]))
    print(f"  tokens in the conversation: {tokens}, summaries: {len(summaries)}, refused as too long: {overflows}")
    if summaries:
        print(textwrap.fill(f"the last Summary: {summaries[-1]}", 110, initial_indent="  ", subsequent_indent="    "))
    checks = {
        "the conversation is longer than the window": tokens > WINDOW,
        "every message was answered": all(is_answered(result) for result in results),
        "the model wrote a Summary": bool(summaries),
        "the transcript still has every prompt": prompts == [prompt(day, city) for day, city in enumerate(STOPS, 1)],
    }
    if context_tokens:
        checks["compaction came before any overflow"] = overflows == 0
    else:
        checks["the server refused a request as too long"] = overflows > 0
    return [f"{title}: it is not so that {name}" for name, holds in checks.items() if not holds]


def check(llama):
    """Gives what went wrong."""
    return go_past_window(llama, "openai", context_tokens=WINDOW) + go_past_window(llama, "openai")

"""Replies whose sockets rest between reads."""

import pytest

from tests.models.paced import TEXT, WORDS, Paced, unwatched
from tests.models.wire import saying
from tests.support.contract import pb
from toolnexus_sidecar.core.errors import Code


def test_an_unwatched_reply_is_read_in_few_pieces_and_its_connection_serves_the_next(drivers, style):
    driver = drivers(style)
    assert driver.reply(Paced(style).response, bulk_reads=unwatched()).text == TEXT
    assert len(driver.deltas) < len(WORDS) / 3
    # This is far less than would end a rest that had been left on the connection.
    assert driver.reply("fine").text == "fine"


def test_a_rest_is_not_taken_for_silence_and_silence_still_is(drivers):
    driver = drivers(idle_timeout_ms=400)
    failure = driver.failure(Paced("openai", held=True).response, bulk_reads=unwatched())
    assert "idle_timeout_ms" in failure.message
    assert driver.draft.text == TEXT


def test_a_reply_that_passes_its_bound_in_the_middle_of_a_read_keeps_the_words_that_fit(drivers, style):
    driver = drivers(style)
    fitting = "".join(WORDS[:200])
    assert driver.error(saying(style, *WORDS), cap=len(fitting) + 1).code is Code.RESPONSE_TOO_LARGE
    assert driver.draft.text == fitting


def written_and_held(daemon, model, style):
    model.plays((reply := Paced(style, held=True)).response)
    handle = daemon.handle(model=style)
    daemon.Wake(**handle, prompt="go")
    assert reply.all_sent.wait(60)
    return handle, reply


@pytest.mark.sqlite
def test_an_interrupt_keeps_the_text_that_waited_in_the_socket(daemon, model, style):
    handle, _ = written_and_held(daemon, model, style)
    daemon.Interrupt(**handle)
    result = daemon.result(handle)
    assert (result.status, result.partial_text) == (pb.TASK_STATUS_INTERRUPTED, TEXT)


@pytest.mark.sqlite
def test_a_late_watcher_gets_the_whole_draft_while_the_reply_is_still_open(daemon, model, style):
    written_and_held(daemon, model, style)
    stream, seen = daemon.Watch(session_id="s", include_deltas=True), ""
    while seen != TEXT:
        for event in next(stream).events:
            if event.HasField("text_delta"):
                assert event.text_delta.offset == len(seen)
                seen += event.text_delta.text

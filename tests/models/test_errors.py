import email.utils
import threading
import time

import pytest

from tests.models.wire import call, delta, plain, stream
from tests.support.model import KEY, Bytes
from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.models.errors import Remedy


def error_body(message, **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize("status", [408, 409, 429, 500, 502, 503, 504, 529])
def test_transient_statuses_are_retried(openai, status):
    error = openai.error(plain({}, status))
    assert (error.code, error.status, error.remedy) == (Code.MODEL_UNAVAILABLE, status, Remedy.RETRY)


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 413, 422, 501, 505])
def test_other_statuses_are_not(openai, status):
    remedy = Remedy.FALLBACK if status in (401, 402, 403) else Remedy.NONE
    error = openai.error(plain({}, status))
    assert (error.code, error.status, error.remedy) == (Code.MODEL_REJECTED, status, remedy)


def test_x_should_retry_overrides_the_status(openai):
    assert openai.error(plain({}, 400, x_should_retry="true")).transient
    assert not openai.error(plain({}, 503, x_should_retry="false")).transient


@pytest.mark.parametrize(
    ("headers", "delay"),
    [
        ({"retry_after_ms": "250", "retry_after": "9"}, 250),
        ({"retry_after_ms": "soon", "retry_after": "1.5"}, 1500),
        ({"retry_after": "120"}, 120_000),
        ({"retry_after": "1e999"}, float("inf")),
        ({"retry_after": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
    ],
)
def test_the_wait_is_the_one_that_the_provider_asks_for(openai, headers, delay):
    assert openai.error(plain({}, 429, **headers)).wait_ms == delay


def test_retry_after_may_be_a_date(openai):
    date = int(time.time()) + 100
    error = openai.error(plain({}, 429, retry_after=email.utils.formatdate(date, usegmt=True)))
    assert (date - time.time()) * 1000 <= error.wait_ms <= 100_000


@pytest.mark.parametrize("nonsense", ["-1", "nan", "soon", ""])
def test_a_wait_that_makes_no_sense_is_none(openai, nonsense):
    assert openai.error(plain({}, 429, retry_after=nonsense)).wait_ms is None


def gemini_limit(*details):
    return [error_body("You exceeded your current quota", code=429, status="RESOURCE_EXHAUSTED", details=details)]


@pytest.mark.parametrize(
    ("body", "wait"),
    [
        (gemini_limit({"violations": [{"quotaId": "RequestsPerMinute"}]}, {"retryDelay": "14.5s"}), 14_500),
        (gemini_limit({"violations": [{"quotaId": "RequestsPerDayPerProject"}]}, {"retryDelay": "9s"}), 86_400_000),
        (error_body("Limit 30000, Used 29000, Requested 2000. Please try again in 174ms."), 174),
        (error_body("Please try again in 1m2.5s."), 62_500),
        (error_body("Try again in 2 minutes"), 120_000),
        (error_body("Please retry after 20 seconds."), 20_000),
        (error_body("Please try again in a while", details=[{"retryDelay": "soon"}]), None),
    ],
    ids=range(7),
)
def test_a_wait_in_the_body_counts_unless_a_header_has_one(openai, body, wait):
    error = openai.error(plain(body, 429))
    assert (error.transient, error.wait_ms) == (True, wait)
    assert openai.error(plain(body, 429, retry_after="1")).wait_ms == 1000


def test_the_stock_words_of_an_error_page_are_no_wait(openai):
    assert openai.error(plain(b"<p>The server had an error. Please try again in 30 seconds.", 502)).wait_ms is None


CANNOT_PASS = {
    "quota": (429, error_body("Pay up", code="insufficient_quota")),
    "credit": (429, error_body("Pay up", code="credit_balance_exhausted")),
    "a project's limit": (429, error_body("Pay up", type="project_spend_limit_exceeded")),
    "Anthropic's cap": (
        429,
        error_body("Cap", type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
    ),
    "Anthropic's balance": (400, error_body("Your credit balance is too low to access the Anthropic API")),
    "Moonshot's balance": (429, error_body("Suspended", type="exceeded_current_quota_error")),
    "Z.ai's balance": (429, error_body("Please recharge", code="1113")),
    "Gemini's key": (400, [error_body("API key not valid. Please pass a valid API key.")]),
    "OpenAI's minute": (429, error_body("Request too large on tokens per min (TPM): Limit 30000, Requested 45000.")),
    "Groq's minute": (413, error_body("Request too large for model `m` on tokens per minute (TPM), reduce it")),
}


@pytest.mark.parametrize("case", CANNOT_PASS)
def test_what_no_wait_cures_is_not_retried_and_calls_for_another_model(openai, case):
    status, body = CANNOT_PASS[case]
    error = openai.error(plain(body, status))
    assert (error.code, error.remedy) == (Code.MODEL_REJECTED, Remedy.FALLBACK)


@pytest.mark.parametrize(
    "words",
    [
        "Quota exceeded for input token count per minute",
        "Too many tokens, please wait before trying again.",
        "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000.",
    ],
)
def test_a_rate_limit_is_neither_spent_credit_nor_an_overflow(openai, words):
    assert openai.error(plain(error_body(words), 429)).transient


def test_the_refusal_that_asks_for_the_responses_style_names_the_setting(openai):
    words = "Function tools are not supported for this model in /v1/chat/completions. Use /v1/responses. " * 20
    failure = openai.failure(plain(error_body(words), 400))
    assert failure.code is Code.MODEL_REJECTED and "`style: responses`" in failure.message
    assert "style" not in openai.failure(plain(error_body("no such model"), 400)).message


@pytest.mark.parametrize(
    "body",
    [
        error_body("the reason"),
        [error_body("the reason", code=400, status="INVALID_ARGUMENT")],
        {"object": "error", "message": "the reason", "type": "invalid_request_error"},
        {"error": "the reason"},
        {"error": "Bad Request", "message": "the reason"},
        {"detail": "the reason"},
        error_body("Provider returned error", metadata={"raw": "the reason"}),
        b"<html><style>" + b"p { margin: 0 } " * 100 + b"</style><h1>the\n  reason</h1></html>",
        b"\xff the reason",
    ],
    ids=range(9),
)
def test_the_reason_is_passed_on_from_any_shape_of_body(openai, body):
    failure = openai.failure(plain(body, 400))
    assert "the reason" in failure.message and "<" not in failure.message and failure.http_status == 400


@pytest.mark.parametrize("letter", ["x", "🙂"])
def test_a_long_reason_is_cut_short(openai, letter):
    assert len(openai.failure(plain(error_body(letter * 100_000), 400)).message.encode()) < 700


def test_the_status_decides_where_its_body_stalls(drivers):
    assert drivers(idle_timeout_ms=2000).error(Bytes([b"{", threading.Event()], 401)).code is Code.MODEL_REJECTED


@pytest.mark.parametrize(
    "body",
    [
        error_body("Too long", code="context_length_exceeded"),
        error_body("prompt is too long: 200001 tokens > 200000 maximum"),
        error_body("This model's maximum context length is 8192 tokens"),
        error_body("Your input exceeds the context window of this model"),
        error_body("the request exceeds the available context size"),
        [error_body("The input token count (9) exceeds the maximum")],
        error_body("The decoder prompt (length 9000) is longer than the maximum model length of 8000."),
        {"error": "This model's maximum prompt length is 131072 but the request contains 537812 tokens."},
        error_body("<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]"),
        error_body("Please reduce the length of the messages or completion."),
        {"error": "prompt too long; exceeded max context length by 12 tokens"},
        {"error": "the input length exceeds the context length"},
        {"message": "Input is too long for requested model."},
        error_body("input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000"),
        error_body("Request exceeds the maximum allowed number of bytes.", type="request_too_large"),
    ],
)
def test_an_overflow_is_known_by_any_of_its_wordings_and_is_never_a_5xx(openai, body):
    for status in (400, 413, 422):
        error = openai.error(plain(body, status))
        assert (error.code, error.remedy) == (Code.CONTEXT_OVERFLOW, Remedy.NONE)
    assert openai.error(plain(body, 500)).code is Code.MODEL_UNAVAILABLE


@pytest.mark.parametrize("status", [401, 403])
def test_the_body_of_a_refused_key_is_dropped(openai, status):
    assert KEY[:7] not in openai.failure(plain(error_body(f"Incorrect key {KEY[:7]}***"), status)).message


SECRET = "Sk-Live/AbC+0123456789"
ECHOES = {
    "in the message": plain(error_body(f"bad {SECRET}"), 400),
    "as the code": plain({"error": {"code": SECRET}}, 400),
    "escaped": plain(b'no JSON: "' + SECRET.replace("/", "\\/").encode(), 400),
    "in a URL": plain(b"GET /?key=Sk-Live%2FAbC%2B0123456789", 500),
    "where the message is cut": plain(error_body("x" * 555 + SECRET), 400),
    "in an event": stream(error_body(f"bad {SECRET}")),
    "as the finish reason": stream(finish=SECRET),
}


@pytest.mark.parametrize("case", ECHOES)
@pytest.mark.parametrize("place", ["api_key", "header", "query"])
def test_a_credential_that_the_provider_echoes_is_redacted(drivers, model, case, place):
    settings = {
        "api_key": {"api_key": SECRET},
        "header": {"headers": {"authorization": f"Basic {SECRET}"}},
        "query": {"base_url": f"{model.url}?key=Sk-Live%2FAbC%2B0123456789"},
    }
    message = drivers(**settings[place]).failure(ECHOES[case]).message
    assert "[redacted]" in message and "sk-live" not in message.lower()


def test_a_key_in_a_reply_is_redacted(openai):
    reply = openai.reply(stream(delta(content=f"bad {KEY}") | {"model": KEY}, call("read", {"key": KEY}, id="a")))
    assert KEY not in repr((reply, openai.deltas)) and reply.text == "bad [redacted]"
    assert openai.reply(stream(delta(content=KEY[:9]), delta(content=KEY[9:]))).text == "[redacted]"


def test_a_placeholder_key_leaves_other_words_alone(drivers):
    driver = drivers(api_key="x")
    assert driver.reply("x marks it").text == "x marks it"
    assert driver.failure(plain(error_body("max_tokens exceeded by x"), 400)).message.endswith(
        "max_tokens exceeded by [redacted]"
    )

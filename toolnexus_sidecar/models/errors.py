"""What a model request can fail with, and what a provider's error means."""

import email.utils
import re
import time
from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

from toolnexus_sidecar.core.errors import Code
from toolnexus_sidecar.core.objections import Objection
from toolnexus_sidecar.models import wordings
from toolnexus_sidecar.schemas.json_text import list_of, object_of, text_of, valid_unicode

_MARKUP = re.compile(r"<(?:style|script)\b[^<]*|<[^<>]*>", re.IGNORECASE)
_SECONDS = re.compile(r"\d{1,9}(\.\d+)?s")
_DAY_MS = 86_400_000


class Remedy(Enum):
    """What may still save the turn."""

    NONE = auto()
    RETRY = auto()
    # The fault is this model's and will last, so only another can serve.
    FALLBACK = auto()
    # The same request without the sealed reasoning of earlier replies.
    DROP_SEALS = auto()
    # The provider could not parse the model's call, so the model is told and asked again.
    ASK_AGAIN = auto()


class ModelError(Exception):
    """Its message may still hold a key: `Model.failure` makes it fit to pass on."""

    def __init__(
        self, code: Code, message: str, remedy: Remedy = Remedy.NONE, status: int = 0, wait_ms: float | None = None
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.remedy, self.status = code, valid_unicode(message), remedy, status
        # How long the provider asks to be left alone.
        self.wait_ms = wait_ms
        # The provider had taken the request and did not say that it failed, so it may bill more than has arrived.
        self.is_cut_off = False
        # The response's status refused the credentials, so nothing of a reply has come.
        self.is_key_refused = False

    @property
    def transient(self) -> bool:
        return self.remedy is Remedy.RETRY

    @property
    def objection(self) -> Objection | None:
        """None where the fault cannot lie with the request's messages."""
        if self.remedy is not Remedy.NONE or self.code not in (Code.CONTEXT_OVERFLOW, Code.MODEL_REJECTED):
            return None
        if self.code is Code.CONTEXT_OVERFLOW or self.status == 413:
            return Objection.TOO_LONG
        if self.status == 415 or wordings.NO_FILES.search(self.message):
            return Objection.FILES
        # Without a status, a filter has stopped the reply.
        if self.status in (0, 400, 422):
            return Objection.FILES if wordings.ABOUT_FILES.search(self.message) else Objection.UNCLEAR
        return None


def transient(message: str) -> ModelError:
    return ModelError(Code.MODEL_UNAVAILABLE, message, Remedy.RETRY)


def cut_off(message: str) -> ModelError:
    error = transient(message)
    error.is_cut_off = True
    return error


def rejected(message: str) -> ModelError:
    return ModelError(Code.MODEL_REJECTED, message)


class _Complaint(NamedTuple):
    """What the body of an error says."""

    reason: str
    # Its codes and type names, in lower case.
    names: list[str]
    # Google's structured details.
    details: list[dict[str, Any]]


def classify(body: Any, status: int = 0, headers: Mapping[str, str] | None = None) -> ModelError:
    """`body` is parsed JSON, or text. Without a status, the error came inside an HTTP 200."""
    headers, complaint = headers or {}, _read_body(body)
    has_status = bool(status)
    status = status or _implied_status(complaint.names)
    reason, words = complaint.reason, " ".join([*complaint.names, complaint.reason])
    is_key_refused = status in (401, 403) or (status == 400 and bool(wordings.BAD_KEY.search(words)))
    if is_key_refused:
        # Such bodies quote parts of the key.
        code, remedy, reason = Code.MODEL_REJECTED, Remedy.FALLBACK, "it refused the credentials"
    elif 300 <= status < 400:
        code, remedy = Code.MODEL_REJECTED, Remedy.NONE
        reason = "it redirects, and redirects are not followed; correct base_url"
    else:
        code, remedy = _meaning(status, complaint.names, words)
    advice = headers.get("x-should-retry", "").lower()
    if advice == "true" and code is not Code.CONTEXT_OVERFLOW:
        code, remedy = Code.MODEL_UNAVAILABLE, Remedy.RETRY
    elif advice == "false" and remedy is Remedy.RETRY:
        remedy = Remedy.FALLBACK
    wait_ms = _wait_in_headers(headers)
    if wait_ms is None:
        wait_ms = _wait_in_body(complaint, status)
    answered = f"the provider answered {status}" if status else "the provider sent an error"
    error = ModelError(code, f"{answered}: {reason}" if reason else answered, remedy, status, wait_ms)
    error.is_key_refused = is_key_refused and has_status
    return error


def _meaning(status: int, names: list[str], words: str) -> tuple[Code, Remedy]:
    if wordings.UNREADABLE_CALL.search(words):
        return Code.MODEL_REJECTED, Remedy.ASK_AGAIN
    if status == 402 or wordings.SPENT_CREDIT_CODES.intersection(names):
        return Code.MODEL_REJECTED, Remedy.FALLBACK
    if wordings.NO_FILES.search(words):
        return Code.MODEL_REJECTED, Remedy.NONE
    # A server's own failure is no verdict on the request, whatever words it has.
    if status < 500:
        if wordings.SPENT_CREDIT.search(words) or _is_larger_than_a_minute(words):
            return Code.MODEL_REJECTED, Remedy.FALLBACK
        if status != 429 and wordings.OVERFLOW.search(words):
            return Code.CONTEXT_OVERFLOW, Remedy.NONE
        if wordings.REFUSED_SEALS.search(words):
            return Code.MODEL_REJECTED, Remedy.DROP_SEALS
    if status in (0, 408, 409, 429) or (status >= 500 and status not in (501, 505)):
        return Code.MODEL_UNAVAILABLE, Remedy.RETRY
    return Code.MODEL_REJECTED, Remedy.NONE


def _is_larger_than_a_minute(words: str) -> bool:
    """The one request is over the limit for a whole minute, so it can never pass."""
    figures = wordings.REQUESTED_AGAINST_LIMIT.search(words)
    return int(figures[2]) > int(figures[1]) if figures else bool(wordings.LARGER_THAN_A_MINUTE.search(words))


def _read_body(body: Any) -> _Complaint:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and (error := body.get("error")):
        if isinstance(error, dict):
            body = error
        else:
            # Flat, with the kind or the reason under "error".
            body = body | {"message": ": ".join(str(part) for part in (error, body.get("message")) if part)}
    if not isinstance(body, dict):
        return _Complaint(" ".join(_MARKUP.sub(" ", str(body or "")[: 64 << 10]).split()), [], [])
    codes = [object_of(body.get("details")).get("error_code"), *map(body.get, ("code", "status", "type"))]
    names = [str(code).lower() for code in codes if isinstance(code, str | int)]
    reason = str(body.get("message") or body.get("detail") or " ".join(names))
    # OpenRouter's own message is only "Provider returned error".
    if upstream := object_of(body.get("metadata")).get("raw"):
        reason = f"{reason}: {upstream}"
    # A wait may stand among the details, or beside the message.
    return _Complaint(reason[: 64 << 10], names, [body, *map(object_of, list_of(body.get("details")))])


def _implied_status(names: list[str]) -> int:
    for name in names:
        if re.fullmatch(r"[45][0-9]{2}", name):
            return int(name)
        for status, pattern in wordings.STATUS_OF_NAME:
            if pattern.fullmatch(name[:100]):
                return status
    return 0


def _wait_in_headers(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 1), ("retry-after", 1000)):
        try:
            if (wait := float(headers.get(name, "")) * unit) >= 0:
                return wait
        except ValueError:
            continue
    try:
        date = email.utils.parsedate_tz(headers.get("retry-after", ""))
        return max(0, email.utils.mktime_tz(date) - time.time()) * 1000 if date else None
    except (ValueError, OverflowError):
        return None


def _wait_in_body(complaint: _Complaint, status: int) -> float | None:
    violations = [object_of(each) for detail in complaint.details for each in list_of(detail.get("violations"))]
    if any("PerDay" in text_of(violation.get("quotaId")) for violation in violations):
        # Gemini gives a delay of some seconds even where the quota is that of the day.
        return _DAY_MS
    for detail in complaint.details:
        if _SECONDS.fullmatch(delay := text_of(detail.get("retryDelay"))):
            return float(delay[:-1]) * 1000
    # Any stock page for a 5xx may say "try again in 30 seconds", and means nothing by it.
    if status == 429 and (wait := wordings.WAIT.search(complaint.reason)):
        return sum(float(number) * wordings.UNIT_MS[unit] for number, unit in wordings.SPAN.findall(wait[1].lower()))
    return None

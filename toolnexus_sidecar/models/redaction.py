"""Keeps a model's credentials out of whatever its provider sends back."""

import re
from functools import lru_cache
from urllib.parse import parse_qsl, quote, quote_plus, urlsplit

from msgspec.structs import replace

from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.config.secrets import KeyHistory
from toolnexus_sidecar.core.values import ModelCall

MARK = "[redacted]"
_LONG = 8


class Redactor:
    def __init__(self, config: ModelConfig, history: KeyHistory) -> None:
        """`history` has the model's keys, and gets each new one."""
        # Any header, or parameter of the URL, may be a credential.
        values = [*config.headers.values(), *(value for _, value in parse_qsl(urlsplit(config.base_url).query))]
        self._others = [word for value in values for word in value.split() if len(word) >= _LONG]
        self._history = history

    def error(self, message: str) -> str:
        known = (key for key in self._history.ring if len(key) >= _LONG)
        return _pattern(frozenset((*self._history.keys, *self._others, *known))).sub(MARK, message)

    def data(self, data: bytes) -> bytes:
        """Some gateways report a bad key as the model's reply."""
        for key in self._history.real_utf8:
            data = data.replace(key, b"[redacted]")
        return data

    def text(self, text: str) -> str:
        for key in self._history.real:
            text = text.replace(key, MARK)
        return text

    def call(self, call: ModelCall) -> ModelCall:
        """The key may have come in pieces."""
        arguments_json = self.text(call.arguments_json)
        return call if arguments_json == call.arguments_json else replace(call, arguments_json=arguments_json)


@lru_cache(64)
def _pattern(secrets: frozenset[str]) -> re.Pattern[str]:
    spellings = {
        spelling
        for secret in secrets
        for spelling in (secret, quote(secret), quote_plus(secret), secret.replace("/", "\\/"))
    }
    patterns = [
        re.escape(spelling) if len(spelling) >= _LONG else rf"(?<!\w){re.escape(spelling)}(?!\w)"
        for spelling in sorted(spellings, key=len, reverse=True)
    ]
    return re.compile("|".join(patterns) or "(?!)", re.IGNORECASE)

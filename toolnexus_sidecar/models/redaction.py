"""Keeps a model's credentials out of whatever its provider sends back."""

import re
from urllib.parse import parse_qsl, quote, quote_plus, urlsplit

from msgspec.structs import replace

from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.core.values import ModelCall

MARK = "[redacted]"
# A shorter key is a placeholder such as "ollama", which a reply may well hold as an ordinary word.
_REAL_KEY = 16
_LONG = 8


class Redactor:
    def __init__(self, config: ModelConfig) -> None:
        # Any header, or parameter of the URL, may be a credential.
        others = [*config.headers.values(), *(value for _, value in parse_qsl(urlsplit(config.base_url).query))]
        secrets = {config.api_key, *(word for value in others for word in value.split() if len(word) >= _LONG)}
        spellings = {
            spelling
            for secret in filter(None, secrets)
            for spelling in (secret, quote(secret), quote_plus(secret), secret.replace("/", "\\/"))
        }
        patterns = [
            re.escape(spelling) if len(spelling) >= _LONG else rf"(?<!\w){re.escape(spelling)}(?!\w)"
            for spelling in sorted(spellings, key=len, reverse=True)
        ]
        self._secrets = re.compile("|".join(patterns) or "(?!)", re.IGNORECASE)
        # What is redacted from replies too.
        self.key = config.api_key if len(config.api_key) >= _REAL_KEY else ""
        self._key_bytes = self.key.encode()

    def error(self, message: str) -> str:
        return self._secrets.sub(MARK, message)

    def data(self, data: bytes) -> bytes:
        """Some gateways report a bad key as the model's reply."""
        return data.replace(self._key_bytes, b"[redacted]") if self.key else data

    def text(self, text: str) -> str:
        return text.replace(self.key, MARK) if self.key else text

    def call(self, call: ModelCall) -> ModelCall:
        """The key may have come in pieces."""
        if self.key and self.key in call.arguments_json:
            return replace(call, arguments_json=self.text(call.arguments_json))
        return call

"""What the engine asks of a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.config.secrets import KeyHistory
from toolnexus_sidecar.core.prompts import Prompt
from toolnexus_sidecar.core.step import Progress
from toolnexus_sidecar.core.values import NO_USAGE, Failure, Reply, Reservation
from toolnexus_sidecar.models.draft import Draft
from toolnexus_sidecar.models.errors import ModelError
from toolnexus_sidecar.models.live_drafts import LiveDrafts, OnDraft
from toolnexus_sidecar.models.live_text import LiveText
from toolnexus_sidecar.models.profiles import profile_of
from toolnexus_sidecar.models.redaction import Redactor
from toolnexus_sidecar.models.rendered import RenderedHistory
from toolnexus_sidecar.models.tariffs import Tariff

# gRPC turns long status details into another error.
_MESSAGE_BYTES = 600


class Model(ABC):
    # As in Reply.
    origin = ""

    def __init__(self, config: ModelConfig, keys: KeyHistory | None = None) -> None:
        """`keys` has those that earlier configs gave this model."""
        self.config = config
        self.profile = profile_of(config)
        self.style = self.profile.style
        # The one that its next request is sent with.
        self.key = config.api_key
        self._keys = keys or KeyHistory()
        self._keys.add(config.api_key)
        self.redactor = Redactor(config, self._keys)
        self.tariff = Tariff.of(config, self.profile)

    @property
    def label(self) -> str:
        """Its name where the provider has not given one."""
        return self.config.model

    def draft(
        self,
        prompt: Prompt,
        make_prompt: Callable[[], Prompt],
        cap: int,
        on_text: Callable[[str, int], None],
        on_draft: OnDraft,
    ) -> Draft:
        """`make_prompt` gives the same prompt again."""
        live = LiveText(self._keys, on_text)
        drafts = LiveDrafts(self._keys, on_draft)
        return Draft(prompt, make_prompt, cap, self.config.prices, self.profile.prompt_cache, live, drafts)

    @abstractmethod
    def encode(self, prompt: Prompt) -> bytes:
        """The body of the request."""

    @abstractmethod
    async def complete(
        self, agent: str, prompt: Prompt, draft: Draft, rendered: RenderedHistory | None = None
    ) -> Reply:
        """Sends one request, and fills `draft` as the reply arrives. Raises ModelError. Cancelling aborts it.

        `rendered` is from the conversation's last request, and is brought up to date before this first waits.
        """

    async def close(self) -> None:  # noqa: B027
        """Closes its connections, where it has any."""

    def progress(self, draft: Draft, reserved: Reservation | None = None) -> Progress:
        billable = NO_USAGE
        if reserved:
            # A provider goes on to the end of a reply that is not streamed.
            billable = draft.billable(reserved) if self.config.stream or not reserved.reply_cap else reserved.whole
        return Progress(self.redactor.text(draft.text), draft.usage(), billable)

    def failure(self, error: ModelError) -> Failure:
        message = self.redactor.error(error.message[: 100 * _MESSAGE_BYTES])
        short = message.encode()[:_MESSAGE_BYTES].decode(errors="ignore")
        return Failure(error.code, message if short == message else f"{short}...", error.status)

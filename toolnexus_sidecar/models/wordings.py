"""The codes and phrases by which providers say what went wrong. Codes are in lower case, and phrases match any case."""

import re


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


OVERFLOW = _any_of(
    # OpenAI, Azure, OpenRouter, Mistral, DeepSeek and many gateways.
    r"context[_ ](length|window)[_ ]exceeded",
    r"maximum context (length|limit)",
    r"exceeds? (the |your |this )?(model'?s? )?context (window|length|limit)",
    r"input tokens exceed",
    # Anthropic, with its 413, and Bedrock.
    r"(prompt|input)( is)? too long",
    r"request_too_large",
    r"request exceeds the maximum (size|allowed number of bytes)",
    r"too many (input |total )?(tokens|text bytes)(?!,? (please wait|per ))",
    # Gemini.
    r"input token count",
    r"maximum number of tokens allowed",
    r"request payload size exceeds",
    # vLLM, SGLang, TGI, llama.cpp, LM Studio and Ollama.
    r"(longer|greater) than the (maximum model|model's context|context) length",
    r"exceeds (the )?max(imum)?[_ ](allowed )?(model|input)[_ ]len",
    r"maximum input length|input text length should not exceed",
    r"loaded with (a )?context length of only",
    r"`inputs` tokens \+ `max_new_tokens` must be",
    r"exceeds the available context size",
    r"exceed_context_size",
    r"exceeded max context length",
    # xAI, Groq, Cerebras, DashScope, Moonshot, MiniMax and Z.ai.
    r"maximum prompt length",
    r"reduce the length of the messages",
    r"current length is \d+ while limit is",
    r"range of input length should be",
    r"exceeded model token limit",
    r"context window exceeds limit",
    r"prompt exceeds max length",
)

# These mostly come with a 429, like a rate limit, but no wait helps.
SPENT_CREDIT_CODES = {
    *("insufficient_quota", "credit_balance_exhausted", "billing_hard_limit_reached", "billing_not_active"),
    *("organization_spend_limit_exceeded", "project_spend_limit_exceeded", "enforced_spend_limit_reached"),
    *("organization_usage_limit_exceeded", "usage_limit_exceeded", "usage_limit_reached"),
    *("billing_error", "exceeded_current_quota_error", "insufficient_balance", "insufficient_credits", "arrearage"),
    # Z.ai's for an empty balance, and for a plan's limit.
    *("1113", "1308", "1309", "1310"),
}
# "Quota" alone is not among them: Gemini says that of its limits per minute too.
SPENT_CREDIT = _any_of(
    r"credit balance is too low",
    r"insufficient (account )?(balance|credits?|funds)",
    r"reached your specified (\w+ )?api usage limits",
    r"used all available credits",
    r"credits are depleted",
)
BAD_KEY = _any_of(r"api[_ ]key[_ ](not valid|invalid|expired)", r"(incorrect|invalid)[_ ]api[_ ]key")

# The size of one request, and the limit per minute that it was held against.
REQUESTED_AGAINST_LIMIT = re.compile(r"limit:? (\d{1,15}), (?:used:? \d+, )?requested:? ~?(\d{1,15})", re.IGNORECASE)
LARGER_THAN_A_MINUTE = _any_of(r"request too large for .{0,300}per min")

# The model tried to make a call, and the provider could not parse it. This comes as an error or as a finish reason.
UNREADABLE_CALL = _any_of(
    r"tool_use_failed|output_parse_failed",
    r"malformed_(function|tool)_call|unexpected_tool_call",
    r"error parsing tool call",
    r"failed to parse tool call",
)

# The provider will not take back reasoning that it sealed, since the history or the key has changed.
REFUSED_SEALS = _any_of(
    r"bound to a different conversation",
    r"invalid `signature` in `thinking` block",
    r"invalid_encrypted_content|encrypted content .{0,200}could not be (verified|decrypted)",
)

# The model takes no images or documents. llama.cpp says so with a 500, and OpenRouter with a 404.
NO_FILES = _any_of(r"image input is not supported", r"no endpoints found that support (image|file) input")
# In a 400, any of these points to an attachment.
ABOUT_FILES = _any_of(r"image|vision|multimodal|pdf|document|media.type")

NEEDS_RESPONSES = _any_of(r"v1/responses", r"responses (api|endpoint)")

# A wait in words, as in "Please try again in 1m2.5s" or "retry after 20 seconds".
UNIT_MS = {"ms": 1, "millisecond": 1, "s": 1000, "sec": 1000, "second": 1000}
UNIT_MS |= {"m": 60_000, "min": 60_000, "minute": 60_000, "h": 3_600_000, "hour": 3_600_000}
SPAN = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(UNIT_MS)})s?(?![a-z])")
WAIT = re.compile(rf"(?:try again|retry) (?:in|after) ((?:{SPAN.pattern}){{1,3}})", re.IGNORECASE | re.ASCII)

# An error inside an HTTP 200 often has a name in place of a status. One with neither is taken for transient.
STATUS_OF_NAME = (
    (401, re.compile(r"authentication_error|invalid_api_key|unauthenticated")),
    (400, re.compile(r"invalid_\w+|\w+_policy(_violation)?|content_filter|data_residency_mismatch|(\w+_)?image_\w+")),
    (400, re.compile(r"failed_to_download_image|context_length_exceeded")),
    (402, re.compile(r"billing_error")),
    (403, re.compile(r"permission_error|permission_denied")),
    (404, re.compile(r"not_found_error|model_not_found")),
    (409, re.compile(r"conflict_error")),
    (413, re.compile(r"request_too_large")),
    (429, re.compile(r"rate_limit_\w+|too_many_requests|resource_exhausted|slow_down|insufficient_quota")),
    (500, re.compile(r"api_error|server_error")),
    (504, re.compile(r"timeout_error")),
    (529, re.compile(r"overloaded_error")),
)

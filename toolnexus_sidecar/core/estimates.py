"""The most tokens that the prompt of a task's next request can have, for its reservation."""

from typing import NamedTuple

from toolnexus_sidecar.core.content import BYTES_PER_TOKEN
from toolnexus_sidecar.core.state import Session, Task
from toolnexus_sidecar.core.values import utf8_size

# Tokens for a chat template, for the text with which a provider introduces tools, for each tool, and for our own
# instructions in a request for a Summary.
_REQUEST_ALLOWANCE = 256
_TOOLS_ALLOWANCE = 512
_TOOL_ALLOWANCE = 128
_SUMMARY_ALLOWANCE = 768


class Estimate(NamedTuple):
    account: str
    # With a token for every byte.
    prompt_tokens: int
    # The cap that the task sets on the reply.
    reply_cap: int | None = None
    # The origin of the last reply, where its count of the prompt still holds, and the bound that follows from that.
    counted_by: str | None = None
    counted_tokens: int = 0

    def prompt_tokens_for(self, origin: str) -> int:
        return self.counted_tokens if origin == self.counted_by else self.prompt_tokens


def estimate(session: Session, task: Task) -> Estimate:
    handle = session.handle_of(task)
    agent = session.agent_of(task)
    shown = handle.shown_size
    if task.compacting:
        text_bytes = min(shown.text_bytes, task.compacting.batch_tokens * BYTES_PER_TOKEN)
        asking = _REQUEST_ALLOWANCE + _SUMMARY_ALLOWANCE + utf8_size(agent.compaction.instructions)
        return Estimate(session.account, text_bytes + shown.allowance + asking)
    messages = shown.most_tokens + sum(entry.size.most_tokens for entry in task.steering)
    toolset = session.toolset_of(task)
    # An output schema may be sent twice: in the system prompt, and in the provider's own field.
    definitions = agent.prompt_bytes + utf8_size(agent.completion.output_schema_json) + toolset.prompt_bytes
    if toolset.tools:
        definitions += _TOOLS_ALLOWANCE + _TOOL_ALLOWANCE * len(toolset.tools)
    whole = Estimate(session.account, _REQUEST_ALLOWANCE + definitions + messages, task.settings.max_output_tokens)
    count = handle.prompt_count
    if count is None or count.prompt_digest != handle.prompt_digest:
        return whole
    added = messages - count.most_tokens
    return whole._replace(counted_by=count.origin, counted_tokens=_REQUEST_ALLOWANCE + count.tokens + added)

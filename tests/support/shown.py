"""The checker's guarantee `shown`: what a recorded model request holds, and that every style would take it."""

import json

from tests.support.refusals import check_request
from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.core import model_requests
from toolnexus_sidecar.core.entries import InputEntry
from toolnexus_sidecar.core.messages import UserMessage, has_files
from toolnexus_sidecar.models import make_model

MODELS = {style: make_model(ModelConfig(style, model="checked")) for style in ("openai", "responses", "anthropic")}
# Checking a request takes time in proportion to its size, and some tests have thousands of long ones.
_MOST_TASKS = 30
_MOST_BYTES = 100_000


def _request_and_tasks(session, task):
    request = model_requests.latest_request(session, task)
    transcript = request.source.transcript
    return request, [
        transcript.in_memory.get(each) or session.task(task.id.handle, each) for each in transcript.numbers
    ]


def whole_prompt(session, task):
    """For a task that awaits a reply, in a session that was folded whole."""
    request, tasks = _request_and_tasks(session, task)
    return request.prompt(tasks)


def check_shown(session, task):
    handle = session.handle_of(task)
    if task.id.number - handle.framing.first_task > _MOST_TASKS or handle.shown_size.text_bytes > _MOST_BYTES:
        return
    request, tasks = _request_and_tasks(session, task)
    prompt = request.prompt(tasks)
    for style, model in MODELS.items():
        check_request(style, json.loads(model.encode(prompt)))
    if request.compacting:
        assert not prompt.tools and not any(map(has_files, prompt.messages)), (
            "shown: a request for a Summary has tools or files"
        )
        return
    said = iter(message.text for message in prompt.messages if isinstance(message, UserMessage))
    for entry in own_inputs(tasks):
        own = entry.prompt_utf8.decode()
        assert not own.strip() or any(text.startswith(own) for text in said), "shown: an input is missing or changed"


def own_inputs(tasks):
    """The inputs of the last task and, where that is a retry, of the tasks that it goes on from. Oldest first."""
    found = []
    for task in reversed([task for task in tasks if task.entries]):
        found[:0] = [entry for entry in task.entries if isinstance(entry, InputEntry)]
        if not task.is_retry:
            return found
    raise AssertionError("shown: the task that a retry goes on from is missing")

"""The model provider that the conversations talk to, in every wire style.

Every input, call, result and reply has a mark: a word that occurs nowhere else. The provider notes the marks of each
request, and its Summary lists all those that it was shown. So the audit can tell exactly what a model knew.

It has no memory of a conversation. It makes the first planned call that the request does not show, as a real model
would, so a call that the sidecar hides from it is made a second time.
"""

import base64
import hashlib
import json
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.support.model import STYLES, Bytes, Turn

WINDOW_TOKENS = 2000
WINDOW_BYTES = 4 * WINDOW_TOKENS
_MARK = re.compile(r"(?:mark|receipt)-[\w-]+")
_SUMMARY = re.compile(r"<summary>.*?</summary>")
_SHORTENED = "shortened to fit"


def agent_name(style, *, knows_window=False):
    """Each agent has a model of the same name. One that does not know its window finds it by overflowing."""
    return f"{style}-sized" if knows_window else style


def provider_config(url):
    """The config's `models` and `agents`."""
    models = {}
    for style in STYLES:
        settings = {"style": style, "base_url": url, "model": "mock", "retry_base_ms": 20}
        models[agent_name(style)] = settings
        models[agent_name(style, knows_window=True)] = settings | {"context_tokens": WINDOW_TOKENS}
    agents = {name: {"model": name, "soul": "Help.", "tools": ["lookup", "notify", "stall"]} for name in models}
    return {"models": models, "agents": agents}


def marks_in(text):
    return _MARK.findall(text)


def summary_of(marks):
    return f"<summary>{' '.join(dict.fromkeys(marks))}</summary>"


def digest_of(data):
    return hashlib.sha256(data).hexdigest()


@dataclass
class Request:
    """What one request showed, whatever its style."""

    style: str
    has_tools: bool
    size: int = 0
    summaries: list = field(default_factory=list)
    # The marks outside any Summary, and the digests of the images and documents, each in their order.
    marks: list = field(default_factory=list)
    files: list = field(default_factory=list)
    # The marks of the texts that have a note that they were shortened.
    shortened: list = field(default_factory=list)
    # Empty where the provider replied. Otherwise "too long", "filtered" or "outage".
    refusal: str = ""

    @classmethod
    def read(cls, style, body):
        request = cls(style, "tools" in body)
        messages = body["input" if style == "responses" else "messages"]
        system = [body.get("system"), body.get("instructions"), [m for m in messages if m.get("role") == "system"]]
        assert not marks_in(json.dumps(system)), "the system prompt has a part of the conversation"
        request._read(messages)
        return request

    def _read(self, value, key=""):
        if isinstance(value, dict):
            for name, child in value.items():
                self._read(child, name)
        elif isinstance(value, list):
            for child in value:
                self._read(child)
        elif isinstance(value, str) and (key == "data" or value.startswith("data:")):
            self.files.append(digest_of(base64.b64decode(value.rpartition(",")[2], validate=True)))
        elif isinstance(value, str):
            self.size += len(value)
            self.summaries += _SUMMARY.findall(value)
            marks = marks_in(_SUMMARY.sub("", value))
            self.marks += marks
            self.shortened += marks if _SHORTENED in value else []

    @property
    def known(self):
        """All the marks that the model could read, in a Summary or not."""
        return [*marks_in(" ".join(self.summaries)), *self.marks]


class Provider:
    """Clients steer it by the marks of their inputs."""

    def __init__(self):
        # For each mark, the calls that it asks for, one a turn. Each is a tool's name and its arguments.
        self.plans = {}
        # For each mark, a threading.Event. A reply to a request with that mark does not end until it is set.
        self.holds = {}
        # A request with one of these marks is refused for its content, or fails as if the model were gone.
        self.filtered, self.outages = set(), set()
        # For each story's name, its requests by the marks of their replies.
        self.requests = defaultdict(dict)

    def answer(self, style, body):
        request = Request.read(style, body)
        known = request.known
        story = next(mark for mark in known if mark.startswith("mark-")).split("-")[1]
        own_mark = f"mark-{story}-r{len(self.requests[story])}"
        self.requests[story][own_mark] = request
        if request.size > WINDOW_BYTES:
            return _refuse(request, "too long", 400, "prompt is too long")
        if self.filtered.intersection(known):
            return _refuse(request, "filtered", 400, "the content breaks the rules of use")
        if self.outages.intersection(known):
            return _refuse(request, "outage", 404, "no such model")
        if not request.has_tools:
            return Turn(summary_of([*known, own_mark]))
        planned = (call for mark in known for call in self.plans.get(mark, ()))
        calls = [(name, arguments) for name, arguments in planned if arguments["mark"] not in known]
        hold = next((self.holds[mark] for mark in known if mark in self.holds), None)
        return Turn(own_mark, tuple(calls[:1]), hold)


def _refuse(request, refusal, status, message):
    request.refusal = refusal
    return Bytes([json.dumps({"error": {"message": message}}).encode()], status)

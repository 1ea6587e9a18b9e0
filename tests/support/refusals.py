"""Refuses any request that one of the providers of its style would refuse. It shares no code with the adapters."""

import itertools
import json
import re

NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_UNCOMMON_REGEX = re.compile(r"\(\?[=!<a-zA-Z]|(?<!\\)\\[pPk1-9]")


def check_request(style, body):
    # Fails on a lone surrogate, NaN or an infinity.
    json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    assert body["model"] and body["input" if style == "responses" else "messages"]
    assert body.get("tools") != []
    assert "tools" in body or not {"tool_choice", "parallel_tool_calls"} & set(body)
    assert len(cache_markers(body)) <= 4, "too many cache markers"
    {"openai": _openai, "responses": _responses, "anthropic": _anthropic}[style](body)


def objects(value):
    """Every object in a JSON value."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for child in value if isinstance(value, list) else ():
        yield from objects(child)


def cache_markers(body):
    """The blocks that have one, in the order in which the provider reads them."""
    parts = [body.get(key) for key in ("tools", "system", "messages", "input")]
    return [each for each in objects(parts) if "cache_control" in each]


def text_in(content):
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content or ())


# For each type of part that is not text: its style, and what it must look like as JSON with sorted keys.
_DATA = "[A-Za-z0-9+/]+=*"
_IMAGE = "image/(png|jpeg|gif|webp)"
_FILE = rf'"file_data": "data:application/pdf;base64,{_DATA}", "filename": ".+"'
_PARTS = {
    "image_url": ("openai", rf'{{"image_url": {{"url": "data:{_IMAGE};base64,{_DATA}"}}}}'),
    "file": ("openai", rf'{{"file": {{{_FILE}}}}}'),
    "input_image": ("responses", rf'{{"detail": "auto", "image_url": "data:{_IMAGE};base64,{_DATA}"}}'),
    "input_file": ("responses", rf"{{{_FILE}}}"),
    "image": ("anthropic", rf'{{"source": {{"data": "{_DATA}", "media_type": "{_IMAGE}", "type": "base64"}}}}'),
    "document": (
        "anthropic",
        rf'{{"source": {{"data": "{_DATA}", "media_type": "application/pdf", "type": "base64"}}(, "title": ".+")?}}',
    ),
}


def is_file(part):
    return isinstance(part["type"], str) and part["type"] in _PARTS


def _check_content(style, content):
    """For a message of the user's, or a result."""
    assert content, "no content"
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if is_file(part):
            part_style, pattern = _PARTS[part["type"]]
            rest = {key: value for key, value in part.items() if key not in ("type", "cache_control")}
            assert part_style == style and re.fullmatch(pattern, json.dumps(rest, sort_keys=True)), "a malformed file"
        else:
            assert part["text"].strip(), "a blank text"
            assert isinstance(content, str) or part["type"] == ("input_text" if style == "responses" else "text")


def check_schema(schema):
    assert schema["type"] == "object" and isinstance(schema["properties"], dict)
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}, "no plain object at the root"
    nodes = [schema]
    for node in nodes:
        kind, properties = node.get("type", ()), node.get("properties", {})
        assert "array" not in ([kind] if isinstance(kind, str) else kind) or "items" in node, "an array without items"
        assert isinstance(node.get("items", {}), dict) and "prefixItems" not in node, "a tuple"
        assert all(_PROPERTY.fullmatch(name) for name in [*properties, *node.get("required", ())]), "a property's name"
        assert all(isinstance(each, dict) for each in properties.values()), "true or false for a schema"
        for pattern in [node.get("pattern", "^$"), *node.get("patternProperties", ())]:
            assert re.fullmatch(r"\^.*\$", pattern) and not _UNCOMMON_REGEX.search(pattern), "a pattern"
        if "$ref" in node:
            _, section, name = node["$ref"].split("/")
            assert name in schema[section] and section in ("$defs", "definitions"), "a reference"
        children = [node.get(key) for key in ("items", "additionalProperties", "not", "if", "then", "else")]
        children += [each for key in ("anyOf", "oneOf", "allOf") for each in node.get(key, ())]
        children += [each for key in ("properties", "$defs", "definitions") for each in node.get(key, {}).values()]
        nodes += [child for child in children if isinstance(child, dict)]


def _tool(name, schema):
    assert NAME.fullmatch(name)
    check_schema(schema)


def _output_format(schema, *, all_required):
    assert schema["type"] == "object"
    for node in objects(schema):
        if node.get("type") == "object":
            assert node["additionalProperties"] is False
            assert not all_required or set(node.get("required", ())) == set(node["properties"])


def _refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def _call(body, name, arguments):
    assert "tools" in body, "a call in a request without tools"
    assert NAME.fullmatch(name)
    value = json.loads(arguments, parse_constant=_refuse)
    assert isinstance(value, dict) and json.dumps(value, ensure_ascii=False).encode()


def _alternate(roles):
    assert roles[0] == "user" and roles[-1] in ("user", "tool")
    refused = {("user", "user"), ("assistant", "assistant"), ("tool", "user")}
    assert not refused & set(itertools.pairwise(roles)), "roles must alternate"


def _openai(body):
    assert body.get("stream") or "stream_options" not in body
    for tool in body.get("tools", ()):
        assert tool["type"] == "function"
        _tool(tool["function"]["name"], tool["function"]["parameters"])
    if wanted := body.get("response_format", {}).get("json_schema"):
        _output_format(wanted["schema"], all_required=True)
    roles = []
    for message in body["messages"]:
        # The one message that may follow results has their attachments, in several parts.
        has_attachments = isinstance(message["content"], list) and len(message["content"]) > 1
        roles.append("tool" if roles[-1:] == ["tool"] and has_attachments else message["role"])
    assert "system" not in roles[1:]
    _alternate(roles[roles[0] == "system" :])
    said = [message for message in body["messages"] if message["role"] == "assistant"]
    assert len({"reasoning_content" in message for message in said}) < 2, "reasoning_content is missing on a message"
    unanswered, ids = [], set()
    for message in body["messages"]:
        if message["role"] == "tool":
            assert message["tool_call_id"] == unanswered.pop(0) and text_in(message["content"]).strip()
            assert isinstance(message["content"], str) or not any(map(is_file, message["content"]))
            continue
        assert not unanswered and message.get("tool_calls") != []
        if message["role"] == "user":
            _check_content("openai", message["content"])
        else:
            assert text_in(message["content"]).strip() if message["content"] is not None else message["tool_calls"]
        for call in message.get("tool_calls", ()):
            assert message["role"] == "assistant" and call["type"] == "function"
            assert 0 < len(call["id"]) <= 40 and call["id"] not in ids
            _call(body, call["function"]["name"], call["function"]["arguments"])
            ids.add(call["id"])
            unanswered.append(call["id"])
    assert not unanswered


def _responses(body):
    assert body["store"] is False and not body.keys() & {"previous_response_id", "stream_options", "max_tokens"}
    for tool in body.get("tools", ()):
        assert tool["type"] == "function" and tool["strict"] is False
        _tool(tool["name"], tool["parameters"])
    if wanted := body.get("text", {}).get("format"):
        _output_format(wanted["schema"], all_required=True)
    unanswered, ids, roles = [], set(), []
    for item, following in itertools.zip_longest(body["input"], body["input"][1:]):
        if item["type"] == "function_call_output":
            assert item["call_id"] == unanswered.pop(0)
            _check_content("responses", item["output"])
            roles.append("tool")
        elif item.get("role") in ("user", "system"):
            assert not unanswered
            _check_content("responses", item["content"])
            roles += ["user"] * (item["role"] == "user")
        else:
            roles += ["assistant"] * (roles[-1] != "assistant")
        if item["type"] == "reasoning":
            assert item["encrypted_content"] and "summary" in item, "nothing is stored under a reasoning's id"
            assert following["type"] != "function_call_output" and following.get("role") != "user"
        elif item["type"] == "function_call":
            assert 0 < len(item["call_id"]) <= 64 and item["call_id"] not in ids
            _call(body, item["name"], item["arguments"])
            ids.add(item["call_id"])
            unanswered.append(item["call_id"])
        elif item.get("role") == "assistant":
            assert text_in(item["content"]).strip()
    assert not unanswered
    _alternate(roles)


def _anthropic(body):
    assert body["max_tokens"] > 0 and text_in(body.get("system", "absent")).strip()
    if re.match(r"claude-[a-z]+-[5-9]", body["model"]):
        assert "temperature" not in body and "budget_tokens" not in body.get("thinking", {})
    for tool in body.get("tools", ()):
        _tool(tool["name"], tool["input_schema"])
    if wanted := body.get("output_config", {}).get("format"):
        _output_format(wanted["schema"], all_required=False)
    assert all("thinking" not in block.get("type", "") for block in cache_markers(body)), "a marker on thinking"
    unanswered, ids = [], set()
    for message, role in zip(body["messages"], itertools.cycle(["user", "assistant"])):
        blocks = message["content"]
        assert message["role"] == role and blocks
        assert blocks[-1]["type"] not in ("thinking", "redacted_thinking")
        results, blocks = blocks[: len(unanswered)], blocks[len(unanswered) :]
        assert [result.get("tool_use_id") for result in results] == unanswered
        for result in results:
            _check_content("anthropic", result["content"])
        unanswered = []
        for block in blocks:
            assert block["type"] != "tool_result"
            if role == "user":
                _check_content("anthropic", [block])
            elif block["type"] == "text":
                assert block["text"].strip()
            elif block["type"] == "tool_use":
                assert NAME.fullmatch(block["id"]) and block["id"] not in ids
                _call(body, block["name"], json.dumps(block["input"]))
                ids.add(block["id"])
                unanswered.append(block["id"])
    assert not unanswered
    # A request that ends with the assistant's text is a prefill, which newer models refuse.
    last = body["messages"][-1]
    assert last["role"] == "user" or last["content"][-1]["type"] != "text"

"""A config file as people save it, read into YAML nodes, which know their lines."""

import io
import json
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

# An escape, a variable whose default may hold another, or (the last group) what was meant as a variable and is not one.
_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-((?:\$\{[^{}]*\}|[^}])*+))?\}|(\$\{\s*[A-Za-z_])")
_JSON_STRING = r'("(?:[^"\\\n]|\\.)*+")'
_JSON_COMMENT = re.compile(_JSON_STRING + r"|//.*|/\*(?s:.*?)\*/")
_TRAILING_COMMA = re.compile(_JSON_STRING + r"|,(?=\s*[]}])")
# JSON takes these as they are, where YAML refuses them or reads them as line breaks.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
# Text copied from a web page has no-break spaces where YAML needs plain ones: in an indent, or after a key.
_HIDDEN_SPACE = re.compile(r"^[ -]*(\w+:)?\xa0", re.MULTILINE)
NO_BREAK = "this line has a no-break space; use plain spaces"


class ConfigError(Exception):
    """One message for the operator. It never quotes a value, which may be a key."""


def read_text(path: Path) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte-order mark. Every line ending becomes a line feed."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise ConfigError("a path may not hold a control character") from None
    try:
        text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None
    # The codec removes one byte-order mark. A file that went through two tools can begin with a second.
    return text.lstrip("\ufeff")


def expand(text: str, environment: Mapping[str, str]) -> str:
    """Expands `${NAME}` and `${NAME:-default}`; `$${` stands for `${`. ValueError names an unset variable."""

    def value(match: re.Match[str]) -> str:
        name, default, malformed = match.groups()
        if malformed:
            raise ValueError("a variable is written ${NAME} or ${NAME:-default}; write $${ for the text ${")
        if name is None:
            return "${"
        if default is not None:
            return environment.get(name) or expand(default, environment)
        if name not in environment:
            raise ValueError(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")
        return environment[name]

    return _VARIABLE.sub(value, text)


def is_one_variable(text: str) -> bool:
    return (match := _VARIABLE.fullmatch(text)) is not None and match[1] is not None


def has_required_variable(text: str) -> bool:
    return any(match[1] and match[2] is None for match in _VARIABLE.finditer(text))


def _json_as_yaml(text: str) -> str:
    """Text that is not JSON, with or without comments and trailing commas, stays as it is. No line moves."""
    bare = text
    for extra in (_JSON_COMMENT, _TRAILING_COMMA):
        bare = extra.sub(lambda match: match[1] or "\n" * match[0].count("\n"), bare)
    try:
        json.loads(bare)
    except (ValueError, RecursionError):
        return text
    # No tab can be inside a string.
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", bare.replace("\t", " "))


def compose(path: Path, text: str) -> yaml.Node | None:
    """None for a file with nothing in it."""
    text = _json_as_yaml(text)
    try:
        documents = [node for node in yaml.compose_all(text, yaml.SafeLoader) if node.value != ""]
    except yaml.MarkedYAMLError as error:
        mark, problem = error.problem_mark or error.context_mark, error.problem or "this is not YAML"
        if "'\\t'" in problem:
            problem = "a tab is not allowed here; use spaces"
        elif "flow" in (error.context or "") and "'{'" in problem:
            problem += '; inside { } or [ ], put a variable in quotes: "${NAME}"'
        elif "'`'" in problem:
            problem = "a backtick is not allowed here; remove any Markdown fence"
        elif "alias" in problem or "tag handle" in problem:
            problem = "this names no anchor or tag; put a value that starts with * or ! in quotes"
        line = mark.line + 1 if mark else 1
        # The parser stumbles a line or more after such a space.
        if hidden := _HIDDEN_SPACE.search("\n".join(text.split("\n")[:line])):
            line, problem = text.count("\n", 0, hidden.end()) + 1, NO_BREAK
        raise ConfigError(f"{path}, line {line}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}, line {line}: a control character is not allowed") from None
    except RecursionError:
        raise ConfigError(f"{path}: it nests too deep") from None
    if len(documents) > 1:
        raise ConfigError(f"{path}, line {documents[1].start_mark.line + 1}: a second YAML document is not allowed")
    return documents[0] if documents else None

"""Gives the loader of `toolnexus` tidy copies of the SKILL.md files.

It skips a file that begins with a byte-order mark or a blank line, and one that is not UTF-8 fails all the others too.
"""

import re
import tempfile
from pathlib import Path
from typing import Any

import toolnexus
import yaml

from toolnexus_sidecar.config.document import ConfigError, read_text
from toolnexus_sidecar.config.files import skill_files

_FENCED = re.compile(r"\s*---[ \t]*\n(.*?)\n[ \t]*(?:---|\.\.\.)[ \t]*(?:\n|\Z)", re.DOTALL)
# With the colour codes of text that was pasted from a terminal. YAML refuses them all.
_CONTROLS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A key that the loader has no use for, with the lines that continue it.
_OTHER_KEY = re.compile(r"(?m)^(?!name:|description:)[\w-]+:.*(?:\n(?![\w-]+:).*)*")
_REASONS = {
    "missing-name": "it must begin with a header between --- lines that has a name",
    "malformed-frontmatter": "its header is not YAML",
    "duplicate-name": "an earlier skill has its name",
}


def read_skills(folders: list[str]) -> tuple[Any, list[str]]:
    """The library's SkillSource, and what is wrong with the files that are not in it or not in its catalogue."""
    problems, originals = [], {}
    with _scratch_folder() as copies:
        for index, path in enumerate(dict.fromkeys(path for folder in folders for path in skill_files(folder))):
            try:
                text = _tidied(read_text(path))
            except ConfigError as error:
                problems.append(str(error))
                continue
            (copy := Path(copies, f"{index:09}", "SKILL.md")).parent.mkdir()
            copy.write_text(text, encoding="utf-8")
            originals[str(copy)] = str(path)
        source = toolnexus.load_skills(copies)
    problems += [f"{originals[skip.location]}: {_REASONS.get(skip.reason, skip.reason)}" for skip in source.skipped]
    for skill in source.skills.values():
        skill.location = originals[skill.location]
        if skill.description is None:
            problems.append(f"{skill.location}: it has no description, so the catalogue leaves it out")
    return source, problems


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    try:
        return tempfile.TemporaryDirectory()
    except OSError:
        # A container with a read-only root still has this.
        return tempfile.TemporaryDirectory(dir="/dev/shm")


def _tidied(text: str) -> str:
    text = text.rstrip("\x1a")
    if not (fenced := _FENCED.match(text)):
        return text
    header = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), _CONTROLS.sub("", fenced[1]).replace("\xa0", " "))
    try:
        yaml.compose(header, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError):
        # After a line such as `argument-hint: [a] [b]`, the loader would lose a description of several lines.
        header = _OTHER_KEY.sub("", header)
    return f"---\n{header}\n---\n{text[fenced.end() :]}"

import dataclasses
import re
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from toolnexus_sidecar.config.overrides import Overrides
from toolnexus_sidecar.config.settings import Settings
from toolnexus_sidecar.config.sources import SourceSettings
from toolnexus_sidecar.models.profiles import profile_of

DOCS = "".join((Path(__file__).parents[2] / "docs" / name).read_text("utf-8") for name in ("config.md", "models.md"))


def keys(kind):
    """Those inside the tool sources have their own page."""
    for argument in get_args(kind):
        yield from keys(argument)
    if dataclasses.is_dataclass(kind):
        for name, inner in get_type_hints(kind).items():
            yield name
            if kind is not Settings or name not in get_type_hints(SourceSettings):
                yield from keys(inner)


def test_every_key_and_variable_is_documented():
    names = {*keys(Settings), *(f"TOOLNEXUS_{field.name.upper()}" for field in dataclasses.fields(Overrides))}
    assert "cache_write" in names and not {name for name in names if not re.search(rf"[`.]{name}[`.]", DOCS)}


def test_the_clouds_example_is_valid(read, tmp_path):
    page = (Path(__file__).parents[2] / "docs/operations.md").read_text("utf-8")
    [example] = [text for text in re.findall(r"(?s)```yaml\n(.*?)```", page) if "/run/tokens/" in text]
    for cloud in ("entra", "vertex", "bedrock"):
        (tmp_path / cloud).write_text(f"token-of-{cloud}")
    config = read(example.replace("/run/tokens/", ""), **dict.fromkeys(re.findall(r"\$\{(\w+)", example), "x"))
    assert [(profile_of(model).style, model.api_key) for model in config.settings.models.values()] == [
        ("responses", "token-of-entra"),
        ("openai", "token-of-vertex"),
        ("openai", "token-of-bedrock"),
    ]


@pytest.mark.parametrize("example", re.findall(r"(?s)```yaml\n(.*?)```", DOCS), ids=lambda text: str(len(text)))
def test_every_example_is_valid(read, example):
    assert read(example, **dict.fromkeys(re.findall(r"\$\{(\w+)", example), "x")).settings.models["default"]

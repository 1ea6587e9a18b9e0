"""Model endpoints: one file per style, behind `base.Model`. The HTTP styles share `endpoint` and `conversation`."""

from typing import assert_never

from toolnexus_sidecar.config.models import ModelConfig
from toolnexus_sidecar.config.secrets import KeyHistory
from toolnexus_sidecar.models.anthropic import AnthropicModel
from toolnexus_sidecar.models.base import Model
from toolnexus_sidecar.models.openai import OpenAIModel
from toolnexus_sidecar.models.profiles import profile_of
from toolnexus_sidecar.models.responses import ResponsesModel
from toolnexus_sidecar.models.scripted import ScriptedModel


def make_model(config: ModelConfig, keys: KeyHistory | None = None) -> Model:
    style = profile_of(config).style
    match style:
        case "openai":
            return OpenAIModel(config, keys)
        case "responses":
            return ResponsesModel(config, keys)
        case "anthropic":
            return AnthropicModel(config, keys)
        case "scripted":
            return ScriptedModel(config, keys)
        case _:
            assert_never(style)

"""The fields of a model's config.json that Greenroom reads."""

import ast
import functools
import importlib.util
import threading
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, PositiveInt

from greenroom.formats.families import Json


def _any_of(*names: str) -> Any:
    return Field(None, validation_alias=AliasChoices(*names))


class ModelConfig(BaseModel):
    """The fields that all architectures share. Each is accepted under the names that different architectures use."""

    model_config = ConfigDict(protected_namespaces=())

    model_type: str = ""
    architectures: list[str] | None = None
    auto_map: Json | None = None
    quantization_config: Json | None = None
    tie_word_embeddings: bool | None = None
    context: int | None = _any_of("max_position_embeddings", "n_positions", "max_seq_len")
    layers: PositiveInt | None = _any_of("num_hidden_layers", "n_layer", "n_layers")
    width: PositiveInt | None = _any_of("hidden_size", "n_embd", "d_model")
    heads: PositiveInt | None = _any_of("num_attention_heads", "n_head", "n_heads")
    num_key_value_heads: PositiveInt | None = None
    intermediate_size: Any = None  # some architectures give a list
    head_dim: PositiveInt | None = None
    vocab_size: PositiveInt | None = None

    @property
    def architecture(self) -> str | None:
        return self.architectures[0] if self.architectures else causal_models().get(self.model_type)

    @property
    def weights_per_byte(self) -> int:
        """How many weights one byte of a packed tensor holds."""
        match self.quantization_config:
            case {"config_groups": {"group_0": {"weights": {"num_bits": 4}}}}:
                return 2
        return 1

    @property
    def cache_values_per_token(self) -> int:
        """The number of values that one token takes in the KV cache, over all layers."""
        heads = self.heads or 1
        head_dim = self.head_dim or (self.width or 0) // heads
        return 2 * (self.layers or 0) * (self.num_key_value_heads or heads) * head_dim


def causal_models() -> dict[str, str]:
    return _classes("MODEL_FOR_CAUSAL_LM_MAPPING_NAMES")


def classifiers() -> dict[str, str]:
    return _classes("MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES")


_parsing = threading.Lock()  # Python 3.11's parser fails when two threads are in it


@functools.cache
def _classes(mapping: str) -> dict[str, str]:
    """Maps model types to class names. It parses the source of `transformers`, since importing it loads torch."""
    package = importlib.util.find_spec("transformers")
    assert package and package.origin
    with _parsing:
        module = ast.parse((Path(package.origin).parent / "models/auto/modeling_auto.py").read_bytes())
    for statement in module.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(args=[pairs])) if name == mapping:
                return dict(ast.literal_eval(pairs))
    raise RuntimeError(f"this version of transformers keeps {mapping} elsewhere")

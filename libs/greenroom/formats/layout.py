"""Checks that a checkpoint's tensors match its config."""

import re
from collections.abc import Iterator

from greenroom.formats.config import ModelConfig
from greenroom.formats.families import LLAMA_FAMILY
from greenroom.formats.tensors import Tensor

LAYER = re.compile(r"(?:^|\.)(?:layers|h)\.(\d+)\.")
MAX_NAMED = 3


def mismatches(config: ModelConfig, tensors: list[Tensor]) -> list[str]:
    """Checks the number of layers of any architecture, and each tensor's shape for the Llama family."""
    if not tensors:
        return ["the weights hold no tensors"]
    found, layers = {int(match[1]) for t in tensors if (match := LAYER.search(t.name))}, config.layers or 0
    if found and (absent := next((layer for layer in range(layers) if layer not in found), None)) is not None:
        return [f"config.json has {layers} layers, but the weights lack layer {absent}"]
    if config.model_type not in LLAMA_FAMILY or config.quantization_config or not layers:
        return []
    if len(found) > layers:
        return [f"config.json has {layers} layers, but the weights have {len(found)}"]
    shapes, problems = {tensor.name: tensor.shape for tensor in tensors}, []
    for name, expected in _llama_shapes(config):
        if name not in shapes:
            problems.append(f"the weights lack the tensor {name}")
        elif None not in expected and shapes[name] != expected:
            problems.append(f"{name} has the shape {list(shapes[name])}, where config.json says {list(expected)}")
    return abridged(problems, "do not fit config.json")


def abridged(problems: list[str], summary: str) -> list[str]:
    """Keeps the first few problems with tensors, and counts the rest."""
    more = [f"and {len(problems) - MAX_NAMED} more tensors {summary}"] if problems[MAX_NAMED:] else []
    return problems[:MAX_NAMED] + more


def _llama_shapes(config: ModelConfig) -> Iterator[tuple[str, tuple[int | None, ...]]]:
    """Yields each tensor's name and expected shape. None is a size that the config leaves to its default."""
    width, inner, heads, kv_heads = config.width, config.intermediate_size, config.heads, config.num_key_value_heads
    head_dim = config.head_dim or (width // heads if width and heads and config.model_type != "qwen3" else None)
    queries, keys = (count * head_dim if count and head_dim else None for count in (heads, kv_heads))
    yield "model.embed_tokens.weight", (config.vocab_size, width)
    yield "model.norm.weight", (width,)
    if not config.tie_word_embeddings:
        yield "lm_head.weight", (config.vocab_size, width)
    per_layer: dict[str, tuple[int | None, ...]] = {
        "input_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "self_attn.o_proj": (width, queries),
        "post_attention_layernorm": (width,),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    for layer in range(config.layers or 0):
        yield from ((f"model.layers.{layer}.{module}.weight", shape) for module, shape in per_layer.items())

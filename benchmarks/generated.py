"""Llama-style checkpoints of any size, with random weights."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file

SMALL = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "vocab_size": 49152}
MISTRAL_24B = {"hidden_size": 5120, "intermediate_size": 32768, "num_hidden_layers": 40, "vocab_size": 131072}
HEADS, KV_HEADS = 32, 8


def config_of(sizes: dict[str, int]) -> dict[str, object]:
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "bfloat16", "rms_norm_eps": 1e-5}
    head_dim = min(128, sizes["hidden_size"] // HEADS)
    heads = {"num_attention_heads": HEADS, "num_key_value_heads": KV_HEADS, "head_dim": head_dim}
    return config | heads | sizes | {"max_position_embeddings": 8192}


def shards_of(sizes: dict[str, int]) -> list[dict[str, tuple[int, ...]]]:
    """Returns each module's weight shape, by shard: one shard for each layer, and one for the rest."""
    (width, inner, layers, vocabulary), head_dim = sizes.values(), config_of(sizes)["head_dim"]
    queries, keys = HEADS * head_dim, KV_HEADS * head_dim
    shapes = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (queries, width),
        "self_attn.o_proj": (width, queries),
        "self_attn.k_proj": (keys, width),
        "self_attn.v_proj": (keys, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    shards = [{"model.embed_tokens": (vocabulary, width), "lm_head": (vocabulary, width), "model.norm": (width,)}]
    shards += [{f"model.layers.{layer}.{name}": shape for name, shape in shapes.items()} for layer in range(layers)]
    return shards


def generate(folder: Path, sizes: dict[str, int], device: str = "cpu") -> Path:
    shards = shards_of(sizes)
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    weight_map = {}
    for number, shard in enumerate(shards, 1):
        tensors = {
            f"{n}.weight": (torch.randn(shape, device=device) * 0.02).bfloat16().cpu() for n, shape in shard.items()
        }
        save_file(tensors, folder / (file := f"model-{number:05d}-of-{len(shards):05d}.safetensors"), {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, file)
    (folder / "config.json").write_text(json.dumps(config_of(sizes)))
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))
    return folder

"""The Llama family (Llama, Mistral, Qwen2 and Qwen3) over a flat list of tokens, without `transformers`."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from greenroom.engine import linear, rope
from greenroom.engine.attention import attend_each, positions_of
from greenroom.engine.cache import Cache
from greenroom.engine.weights import Weights
from greenroom.formats.families import LLAMA_FAMILY, Json

Attend = Callable[[int, Tensor, Tensor, Tensor], Tensor]
"""Takes a layer's index and its [heads, tokens, head_dim] queries, keys and values."""


def supports(config: Json) -> bool:
    return (
        config["model_type"] in LLAMA_FAMILY
        and config.keys() >= {"hidden_size", "num_attention_heads", "num_hidden_layers", "num_key_value_heads"}
        and config.get("hidden_act", "silu") == "silu"
        and rope.parameters(config)["rope_type"] in rope.KINDS
        and not config.get("use_sliding_window")
    )


class Layer:
    def __init__(self, weights: Weights, index: int, config: Json, head_dim: int) -> None:
        name = f"model.layers.{index}"
        self._index, self._head_dim, self._epsilon = index, head_dim, config.get("rms_norm_eps", 1e-6)
        self._heads, self._kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        self._attention_norm = weights.tensor(f"{name}.input_layernorm.weight")
        self._qkv = weights.linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv"))
        self._out = weights.linear(f"{name}.self_attn.o_proj")
        self._mlp_norm = weights.tensor(f"{name}.post_attention_layernorm.weight")
        self._gate_up = weights.linear(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj")
        self._down = weights.linear(f"{name}.mlp.down_proj")
        self._head_norm = None
        if config["model_type"] == "qwen3":
            q, k = (weights.tensor(f"{name}.self_attn.{part}_norm.weight") for part in "qk")
            self._head_norm = torch.cat([q.expand(self._heads, -1), k.expand(self._kv_heads, -1)])

    def __call__(self, x: Tensor, angles: tuple[Tensor, Tensor], attend: Attend) -> Tensor:
        x = x + self._out(self._attention(self._norm(x, self._attention_norm), angles, attend))
        gate, up = self._gate_up(self._norm(x, self._mlp_norm)).chunk(2, dim=-1)
        return x + self._down(silu(gate).mul_(up))

    def _attention(self, x: Tensor, angles: tuple[Tensor, Tensor], attend: Attend) -> Tensor:
        heads = self._qkv(x).unflatten(1, (-1, self._head_dim))
        qk, v = heads[:, : -self._kv_heads], heads[:, -self._kv_heads :]
        if self._head_norm is not None:
            qk = self._norm(qk, None) * self._head_norm
        qk = rope.rotate(qk, *angles).transpose(0, 1)
        return attend(self._index, qk[: self._heads], qk[self._heads :], v.transpose(0, 1)).transpose(0, 1).flatten(1)

    def _norm(self, x: Tensor, weight: Tensor | None) -> Tensor:
        return rms_norm(x, x.shape[-1:], weight, self._epsilon)


class Decoder:
    def __init__(self, config: Json, weights: Weights) -> None:
        self._config = config
        usual = 128 if config["model_type"] == "qwen3" else config["hidden_size"] // config["num_attention_heads"]
        self._head_dim = config.get("head_dim") or usual
        self._window = config.get("sliding_window", 4096) if config["model_type"] == "mistral" else None
        self._embedding = weights.tensor("model.embed_tokens.weight")
        self._layers = [Layer(weights, i, config, self._head_dim) for i in range(config["num_hidden_layers"])]
        self._norm = weights.tensor("model.norm.weight")
        tied = config.get("tie_word_embeddings") and "lm_head.weight" not in weights
        self._head = linear.dense(self._embedding) if tied else weights.linear("lm_head")
        self.device = self._embedding.device
        self._frequencies = rope.frequencies(rope.parameters(config), self._head_dim).to(self.device)

    def new_cache(self, capacity: int) -> Cache:
        heads, kv_heads = self._config["num_attention_heads"], self._config["num_key_value_heads"]
        return Cache(
            (len(self._layers), kv_heads, capacity, self._head_dim), heads // kv_heads, self._window, self._norm
        )

    def __call__(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """The last hidden states."""
        x = self._embedding[tokens]
        angles = rope.angles(self._frequencies, positions, x.dtype)
        for layer in self._layers:
            x = layer(x, angles, attend)
        return x

    def read(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        positions = positions_of(lengths, self.device)
        return self(tokens, positions, lambda _, q, k, v: attend_each(q, k, v, lengths, self._window))

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(rms_norm(hidden, hidden.shape[-1:], self._norm, self._config.get("rms_norm_eps", 1e-6)))

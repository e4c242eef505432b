"""The Llama family (Llama, Mistral, Qwen2 and Qwen3) over a flat list of tokens, without `transformers`."""

import torch
from torch import Tensor
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

from greenroom.engine import linear, rope
from greenroom.engine.cache import Cache
from greenroom.engine.weights import Weights
from greenroom.formats.families import LLAMA_FAMILY, Json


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

    def __call__(self, x: Tensor, angles: tuple[Tensor, Tensor], cache: Cache, mask: Tensor | None) -> Tensor:
        x = x + self._out(self._attend(self._norm(x, self._attention_norm), angles, cache, mask))
        gate, up = self._gate_up(self._norm(x, self._mlp_norm)).chunk(2, dim=-1)
        return x + self._down(silu(gate).mul_(up))

    def _attend(self, x: Tensor, angles: tuple[Tensor, Tensor], cache: Cache, mask: Tensor | None) -> Tensor:
        heads = self._qkv(x).unflatten(1, (-1, self._head_dim))
        qk, v = heads[:, : -self._kv_heads], heads[:, -self._kv_heads :]
        if self._head_norm is not None:
            qk = self._norm(qk, None) * self._head_norm
        qk = rope.rotate(qk, *angles).transpose(0, 1)
        q = qk[None, : self._heads]
        k, v = cache.update(self._index, qk[self._heads :], v.transpose(0, 1))
        if mask is None:
            out = scaled_dot_product_attention(q, k[None], v[None], is_causal=True, enable_gqa=True)
        else:  # the heads that share keys become rows of one head, which reads those keys once
            rows = q.reshape(1, self._kv_heads, -1, self._head_dim)
            out = scaled_dot_product_attention(rows, k[None], v[None], mask).reshape(q.shape)
        return out[0].transpose(0, 1).flatten(1)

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
        return Cache(len(self._layers), self._config["num_key_value_heads"], capacity, self._head_dim, self._norm)

    def __call__(self, tokens: Tensor, positions: Tensor, owners: Tensor, cache: Cache) -> Tensor:
        """The last hidden states of new tokens, which join the cache."""
        cache.extend(positions, owners)
        x, mask = self._embedding[tokens], None
        if positions[0] > 0 or (self._window and len(tokens) > self._window):
            group = self._config["num_attention_heads"] // self._config["num_key_value_heads"]
            mask = torch.where(cache.visible(self._window), 0.0, -torch.inf).to(x.dtype).repeat(group, 1)
        angles = rope.angles(self._frequencies, positions, x.dtype)
        for layer in self._layers:
            x = layer(x, angles, cache, mask)
        return x

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(rms_norm(hidden, hidden.shape[-1:], self._norm, self._config.get("rms_norm_eps", 1e-6)))

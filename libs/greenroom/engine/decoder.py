"""The Llama, Mistral, Qwen and Gemma families over a flat list of tokens, without `transformers`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from greenroom.engine import linear, rope
from greenroom.engine.architecture import Architecture
from greenroom.engine.arrays import Native, native
from greenroom.engine.attention import attend_each, capped, positions_of
from greenroom.engine.weights import Weights
from greenroom.kernels import reference_layer
from greenroom.kernels.cpu import pointwise

Attend = Callable[[int, Native], Native]
"""Takes a layer's index and [tokens, heads, head_dim]: its scaled queries, its keys and its values, side by side."""


def _operations(weights: Weights) -> Any:
    return pointwise if weights.device.type == "cpu" else reference_layer


def _norm_weight(weights: Weights, name: str, model: Architecture) -> Tensor:
    return weights.stored(f"{name}.weight").float() + model.is_gemma


class Layer:
    def __init__(self, weights: Weights, index: int, model: Architecture) -> None:
        name, self._index, self._model = f"{model.prefix}model.layers.{index}", index, model
        self._qkv = weights.linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv"))
        self._out = weights.linear(f"{name}.self_attn.o_proj")
        self._gate_up = weights.linear(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj")
        self._down = weights.linear(f"{name}.mlp.down_proj")
        parts = ["input", "post_attention", *(["pre_feedforward", "post_feedforward"] if model.norms_outputs else [])]
        norms = [_norm_weight(weights, f"{name}.{part}_layernorm", model) for part in parts]
        factors = norms[0].new_tensor([model.query_scale] * model.heads + [1] * model.kv_heads)
        head_norms = norms[0].new_empty((0, model.head_dim))
        if model.norms_heads:
            q, k = (_norm_weight(weights, f"{name}.self_attn.{part}_norm", model) for part in "qk")
            head_norms = torch.stack([q] * model.heads + [k] * model.kv_heads)
        self._factors, self._head_norms, *rest = map(native, (factors, head_norms, *norms))
        self._before, self._after = (rest[::2], rest[1::2]) if model.norms_outputs else (rest, [])
        self._operations = _operations(weights)

    def __call__(self, x: Native, angles: list[Native], attend: Attend) -> None:
        """Adds to `x` in place."""
        model, epsilon, ops = self._model, self._model.epsilon, self._operations
        heads = self._qkv(ops.rms_norm(x, self._before[0], epsilon)).reshape(len(x), -1, model.head_dim)
        ops.apply_rope(heads, *angles, self._factors, self._head_norms, epsilon)
        change = self._out(attend(self._index, heads).reshape(len(x), -1))
        x += ops.rms_norm(change, self._after[0], epsilon) if self._after else change
        gate_up = self._gate_up(ops.rms_norm(x, self._before[1], epsilon))
        change = self._down(ops.gated_activation(gate_up, model.is_gemma))
        x += ops.rms_norm(change, self._after[1], epsilon) if self._after else change


class Decoder:
    def __init__(self, model: Architecture, weights: Weights) -> None:
        self.model, self.device, self._dtype = model, weights.device, weights.dtype
        name, head = f"{model.prefix}model", f"{model.prefix}lm_head"
        embedding = f"{name}.embed_tokens"
        head = embedding if model.tied and f"{head}.weight" not in weights else head
        self._layers = [Layer(weights, index, model) for index in range(len(model.windows))]
        self._norm, self._operations = native(_norm_weight(weights, f"{name}.norm", model)), _operations(weights)
        # Where the products round their inputs, a head at int8 and a cache at bf16 add little to that error.
        if weights.rounds_inputs(f"{name}.layers.0.self_attn.k_proj") and f"{head}.weight" in weights:
            self._embedding, self.cache_dtype = weights.stored(f"{embedding}.weight").clone(), torch.bfloat16
            self._head = linear.rounded_head(weights.stored(f"{head}.weight"), exact=bool(model.final_cap))
        else:
            self._embedding, self.cache_dtype = weights.tensor(f"{embedding}.weight"), weights.dtype
            self._head = linear.dense(self._embedding) if head == embedding else weights.linear(head)
        self._rope_of = [model.ropes.index(settings) for settings in model.ropes]
        self._frequencies = {i: rope.frequencies(model.ropes[i], model.head_dim).to(self.device) for i in self._rope_of}

    def __call__(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """The last hidden states."""
        x = self._embedding[tokens].to(self._dtype)
        if self.model.is_gemma:
            x *= x.new_tensor(x.shape[1] ** 0.5)
        angles = {i: [*map(native, rope.angles(rates, positions))] for i, rates in self._frequencies.items()}
        stream = native(x)
        for layer, i in zip(self._layers, self._rope_of, strict=True):
            layer(stream, angles[i], attend)
        return x

    def read(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        model = self.model

        def attend(layer: int, heads: Native) -> Native:
            as_cached = torch.as_tensor(heads).to(self.cache_dtype).to(self._dtype)
            q, k, v = as_cached.transpose(0, 1).split([model.heads, model.kv_heads, model.kv_heads])
            return native(attend_each(q, k, v, lengths, model.windows[layer], 1.0, model.attention_cap).transpose(0, 1))

        return self(tokens, positions_of(lengths, self.device), attend)

    def logits(self, hidden: Tensor) -> Tensor:
        normed = self._operations.rms_norm(native(hidden), self._norm, self.model.epsilon)
        logits, cap = torch.as_tensor(self._head(normed)), self.model.final_cap
        return capped(logits, cap)

"""The Llama, Mistral, Qwen and Gemma families over a flat list of tokens, without `transformers`."""

from collections.abc import Callable

import torch
from torch import Tensor

from greenroom.engine import linear, rope
from greenroom.engine.architecture import Architecture
from greenroom.engine.attention import attend_each, positions_of
from greenroom.engine.operations import gate, norm, rotate
from greenroom.engine.weights import Weights

Attend = Callable[[int, Tensor], Tensor]
"""Takes a layer's index and [tokens, heads, head_dim]: its scaled queries, its keys and its values, side by side."""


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
        self._before, self._after = (norms[::2], norms[1::2]) if model.norms_outputs else (norms, [])
        self._factors = norms[0].new_tensor([model.query_scale] * model.heads + [1] * model.kv_heads)
        self._head_norms = norms[0].new_empty((0, model.head_dim))
        if model.norms_heads:
            q, k = (_norm_weight(weights, f"{name}.self_attn.{part}_norm", model) for part in "qk")
            self._head_norms = torch.stack([q] * model.heads + [k] * model.kv_heads)

    def __call__(self, x: Tensor, angles: tuple[Tensor, Tensor], attend: Attend) -> None:
        """Adds to `x` in place."""
        model, epsilon = self._model, self._model.epsilon
        heads = self._qkv(norm(x, self._before[0], epsilon)).contiguous().view(len(x), -1, model.head_dim)
        rotate(heads, *angles, self._factors, self._head_norms, epsilon)
        change = self._out(attend(self._index, heads).flatten(1))
        x += norm(change, self._after[0], epsilon) if self._after else change
        change = self._down(gate(self._gate_up(norm(x, self._before[1], epsilon)), model.is_gemma))
        x += norm(change, self._after[1], epsilon) if self._after else change


class Decoder:
    def __init__(self, model: Architecture, weights: Weights) -> None:
        self.model, self.device, self._dtype = model, weights.device, weights.dtype
        name, head = f"{model.prefix}model", f"{model.prefix}lm_head"
        embedding = f"{name}.embed_tokens"
        head = embedding if model.tied and f"{head}.weight" not in weights else head
        self._layers = [Layer(weights, index, model) for index in range(len(model.windows))]
        self._norm = _norm_weight(weights, f"{name}.norm", model)
        # Where the products round their inputs, a head at int8 and a cache at fp16 add little to that error.
        if weights.rounds_inputs(f"{name}.layers.0.self_attn.k_proj") and f"{head}.weight" in weights:
            self._embedding, self.cache_dtype = weights.stored(f"{embedding}.weight").clone(), torch.float16
            self._head = linear.rounded(weights.stored(f"{head}.weight"))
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
        angles = {i: rope.angles(frequencies, positions) for i, frequencies in self._frequencies.items()}
        for layer, i in zip(self._layers, self._rope_of, strict=True):
            layer(x, angles[i], attend)
        return x

    def read(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        model = self.model

        def attend(layer: int, heads: Tensor) -> Tensor:
            q, k, v = heads.transpose(0, 1).split([model.heads, model.kv_heads, model.kv_heads])
            k, v = (part.to(self.cache_dtype).to(q.dtype) for part in (k, v))
            return attend_each(q, k, v, lengths, model.windows[layer], 1.0, model.attention_cap).transpose(0, 1)

        return self(tokens, positions_of(lengths, self.device), attend)

    def logits(self, hidden: Tensor) -> Tensor:
        logits, cap = self._head(norm(hidden, self._norm, self.model.epsilon)), self.model.final_cap
        return (logits / cap).tanh() * cap if cap else logits

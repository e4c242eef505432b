"""The forward pass of the Llama, Mistral, Qwen and Gemma families over a flat batch, without `transformers`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from greenroom.engine import linear, rope
from greenroom.engine.architecture import Architecture
from greenroom.engine.arrays import Native, native
from greenroom.engine.attention import position_ids, softcap, varlen_attention
from greenroom.engine.weights import Weights
from greenroom.kernels import reference_layer
from greenroom.kernels.cpu import pointwise

Attend = Callable[[int, Native], Native]
"""Maps a layer's index and its fused QKV [tokens, q + k + v heads, head_dim] to [tokens, q heads, head_dim]."""


def _ops(weights: Weights) -> Any:
    return pointwise if weights.device.type == "cpu" else reference_layer


def _norm_weight(weights: Weights, name: str, model: Architecture) -> Tensor:
    return weights.stored(f"{name}.weight").float() + model.is_gemma


class DecoderLayer:
    def __init__(self, weights: Weights, index: int, model: Architecture) -> None:
        name, self._index, self._model = f"{model.prefix}model.layers.{index}", index, model
        self._qkv_proj = weights.linear(*(f"{name}.self_attn.{part}_proj" for part in "qkv"))
        self._o_proj = weights.linear(f"{name}.self_attn.o_proj")
        self._gate_up_proj = weights.linear(f"{name}.mlp.gate_proj", f"{name}.mlp.up_proj")
        self._down_proj = weights.linear(f"{name}.mlp.down_proj")
        parts = ["input", "post_attention", *(["pre_feedforward", "post_feedforward"] if model.has_post_norms else [])]
        norms = [_norm_weight(weights, f"{name}.{part}_layernorm", model) for part in parts]
        factors = norms[0].new_tensor([model.query_scale] * model.heads + [1] * model.kv_heads)
        qk_norms = norms[0].new_empty((0, model.head_dim))
        if model.has_qk_norm:
            q, k = (_norm_weight(weights, f"{name}.self_attn.{part}_norm", model) for part in "qk")
            qk_norms = torch.stack([q] * model.heads + [k] * model.kv_heads)
        self._factors, self._qk_norms, *rest = map(native, (factors, qk_norms, *norms))
        self._pre_norms, self._post_norms = (rest[::2], rest[1::2]) if model.has_post_norms else (rest, [])
        self._ops = _ops(weights)

    def __call__(self, x: Native, angles: list[Native], attend: Attend) -> None:
        """Adds the attention and MLP outputs to the residual stream `x` [tokens, hidden], in place."""
        model, epsilon, ops = self._model, self._model.epsilon, self._ops
        heads = self._qkv_proj(ops.rms_norm(x, self._pre_norms[0], epsilon)).reshape(len(x), -1, model.head_dim)
        ops.apply_rope(heads, *angles, self._factors, self._qk_norms, epsilon)
        out = self._o_proj(attend(self._index, heads).reshape(len(x), -1))
        x += ops.rms_norm(out, self._post_norms[0], epsilon) if self._post_norms else out
        gate_up = self._gate_up_proj(ops.rms_norm(x, self._pre_norms[1], epsilon))
        out = self._down_proj(ops.gated_activation(gate_up, model.is_gemma))
        x += ops.rms_norm(out, self._post_norms[1], epsilon) if self._post_norms else out


class Decoder:
    def __init__(self, model: Architecture, weights: Weights) -> None:
        self.model, self.device, self._dtype = model, weights.device, weights.dtype
        name, head = f"{model.prefix}model", f"{model.prefix}lm_head"
        embedding = f"{name}.embed_tokens"
        head = embedding if model.tied and f"{head}.weight" not in weights else head
        self._layers = [DecoderLayer(weights, index, model) for index in range(len(model.windows))]
        self._norm, self._ops = native(_norm_weight(weights, f"{name}.norm", model)), _ops(weights)
        # With W8A8 matmuls, an int8 LM head and a bf16 KV cache add little further error.
        if weights.quantizes_activations(f"{name}.layers.0.self_attn.k_proj") and f"{head}.weight" in weights:
            self._embedding, self.cache_dtype = weights.stored(f"{embedding}.weight").clone(), torch.bfloat16
            self._lm_head = linear.int8_lm_head(weights.stored(f"{head}.weight"), exact=bool(model.logit_softcap))
        else:
            self._embedding, self.cache_dtype = weights.tensor(f"{embedding}.weight"), weights.dtype
            self._lm_head = linear.dense(self._embedding) if head == embedding else weights.linear(head)
        self._rope_ids = [model.ropes.index(settings) for settings in model.ropes]
        self._frequencies = {
            i: rope.frequencies(model.ropes[i], model.head_dim).to(self.device) for i in self._rope_ids
        }

    def __call__(self, tokens: Tensor, positions: Tensor, attend: Attend) -> Tensor:
        """Maps token ids and positions [tokens] to hidden states [tokens, hidden], before the final norm."""
        x = self._embedding[tokens].to(self._dtype)
        if self.model.is_gemma:
            x *= x.new_tensor(x.shape[1] ** 0.5)
        angles = {i: [*map(native, rope.angles(rates, positions))] for i, rates in self._frequencies.items()}
        residual = native(x)
        for layer, i in zip(self._layers, self._rope_ids, strict=True):
            layer(residual, angles[i], attend)
        return x

    def hidden_states(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        model = self.model

        def attend(layer: int, heads: Native) -> Native:
            as_cached = torch.as_tensor(heads).to(self.cache_dtype).to(self._dtype)
            q, k, v = as_cached.transpose(0, 1).split([model.heads, model.kv_heads, model.kv_heads])
            out = varlen_attention(q, k, v, lengths, model.windows[layer], 1.0, model.attn_softcap)
            return native(out.transpose(0, 1))

        return self(tokens, position_ids(lengths, self.device), attend)

    def logits(self, hidden: Tensor) -> Tensor:
        normed = self._ops.rms_norm(native(hidden), self._norm, self.model.epsilon)
        return softcap(torch.as_tensor(self._lm_head(normed)), self.model.logit_softcap)

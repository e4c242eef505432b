"""Builds a `transformers` model on Greenroom's linear layers, so that its weights stay quantized or are streamed."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from greenroom.engine.attention import position_ids, softcap, varlen_attention
from greenroom.engine.linear import Linear, dense, int8_linear, on_tensors, quantizes_activations, with_bias
from greenroom.engine.weights import Weights
from greenroom.formats.families import Json
from greenroom.kernels.scheme import INT8, Scheme


class LinearModule(nn.Module):
    def __init__(self, linear: Linear) -> None:
        super().__init__()
        self._linear = on_tensors(linear)

    def forward(self, x: Tensor) -> Tensor:
        return self._linear(x.flatten(0, -2)).reshape(*x.shape[:-1], -1)


class Experts(nn.Module):
    """A mixture of experts. Checkpoints store each expert's matrices separately, while `transformers` stacks them."""

    def __init__(self, name: str, stacked: Any, weights: Weights, parts: tuple[str, ...]) -> None:
        super().__init__()
        self._activation = stacked.act_fn
        modules = [[f"{name}.{index}.{part}" for part in parts] for index in range(stacked.num_experts)]
        self._experts = [
            (LinearModule(weights.linear(gate, up)), LinearModule(weights.linear(down))) for gate, up, down in modules
        ]

    def forward(self, x: Tensor, expert_ids: Tensor, probs: Tensor) -> Tensor:
        result = torch.zeros_like(x)
        for index in expert_ids.unique().tolist():
            (gate_up, down), (tokens, slots) = self._experts[index], torch.where(expert_ids == index)
            gate, up = gate_up(x[tokens]).chunk(2, dim=-1)
            result.index_add_(0, tokens, (down(self._activation(gate) * up) * probs[tokens, slots, None]).to(x.dtype))
        return result


def build_model(raw_config: Json, weights: Weights, attention: str | None = None) -> Any:
    config = transformers.AutoConfig.for_model(**{k: v for k, v in raw_config.items() if k != "quantization_config"})
    prefix, is_mixtral = "language_model." if config.model_type == "gemma3" else "", config.model_type == "mixtral"
    config = config.get_text_config()
    # Parameters stay on the meta device until they are loaded. Buffers are not in checkpoints, so they are computed.
    to_meta: Any = lambda module, name, parameter: nn.Parameter(parameter.to("meta"))  # noqa: E731
    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        attention = attention or attn_implementation(config)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)

    def stored(name: str) -> str:
        return prefix + (name.replace(".mlp.", ".block_sparse_moe.") if is_mixtral else name)

    tied = config.tie_word_embeddings and stored("lm_head.weight") not in weights
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear):
            linear = nn.Identity() if tied and name == "lm_head" else LinearModule(weights.linear(stored(name)))
            model.set_submodule(name, linear)
        elif name.endswith(".experts"):
            parts = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
            model.set_submodule(name, Experts(stored(name), module, weights, parts))
    state = {name: weights.tensor(stored(name)) for name, _ in model.named_parameters()}
    model.load_state_dict(state, strict=False, assign=True)
    if tied:
        model.lm_head = LinearModule(dense(model.get_input_embeddings().weight.detach()))
    return model.to(weights.device).eval()


def quantize_linears(model: Any) -> Any:
    """Converts a float32 model's linear layers to W8A8, which is three times faster, if the CPU supports it."""
    if quantizes_activations(Scheme(INT8), model.device):
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.Linear):
                linear = int8_linear([module.weight.detach()], module.in_features)
                linear = linear if module.bias is None else with_bias(linear, module.bias.detach())
                model.set_submodule(name, LinearModule(linear))
    return model


def attn_implementation(config: Any) -> str | None:
    """The default attention of `transformers` ignores Gemma-2's soft cap, so such models need the eager one."""
    return "eager" if getattr(config, "attn_logit_softcapping", None) else None


def scale_logits(logits: Tensor, config: Any) -> Tensor:
    """Applies what Granite and Gemma do after the LM head: a divisor and a soft cap."""
    if (divisor := getattr(config, "logits_scaling", 1)) != 1:
        logits = logits / divisor
    return softcap(logits, getattr(config, "final_logit_softcapping", None))


def _attend(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, **options: Any) -> tuple[Tensor, None]:
    window, scale, cap = (options.get(name) for name in ("sliding_window", "scaling", "softcap"))
    out = varlen_attention(q[0], k[0], v[0], module.config.sequence_lengths, window, scale, cap)
    return out.transpose(0, 1)[None], None


class HfCausalLM:
    def __init__(self, raw_config: Json, weights: Weights) -> None:
        transformers.AttentionInterface.register("varlen", _attend)
        self._model, self._device = build_model(raw_config, weights, "varlen"), weights.device

    def hidden_states(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        self._model.config.sequence_lengths = lengths
        positions = position_ids(lengths, self._device)[None]
        hidden: Tensor = self._model.model(tokens[None], position_ids=positions, use_cache=False).last_hidden_state
        return hidden[0]

    def logits(self, hidden: Tensor) -> Tensor:
        return scale_logits(self._model.lm_head(hidden), self._model.config)

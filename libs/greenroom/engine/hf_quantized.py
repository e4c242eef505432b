"""A `transformers` model whose matrix products are ours, so that its weights stay quantized, or are streamed."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn

from greenroom.engine.attention import attend_each, capped, positions_of
from greenroom.engine.linear import Linear, biased, dense, on_tensors, rounded, rounds_inputs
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
    """Checkpoints hold each expert's matrices apart, where `transformers` stacks them."""

    def __init__(self, name: str, stacked: Any, weights: Weights, parts: tuple[str, ...]) -> None:
        super().__init__()
        self._activation = stacked.act_fn
        modules = [[f"{name}.{index}.{part}" for part in parts] for index in range(stacked.num_experts)]
        self._experts = [
            (LinearModule(weights.linear(gate, up)), LinearModule(weights.linear(down))) for gate, up, down in modules
        ]

    def forward(self, x: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        result = torch.zeros_like(x)
        for index in chosen.unique().tolist():
            (gate_up, down), (tokens, ranks) = self._experts[index], torch.where(chosen == index)
            gate, up = gate_up(x[tokens]).chunk(2, dim=-1)
            result.index_add_(0, tokens, (down(self._activation(gate) * up) * shares[tokens, ranks, None]).to(x.dtype))
        return result


def build_model(raw_config: Json, weights: Weights, attention: str | None = None) -> Any:
    config = transformers.AutoConfig.for_model(**{k: v for k, v in raw_config.items() if k != "quantization_config"})
    prefix, is_mixtral = "language_model." if config.model_type == "gemma3" else "", config.model_type == "mixtral"
    config = config.get_text_config()
    # Parameters take no memory until they are loaded. Buffers, which no checkpoint holds, are computed as usual.
    to_meta: Any = lambda module, name, parameter: nn.Parameter(parameter.to("meta"))  # noqa: E731
    with nn.modules.module.register_module_parameter_registration_hook(to_meta):
        model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=attention or attn_implementation(config)
        )

    def stored(name: str) -> str:
        return prefix + (name.replace(".mlp.", ".block_sparse_moe.") if is_mixtral else name)

    tied = config.tie_word_embeddings and stored("lm_head.weight") not in weights
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear):
            product = nn.Identity() if tied and name == "lm_head" else LinearModule(weights.linear(stored(name)))
            model.set_submodule(name, product)
        elif name.endswith(".experts"):
            parts = ("w1", "w3", "w2") if is_mixtral else ("gate_proj", "up_proj", "down_proj")
            model.set_submodule(name, Experts(stored(name), module, weights, parts))
    model.load_state_dict(
        {n: weights.tensor(stored(n)) for n, _ in model.named_parameters()}, strict=False, assign=True
    )
    if tied:
        model.lm_head = LinearModule(dense(model.get_input_embeddings().weight.detach()))
    return model.to(weights.device).eval()


def quantize_linears(model: Any) -> Any:
    """A float32 model with int8 products, where the device has them. They are three times faster."""
    if rounds_inputs(Scheme(INT8), model.device):
        for name, module in list(model.named_modules()):
            if isinstance(module, nn.Linear):
                product = rounded([module.weight.detach()], module.in_features)
                model.set_submodule(
                    name, LinearModule(product if module.bias is None else biased(product, module.bias.detach()))
                )
    return model


def attn_implementation(config: Any) -> str | None:
    """`transformers`' default attention leaves out Gemma-2's soft cap."""
    return "eager" if getattr(config, "attn_logit_softcapping", None) else None


def _attend(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, **options: Any) -> tuple[Tensor, None]:
    window, scale, cap = (options.get(name) for name in ("sliding_window", "scaling", "softcap"))
    return attend_each(q[0], k[0], v[0], module.config.sequence_lengths, window, scale, cap).transpose(0, 1)[None], None


class HfCausalLM:
    def __init__(self, raw_config: Json, weights: Weights) -> None:
        transformers.AttentionInterface.register("each_sequence", _attend)
        self._model, self._device = build_model(raw_config, weights, "each_sequence"), weights.device

    def read(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        self._model.config.sequence_lengths = lengths
        positions = positions_of(lengths, self._device)[None]
        hidden: Tensor = self._model.model(tokens[None], position_ids=positions, use_cache=False).last_hidden_state
        return hidden[0]

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._model.lm_head(hidden) / getattr(self._model.config, "logits_scaling", 1)
        cap = getattr(self._model.config, "final_logit_softcapping", None)
        return capped(logits, cap)

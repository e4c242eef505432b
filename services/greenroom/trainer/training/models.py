"""Loads a `transformers` model and prepares it for full fine-tuning or for LoRA."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors.torch import load_file
from torch import nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from greenroom.core.errors import BadInput, Fault
from greenroom.engine.hf_quantized import attn_implementation
from greenroom.engine.linear import QuantizedWeight
from greenroom.formats.checkpoint import ADAPTER_WEIGHTS
from greenroom.formats.families import QUANTIZABLE
from greenroom.trainer.specs import REWARD, SFT
from greenroom.trainer.training import packing
from greenroom.trainer.training.logprobs import PACKED
from greenroom.trainer.training.quantized_linear import QuantizedLinear
from greenroom.v1.job_pb2 import TrainSpec

Quantize = Callable[[str, torch.Tensor], QuantizedWeight]
"""Quantizes a weight, given its module's name."""

transformers.logging.disable_progress_bar()
transformers.logging.set_verbosity_error()
transformers.AttentionInterface.register(PACKED, packing.attend)


def load(folder: Path, spec: TrainSpec, dtype: torch.dtype) -> Any:
    """Loads on the CPU. A new reward head starts at zero, so that a short run has no noise to unlearn."""
    config, is_reward = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False), spec.method == REWARD
    if is_reward:
        config.num_labels, config.id2label, config.label2id, config.problem_type = 1, {0: "reward"}, {"reward": 0}, None
        if config.model_type in QUANTIZABLE or config.model_type == "gpt2":
            config.get_text_config().pad_token_id = None  # or a final EOS that doubles as padding would be skipped
    auto_class = transformers.AutoModelForSequenceClassification if is_reward else transformers.AutoModelForCausalLM
    torch.manual_seed(spec.seed)
    model, info = auto_class.from_pretrained(
        folder,
        config=config,
        dtype=dtype,
        attn_implementation=PACKED if config.model_type in QUANTIZABLE else attn_implementation(config),
        use_safetensors=True,
        ignore_mismatched_sizes=is_reward,
        output_loading_info=True,
    )
    for name in [*info["missing_keys"], *(key[0] for key in info["mismatched_keys"])]:
        if not is_reward or (name.startswith(f"{model.base_model_prefix}.") and ".pooler." not in name):
            raise BadInput.of(Fault("model", f"the weights lack the tensor {name}, or have it in another shape"))
        if len(parameter := model.get_parameter(name)) == 1:
            nn.init.zeros_(parameter)
    return model


def add_lora(model: Any, spec: TrainSpec, saved: Path | None) -> Any:
    """Adds a LoRA adapter to every linear layer except the head, and returns PEFT's wrapper."""
    body = {*_body(model).modules()}
    config = peft.LoraConfig(
        task_type="SEQ_CLS" if spec.method == REWARD else "CAUSAL_LM",
        target_modules=[name for name, m in model.named_modules() if isinstance(m, nn.Linear | Conv1D) and m in body],
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in body),
        r=spec.lora_rank,
        lora_alpha=spec.lora_alpha,
        lora_dropout=spec.lora_dropout,
    )
    wrapper = peft.get_peft_model(model, config)
    for parameter in model.parameters():
        parameter.data = parameter.data.float() if parameter.requires_grad else parameter.data
    if saved:
        peft.set_peft_model_state_dict(wrapper, load_file(saved / ADAPTER_WEIGHTS))
    return wrapper


def quantize_base(model: Any, quantize: Quantize, dtype: torch.dtype) -> None:
    for name, layer in lora_layers(model).items():
        layer.base_layer = QuantizedLinear(quantize(name, layer.base_layer.weight.data), layer.base_layer.bias, dtype)


def lora_layers(model: Any) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if isinstance(module, peft.tuners.lora.LoraLayer)}


def decoder_layers(model: Any) -> list[nn.Module]:
    return [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]


def prepare_parameters(model: Any, spec: TrainSpec, dtype: torch.dtype) -> None:
    """Casts the weights and copies them out of their files, whose memory alignment would affect rounding."""
    unused = {p for name, p in model.named_parameters() if "vision_tower" in name or "multi_modal_projector" in name}
    for parameter in model.parameters():
        parameter.requires_grad_(parameter.requires_grad and parameter not in unused)
        parameter.data = parameter.data.to(torch.float32 if parameter.requires_grad else dtype, copy=True)
    if spec.gradient_checkpointing and decoder_layers(model):
        model.activation_checkpointing_enable()


def use_sparse_tied_gradient(model: Any) -> None:
    """Adds a tied embedding's gradient to the LM head's in place, which saves two [vocab, hidden] matrices."""
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    if head is not None and head.weight is embedding.weight:
        embedding.sparse = True


def set_mode(model: Any, spec: TrainSpec, is_training: bool) -> None:
    """Only `sft` uses dropout, which would add noise to the difference between two replies."""
    model.train(is_training and spec.method == SFT)
    for layer in decoder_layers(model):
        layer.training = is_training  # gradient checkpointing looks only at this flag


def _body(model: Any) -> Any:
    return model.get_decoder() if model.config.model_type in QUANTIZABLE else model.base_model

"""Writes the trained weights as an ordinary model, with any adapter merged into its base."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import peft
import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.core.progress import ignore_progress
from greenroom.trainer.model_writer import copy_tokenizer
from greenroom.trainer.training import models
from greenroom.trainer.training.base_model import BaseModel
from greenroom.v1.job_pb2 import TrainSpec

OUTPUT_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
MAX_ROUNDING_ERROR = 0.5  # relative to the weight update; beyond it, `auto` saves in fp32


def write_output(
    folder: Path, base: BaseModel, spec: TrainSpec, weights: dict[str, Tensor], adapter: Path | None
) -> str:
    """Returns a note for the user if the result had to be saved in fp32."""
    if broken := next((name for name, tensor in weights.items() if not tensor.isfinite().all()), None):
        raise WrongState(f"the last step left NaN or infinity in {broken}; lower the learning_rate")
    dtype, note = OUTPUT_DTYPES.get(spec.output_dtype, base.dtype), ""
    if spec.output_dtype == "auto" and dtype != torch.float32:
        error = rounding_error(_changes(models.load(base.folder, spec, dtype), weights, adapter))
        if error > MAX_ROUNDING_ERROR:
            reason = f"the weights changed too little for {base.checkpoint.dtype.lower()} to keep the change"
            dtype, note = torch.float32, f"saved in fp32, at twice the base model's size: {reason}"
    model = models.load(base.folder, spec, dtype)
    if adapter:
        model = _with_adapter(model, adapter).merge_and_unload()
    else:
        model.load_state_dict(weights, strict=False)
    model.save_pretrained(folder, max_shard_size=base.shard_bytes)
    copy_tokenizer(base.checkpoint, folder, ignore_progress)
    return note


def rounding_error(changes: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Takes (weight, update) pairs. Returns the norm of the error of rounding their sums, over that of the updates."""
    error, size = 0.0, 0.0
    for old, change in changes:
        exact = old + change
        error += float(torch.dist(exact, exact.to(old.dtype).float())) ** 2
        size += float(change.norm()) ** 2
    return (error / size) ** 0.5 if size else 0.0


def _changes(model: Any, weights: dict[str, Tensor], adapter: Path | None) -> Iterable[tuple[Tensor, Tensor]]:
    if adapter:
        layers = models.lora_layers(_with_adapter(model, adapter)).values()
        return ((layer.base_layer.weight.data, layer.get_delta_weight("default")) for layer in layers)
    matrices = [(name, p.data) for name, p in model.named_parameters() if p.ndim > 1 and len(p) > 1]
    return ((old, weights[name] - old) for name, old in matrices)


def _with_adapter(model: Any, adapter: Path) -> Any:
    return peft.PeftModel.from_pretrained(model, adapter, torch_device="cpu")

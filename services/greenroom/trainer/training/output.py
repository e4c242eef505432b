"""The trained weights as a plain model, with any adapter merged into its base."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import peft
import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.core.progress import unreported
from greenroom.trainer.model_writer import copy_tokenizer
from greenroom.trainer.training import models
from greenroom.trainer.training.base_model import BaseModel
from greenroom.v1.job_pb2 import TrainSpec

TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
MOST_LOST = 0.5


def write_output(
    folder: Path, base: BaseModel, spec: TrainSpec, weights: dict[str, Tensor], adapter: Path | None
) -> str:
    """Returns a note if the result is wider than its base."""
    if broken := next((name for name, tensor in weights.items() if not tensor.isfinite().all()), None):
        raise WrongState(f"the last step left NaN or infinity in {broken}; lower the learning_rate")
    dtype, note = TYPES.get(spec.output_dtype, base.dtype), ""
    if spec.output_dtype == "auto" and dtype != torch.float32:
        lost = lost_share(_changes(models.load(base.folder, spec, dtype), weights, adapter))
        if lost > MOST_LOST:
            note = f"the result is in fp32, because the base's type would round away {lost:.0%} of what was learned"
            dtype = torch.float32
    model = models.load(base.folder, spec, dtype)
    if adapter:
        model = _with_adapter(model, adapter).merge_and_unload()
    else:
        model.load_state_dict(weights, strict=False)
    model.save_pretrained(folder, max_shard_size=base.shard_bytes)
    copy_tokenizer(base.checkpoint, folder, unreported)
    return note


def lost_share(changes: Iterable[tuple[Tensor, Tensor]]) -> float:
    """Takes matrices with their exact changes. Gives the error of rounding the sums, over the size of the changes."""
    error, size = 0.0, 0.0
    for old, change in changes:
        exact = old + change
        error += float(torch.dist(exact, exact.to(old.dtype).float())) ** 2
        size += float(change.norm()) ** 2
    return (error / size) ** 0.5 if size else 0.0


def _changes(model: Any, weights: dict[str, Tensor], adapter: Path | None) -> Iterable[tuple[Tensor, Tensor]]:
    if adapter:
        layers = models.adapted_layers(_with_adapter(model, adapter)).values()
        return ((layer.base_layer.weight.data, layer.get_delta_weight("default")) for layer in layers)
    inner = [(name, p.data) for name, p in model.named_parameters() if p.ndim > 1 and len(p) > 1]
    return ((old, weights[name] - old) for name, old in inner)


def _with_adapter(model: Any, adapter: Path) -> Any:
    return peft.PeftModel.from_pretrained(model, adapter, torch_device="cpu")

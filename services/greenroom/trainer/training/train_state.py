"""The model, optimizer and step count: what a training step changes and a checkpoint stores."""

import contextlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from greenroom.core.progress import ignore_progress
from greenroom.formats.checkpoint import OPTIMIZER
from greenroom.trainer.model_writer import copy_tokenizer
from greenroom.trainer.specs import REWARD
from greenroom.trainer.training import models
from greenroom.trainer.training.base_model import BaseModel
from greenroom.trainer.training.distributed import ProcessGroup, shard_like, to_full_tensor
from greenroom.trainer.training.logprobs import Scores, SequenceScorer
from greenroom.trainer.training.onednn_linear import is_onednn_faster, use_onednn
from greenroom.trainer.training.packing import PackedBatch
from greenroom.v1.job_pb2 import TrainSpec

MOMENTS = ("exp_avg", "exp_avg_sq")
FORMAT_VERSION = 1


class TrainState:
    def __init__(self, base: BaseModel, spec: TrainSpec, group: ProcessGroup, saved: Path | None = None) -> None:
        self._spec, self._group, dtype = spec, group, matmul_dtype(spec, group.device)
        is_sharded, quantize = group.world_size > 1 and spec.parallelism == "fsdp", base.quantizer(spec, group.device)
        with group.one_at_a_time(is_sharded):  # otherwise the host would hold a full copy for every rank
            if spec.lora_rank:
                self._model = models.load(base.folder, spec, base.dtype if quantize else dtype)
                self._saveable = models.add_lora(self._model, spec, saved)
            else:
                self._model = self._saveable = models.load(saved or base.folder, spec, torch.float32)
            if quantize:
                models.quantize_base(self._model, quantize, dtype)
            models.prepare_parameters(self._model, spec, dtype)
            if (group.device.type, dtype) == ("cpu", torch.float32) and is_onednn_faster():
                use_onednn(self._model)
            if (group.device.type, group.world_size) == ("cpu", 1):
                models.use_sparse_tied_gradient(self._model)
            self._scorer = SequenceScorer(self._model, spec.method == REWARD, dtype)
            self._wrapped = group.wrap(self._scorer, models.decoder_layers(self._model), spec.parallelism)
        self._saved = {n: p for n, p in self._saveable.named_parameters() if p.requires_grad or not spec.lora_rank}
        self._trained = {name: parameter for name, parameter in self._saved.items() if parameter.requires_grad}
        matrices, rest = ([p for p in self._trained.values() if (p.ndim > 1) == decays] for decays in (True, False))
        groups = [{"params": matrices, "weight_decay": spec.weight_decay}, {"params": rest, "weight_decay": 0.0}]
        self._optimizer = torch.optim.AdamW(groups, fused=True)
        self._base, self.steps = base, 0
        if saved and (saved / OPTIMIZER).exists():  # a panel's rounds save only weights
            self._restore(saved)

    def evaluate(self, pack: PackedBatch) -> Scores:
        """Scores a batch in eval mode, without gradients."""
        models.set_mode(self._model, self._spec, is_training=False)
        with torch.no_grad():
            scores: Scores = self._scorer(pack)
        return scores

    def accumulating(self, is_last: bool) -> contextlib.AbstractContextManager[Any]:
        """Wraps one micro-batch's forward and backward pass. DDP synchronizes gradients only for the last."""
        return contextlib.nullcontext() if is_last or self._wrapped is self._scorer else self._wrapped.no_sync()

    def forward(self, pack: PackedBatch) -> Scores:
        models.set_mode(self._model, self._spec, is_training=True)
        scores: Scores = self._wrapped(pack)
        return scores

    def clip_gradients(self) -> float:
        """Clips the gradients, and returns their norm before clipping."""
        limit = self._spec.max_gradient_norm or torch.inf
        return float(to_full_tensor(torch.nn.utils.clip_grad_norm_(self._trained.values(), limit, foreach=True)))

    def update(self, learning_rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.steps += 1

    def weights(self) -> dict[str, Tensor]:
        """Returns the adapter's or the whole model's weights on rank 0. Every rank must call it."""
        persistent = self._model.state_dict().keys()
        buffers = {
            name: b for name, b in self._model.named_buffers() if name in persistent and not self._spec.lora_rank
        }
        return self._group.gather(self._saved | buffers)

    def save_weights(self, folder: Path, weights: dict[str, Tensor]) -> None:
        """Saves a PEFT adapter or a `transformers` model."""
        if self._spec.lora_rank:
            config = self._saveable.peft_config["default"]
            config.base_model_name_or_path = self._base.name
            config.target_modules = sorted(config.target_modules)  # a set's order would change the artifact's digest
            self._saveable.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)
        else:
            self._saveable.save_pretrained(folder, state_dict=dict(weights), max_shard_size=self._base.shard_bytes)
            copy_tokenizer(self._base.checkpoint, folder, ignore_progress)

    def save(self, folder: Path, position: dict[str, object]) -> None:
        """Saves a checkpoint with the optimizer's state. Every rank must call it, and rank 0 writes."""
        weights, state = self.weights(), self._optimizer.state
        moments = {f"{n}.{key}": state[p][key] for n, p in self._trained.items() if p in state for key in MOMENTS}
        if moments := self._group.gather(moments):
            self.save_weights(folder, weights)
            metadata = {"version": FORMAT_VERSION, "steps": self.steps, **position}
            save_file(moments, folder / OPTIMIZER, {"greenroom": json.dumps(metadata)})

    def _restore(self, folder: Path) -> None:
        with safe_open(folder / OPTIMIZER, "pt") as file:
            self.steps, names = json.loads(file.metadata()["greenroom"])["steps"], {*file.keys()}
            for name, parameter in self._trained.items():
                if f"{name}.{MOMENTS[0]}" in names:  # a parameter that never had a gradient has no state
                    moments = {key: shard_like(file.get_tensor(f"{name}.{key}"), parameter) for key in MOMENTS}
                    step = torch.tensor(float(self.steps), device=parameter.device)
                    self._optimizer.state[parameter] = {"step": step, **moments}


def matmul_dtype(spec: TrainSpec, device: torch.device) -> torch.dtype:
    is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if spec.precision == "bf16" or (spec.precision == "auto" and is_native) else torch.float32

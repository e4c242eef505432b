"""A model with its optimizer: what a step changes, and a checkpoint holds."""

import contextlib
import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from greenroom.core.progress import unreported
from greenroom.formats.checkpoint import OPTIMIZER
from greenroom.trainer.model_writer import copy_tokenizer
from greenroom.trainer.specs import REWARD
from greenroom.trainer.training import models
from greenroom.trainer.training.base_model import BaseModel
from greenroom.trainer.training.distributed import ProcessGroup, placed_like, whole
from greenroom.trainer.training.logprobs import Reader, Reading
from greenroom.trainer.training.onednn_linear import is_onednn_faster, use_onednn
from greenroom.trainer.training.packing import Pack
from greenroom.v1.job_pb2 import TrainSpec

MEANS = ("exp_avg", "exp_avg_sq")
FORMAT_VERSION = 1


class TrainState:
    def __init__(self, base: BaseModel, spec: TrainSpec, ranks: ProcessGroup, saved: Path | None = None) -> None:
        self._spec, self._ranks, dtype = spec, ranks, product_type(spec, ranks.device)
        is_sharded, quantize = ranks.count > 1 and spec.parallelism == "fsdp", base.quantizer(spec, ranks.device)
        with ranks.one_at_a_time(is_sharded):  # or the host would hold every rank's whole copy
            if spec.lora_rank:
                self._model = models.load(base.folder, spec, base.dtype if quantize else dtype)
                self._savable = models.adapt(self._model, spec, saved)
            else:
                self._model = self._savable = models.load(saved or base.folder, spec, torch.float32)
            if quantize:
                models.quantize_base(self._model, quantize, dtype)
            models.settle(self._model, spec, dtype)
            if (ranks.device.type, dtype) == ("cpu", torch.float32) and is_onednn_faster():
                use_onednn(self._model)
            if (ranks.device.type, ranks.count) == ("cpu", 1):
                models.add_tied_gradient_in_place(self._model)
            self._reader = Reader(self._model, spec.method == REWARD, dtype)
            self._spread = ranks.spread(self._reader, models.layers_of(self._model), spec.parallelism)
        self._kept = {n: p for n, p in self._savable.named_parameters() if p.requires_grad or not spec.lora_rank}
        self._trained = {name: parameter for name, parameter in self._kept.items() if parameter.requires_grad}
        matrices, rest = ([p for p in self._trained.values() if (p.ndim > 1) == wanted] for wanted in (True, False))
        groups = [{"params": matrices, "weight_decay": spec.weight_decay}, {"params": rest, "weight_decay": 0.0}]
        self._optimizer = torch.optim.AdamW(groups, fused=True)
        self._base, self.steps = base, 0
        if saved and (saved / OPTIMIZER).exists():  # a round of a panel leaves its weights alone
            self._restore(saved)

    def read(self, pack: Pack) -> Reading:
        """Without gradients."""
        models.set_mode(self._model, self._spec, is_training=False)
        with torch.no_grad():
            reading: Reading = self._reader(pack)
        return reading

    def accumulating(self, is_last: bool) -> contextlib.AbstractContextManager[Any]:
        """Around a forward and a backward pass. Copies of a model share their gradients only after the last."""
        return contextlib.nullcontext() if is_last or self._spread is self._reader else self._spread.no_sync()

    def forward(self, pack: Pack) -> Reading:
        models.set_mode(self._model, self._spec, is_training=True)
        reading: Reading = self._spread(pack)
        return reading

    def clip(self) -> float:
        """Returns the gradient's norm from before."""
        limit = self._spec.max_gradient_norm or torch.inf
        return float(whole(torch.nn.utils.clip_grad_norm_(self._trained.values(), limit, foreach=True)))

    def update(self, learning_rate: float) -> None:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.steps += 1

    def weights(self) -> dict[str, Tensor]:
        """The adapter's or the whole model's, on the first rank."""
        lasting = self._model.state_dict().keys()
        buffers = {name: b for name, b in self._model.named_buffers() if name in lasting and not self._spec.lora_rank}
        return self._ranks.gathered(self._kept | buffers)

    def save_weights(self, folder: Path, weights: dict[str, Tensor]) -> None:
        """As an adapter or a model, which PEFT or `transformers` loads."""
        if self._spec.lora_rank:
            config = self._savable.peft_config["default"]
            config.base_model_name_or_path = self._base.name
            config.target_modules = sorted(config.target_modules)  # a set's order would change the artifact's digest
            self._savable.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)
        else:
            self._savable.save_pretrained(folder, state_dict=dict(weights), max_shard_size=self._base.shard_bytes)
            copy_tokenizer(self._base.checkpoint, folder, unreported)

    def save(self, folder: Path, place: dict[str, object]) -> None:
        """Every rank has to call it, and the first writes."""
        weights, state = self.weights(), self._optimizer.state
        means = {f"{name}.{mean}": state[p][mean] for name, p in self._trained.items() if p in state for mean in MEANS}
        if means := self._ranks.gathered(means):
            self.save_weights(folder, weights)
            facts = {"version": FORMAT_VERSION, "steps": self.steps, **place}
            save_file(means, folder / OPTIMIZER, {"greenroom": json.dumps(facts)})

    def _restore(self, folder: Path) -> None:
        with safe_open(folder / OPTIMIZER, "pt") as file:
            self.steps, names = json.loads(file.metadata()["greenroom"])["steps"], {*file.keys()}
            for name, parameter in self._trained.items():
                if f"{name}.{MEANS[0]}" in names:  # one that has never had a gradient has no state
                    means = {mean: placed_like(file.get_tensor(f"{name}.{mean}"), parameter) for mean in MEANS}
                    step = torch.tensor(float(self.steps), device=parameter.device)
                    self._optimizer.state[parameter] = {"step": step, **means}


def product_type(spec: TrainSpec, device: torch.device) -> torch.dtype:
    is_quick = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if spec.precision == "bf16" or (spec.precision == "auto" and is_quick) else torch.float32

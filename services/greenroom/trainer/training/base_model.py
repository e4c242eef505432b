"""The model that a job starts from, prepared as a folder that `transformers` can load."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import torch

from greenroom.core.progress import Report, ignore_progress
from greenroom.engine.linear import QuantizedWeight
from greenroom.engine.weights import TORCH_DTYPES, Weights
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.classifier import link_files
from greenroom.formats.profiles import PROFILES
from greenroom.formats.tensor_reader import TensorReader
from greenroom.formats.tensors import FLOATS, Tensor
from greenroom.kernels.cpu import floats
from greenroom.trainer.model_writer import DTYPE_NAMES, write_model
from greenroom.trainer.training import quantized_linear
from greenroom.trainer.training.models import Quantize
from greenroom.v1.job_pb2 import TrainSpec


class BaseModel(NamedTuple):
    name: str
    checkpoint: Checkpoint
    folder: Path
    shard_bytes: int

    @property
    def dtype(self) -> torch.dtype:
        return TORCH_DTYPES[self.checkpoint.dtype]

    def materialize(self, report: Report) -> None:
        """Fills the folder with links, or with new files if an adapter must be merged or the weights dequantized."""
        checkpoint, source = self.checkpoint, self.checkpoint.source
        self.folder.mkdir(parents=True, exist_ok=True)
        if not checkpoint.deltas and not checkpoint.config.quantization_config:
            link_files(checkpoint, self.folder, report)
        elif not any(self.folder.iterdir()):
            self._rewrite(report)
        source.check_unchanged()

    def quantizer(self, spec: TrainSpec, device: torch.device) -> Quantize | None:
        """Returns the function that quantizes frozen layers (QLoRA), if any. A quantized base keeps its codes."""
        if not (scheme := PROFILES[spec.base_profile].fitted(self.checkpoint).scheme):
            return None
        stored = self._stored_weights(device) if self.checkpoint.config.quantization_config else None

        def quantize(module: str, weight: torch.Tensor) -> QuantizedWeight:
            return (stored and stored.quantized((module,))) or quantized_linear.quantized(weight, scheme, device)

        return quantize

    def _stored_weights(self, device: torch.device) -> Weights:
        files = [self.checkpoint.source.fetch(name, ignore_progress) for name in self.checkpoint.shards]
        return Weights.of_files(files, device)

    def _rewrite(self, report: Report) -> None:
        checkpoint, stored = self.checkpoint, self._stored_weights(torch.device("cpu"))
        packed = {t.name.removesuffix(".weight_scale") for t in checkpoint.tensors if t.name.endswith(".weight_scale")}
        tensors = [t for t in checkpoint.tensors if t.name.rpartition(".weight")[0] not in packed]
        for module in sorted(packed):
            codes = stored.quantized((module,))
            assert codes
            tensors.append(Tensor(f"{module}.weight", checkpoint.dtype, (len(codes.codes), codes.columns)))

        def read(tensor: Tensor) -> floats.Array:
            is_dequantized = tensor.dtype in FLOATS and not tensor.file
            if is_dequantized and (codes := stored.quantized((tensor.name.removesuffix(".weight"),))):
                return floats.from_float32(codes.dequantize(torch.float32).numpy(), tensor.dtype)
            return reading.rows(tensor)

        config = {key: value for key, value in checkpoint.raw_config.items() if key != "quantization_config"}
        with contextlib.closing(TensorReader(checkpoint, report)) as reading:
            config |= {"dtype": DTYPE_NAMES[checkpoint.dtype]}
            write_model(self.folder, checkpoint, config, tensors, read, self.shard_bytes, report)

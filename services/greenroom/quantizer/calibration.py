"""Sequential GPTQ: each matrix is calibrated on the activations of the already quantized layers before it."""

import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from greenroom.core.errors import WrongState
from greenroom.core.io import disk
from greenroom.core.names import fingerprint
from greenroom.core.progress import Report
from greenroom.engine.linear import QuantizedWeight
from greenroom.engine.weights import FusedModules
from greenroom.formats.profiles import Profile
from greenroom.formats.tensor_reader import TensorReader
from greenroom.formats.tensors import Tensor
from greenroom.kernels.cpu import floats
from greenroom.kernels.gptq import gptq
from greenroom.quantizer.shards import Block, Converter
from greenroom.quantizer.streamed_weights import StreamedWeights, tokenize
from greenroom.v1.generation_pb2 import Conversation

WINDOW = 1024
# np.load parses a header with ast, which in Python 3.11 can raise SystemError if two threads use it at once.
_OPENING = threading.Lock()


class GptqConverter(Converter):
    """Combines round-to-nearest scales with the GPTQ codes that `calibrate` saves in `folder`.

    A matrix that calibration never used, such as an idle expert's, keeps its round-to-nearest codes.
    """

    def __init__(self, reader: TensorReader, profile: Profile, device: str, folder: Path) -> None:
        super().__init__(reader, profile, device)
        self._device, self._folder = device, folder

    @torch.inference_mode()
    def calibrate(self, conversations: Sequence[Conversation], report: Report) -> None:
        """Solves and saves each matrix's codes. After an interruption, it skips those that are saved."""
        batch = tokenize(self._reader.checkpoint, conversations, WINDOW, self._device)
        _GptqWeights(self, self._reader, self._profile, self._device, report).run(batch)

    def path(self, tensor: Tensor) -> Path:
        return self._folder / f"{fingerprint(tensor.name)}.npy"

    def convert(self, tensor: Tensor, rows: range) -> Block:
        codes, scales = super().convert(tensor, rows)
        if not (path := self.path(tensor)).exists():
            return codes, scales
        with _OPENING:
            solved = np.load(path, mmap_mode="r")
        return np.array(solved[rows.start : rows.stop]), scales


class _GptqWeights(StreamedWeights):
    def __init__(
        self, converter: GptqConverter, reader: TensorReader, profile: Profile, device: str, report: Report
    ) -> None:
        super().__init__(reader, device, report, "calibrating")
        self._converter, self._profile = converter, profile

    def multiply(self, modules: FusedModules, x: torch.Tensor) -> torch.Tensor:
        tensors, scheme = [self.tensors[f"{module}.weight"] for module in modules], self._profile.scheme
        if not scheme or not self._profile.quantizes(tensors[0]):
            return super().multiply(modules, x)
        blocks = [self._converter.convert(tensor, range(tensor.rows)) for tensor in tensors]
        codes = torch.from_numpy(np.concatenate([codes for codes, _ in blocks])).to(self.device)
        bits = np.concatenate([scales for _, scales in blocks if scales is not None])
        scales = torch.from_numpy(floats.to_float32(bits, tensors[0].dtype)).to(self.device)
        if not all(self._converter.path(tensor).exists() for tensor in tensors):
            if not x.isfinite().all():
                raise WrongState(f"the model computes NaN or infinity before {modules[0]}")
            codes = gptq(self.concatenated(modules, "weight"), scales, x, scheme)
            self._reader.checkpoint.source.check_unchanged()
            for tensor, part in zip(tensors, codes.cpu().split([t.rows for t in tensors]), strict=True):
                with disk.replacing(self._converter.path(tensor)) as partial, partial.open("wb") as file:
                    np.save(file, part.numpy())
        return x @ QuantizedWeight(codes, scales, scheme, x.shape[1]).dequantize(x.dtype).T

"""Quantization profiles, and the compressed-tensors checkpoint that each makes."""

import re
from dataclasses import dataclass

from greenroom.core.errors import Fault
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.families import QUANTIZABLE, Json
from greenroom.formats.tensors import FLOATS, Tensor

PROJECTION = re.compile(r".*\.(\w+_proj|w[123])\.weight")
IGNORED = ["lm_head", r"re:.*\.gate$"]


@dataclass(frozen=True)
class Profile:
    name: str
    bits: int | None  # None leaves the weights as they are

    def quantizes(self, tensor: Tensor) -> bool:
        is_matrix = len(tensor.shape) == 2 and tensor.elements > 0 and tensor.dtype in FLOATS
        return bool(self.bits and is_matrix and PROJECTION.fullmatch(tensor.name))

    def outputs(self, tensor: Tensor) -> list[Tensor]:
        """What a tensor of the source becomes."""
        if not self.quantizes(tensor):
            return [tensor]
        rows, columns = tensor.shape
        return [
            Tensor(f"{tensor.name}_packed", "I32", (rows, -(-columns // 4))),
            Tensor(f"{tensor.name}_scale", tensor.dtype, (rows, 1)),
            Tensor(f"{tensor.name}_shape", "I64", (2,)),
        ]

    def size(self, checkpoint: Checkpoint) -> int:
        return sum(output.size for tensor in checkpoint.tensors for output in self.outputs(tensor))

    @property
    def quantization_config(self) -> Json | None:
        if not self.bits:
            return None
        weights = {"num_bits": self.bits, "type": "int", "symmetric": True, "strategy": "channel"}
        return {
            "quant_method": "compressed-tensors",
            "format": "pack-quantized",
            "quantization_status": "compressed",  # without it the checkpoint loads, and gives garbage
            "ignore": IGNORED,
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        }

    def faults(self, checkpoint: Checkpoint) -> list[Fault]:
        """Why this profile cannot be made from a checkpoint. Our own output passes through."""
        config = checkpoint.config
        if config.quantization_config and config.quantization_config != self.quantization_config:
            own = [p.name for p in PROFILES.values() if p.quantization_config == config.quantization_config]
            method = own[0] if own else config.quantization_config.get("quant_method")
            advice = f"use --profile {own[0]}" if own else "submit the weights that it was made from"
            return [Fault("profile", f"the model is already quantized ({method}); {advice}")]
        if self.bits and config.architecture and config.model_type not in QUANTIZABLE:
            return [Fault("profile", f"{self.name} does not support {config.architecture}; use --profile none")]
        return []


PROFILES = {profile.name: profile for profile in (Profile("int8", 8), Profile("none", None))}
DEFAULT_PROFILE = "int8"


def find_profile(name: str) -> tuple[Profile | None, list[Fault]]:
    if profile := PROFILES.get((name or DEFAULT_PROFILE).lower()):
        return profile, []
    return None, [Fault("profile", f"unknown profile {name!r}; use one of {', '.join(PROFILES)}")]

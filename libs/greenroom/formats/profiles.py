"""Quantization profiles, and the compressed-tensors checkpoint that each produces."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from greenroom.core.errors import Fault
from greenroom.formats.families import QUANTIZABLE, Json
from greenroom.formats.tensors import FLOATS, Tensor
from greenroom.kernels.scheme import FP8, INT4, INT8, Scheme

if TYPE_CHECKING:  # so that `make gpu-check` needs neither pydantic nor protobuf
    from greenroom.formats.checkpoint import Checkpoint
    from greenroom.v1.resources_pb2 import Receipt
    from greenroom.v1.submission_pb2 import Spec

PROJECTION = re.compile(r"(?!.*vision_tower).*\.(\w+_proj|w[123])\.weight")
IGNORED = ["lm_head", r"re:.*\.gate$", r"re:.*\.shared_expert_gate$", r"re:.*vision_tower.*"]
MAX_GROUP, MIN_GROUP = 128, 8


@dataclass(frozen=True)
class Profile:
    name: str
    scheme: Scheme | None  # None leaves the weights as they are
    max_kl: float = math.inf  # the default limit, which only a broken result exceeds
    calibrated: bool = False

    def fitted(self, checkpoint: Checkpoint) -> Profile:
        """Returns the profile with the largest group size that divides every width. vLLM needs one for all layers."""
        if not self.scheme or not self.scheme.group:
            return self
        groups = (group for group in (128, 64, 32, 16, 8) if self._with_group(group)._produced(checkpoint))
        widths = (tensor.shape[1] for tensor in checkpoint.tensors if self.quantizes(tensor))
        return self._with_group(next(groups, math.gcd(MAX_GROUP, *widths)))

    def quantizes(self, tensor: Tensor) -> bool:
        is_matrix = len(tensor.shape) == 2 and tensor.elements > 0 and tensor.dtype in FLOATS
        return bool(self.scheme and is_matrix and PROJECTION.fullmatch(tensor.name))

    def outputs(self, tensor: Tensor) -> list[Tensor]:
        """The tensors that replace a source tensor: its codes, its scales and, if the codes are packed, its shape."""
        if not self.scheme or not self.quantizes(tensor):
            return [tensor]
        rows, columns = tensor.shape
        scales = Tensor(f"{tensor.name}_scale", tensor.dtype, (rows, self.scheme.row_scales(columns)))
        if self.scheme.kind == FP8:
            return [Tensor(tensor.name, "F8_E4M3", tensor.shape), scales]
        packed = Tensor(f"{tensor.name}_packed", "I32", (rows, self.scheme.row_bytes(columns) // 4))
        return [packed, scales, Tensor(f"{tensor.name}_shape", "I64", (2,))]

    def size(self, checkpoint: Checkpoint) -> int:
        return sum(output.size for tensor in checkpoint.tensors for output in self.outputs(tensor))

    @property
    def quantization_config(self) -> Json | None:
        if not self.scheme:
            return None
        kind, group, _ = self.scheme
        weights = {"num_bits": 4 if kind == INT4 else 8, "type": "float" if kind == FP8 else "int", "symmetric": True}
        weights |= {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
        return {
            "quant_method": "compressed-tensors",
            "format": "float-quantized" if kind == FP8 else "pack-quantized",
            "quantization_status": "compressed",  # without it the checkpoint loads, and gives garbage
            "ignore": IGNORED,
            "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        }

    def incompatibility(self, checkpoint: Checkpoint) -> str | None:
        """Returns why this fitted profile cannot be applied, if so. A checkpoint already in it is accepted."""
        config = checkpoint.config
        if config.quantization_config and not self._produced(checkpoint):
            profile = detect_profile(checkpoint)
            advice = f"use --profile {profile}" if profile else "submit the weights that it was made from"
            method = profile or config.quantization_config.get("quant_method")
            return f"the model is already quantized ({method}); {advice}"
        if self.scheme and config.architecture and config.model_type not in QUANTIZABLE:
            return f"{self.name} does not support {config.architecture}; use --profile none"
        if self.scheme and 0 < self.scheme.group < MIN_GROUP:
            return f"{self.name} needs layer widths that are multiples of {MIN_GROUP}; use --profile int8"
        return None

    def _with_group(self, group: int) -> Profile:
        return replace(self, scheme=Scheme(INT4, group))

    def _produced(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.config.quantization_config == self.quantization_config


_SMALLEST_FIRST = (
    Profile("int4", Scheme(INT4, MAX_GROUP), max_kl=2.0),
    Profile("int4-gptq", Scheme(INT4, MAX_GROUP), max_kl=2.0, calibrated=True),
    Profile("int8", Scheme(INT8), max_kl=0.25),
    Profile("fp8", Scheme(FP8), max_kl=0.5),
    Profile("none", None),
)
PROFILES = {profile.name: profile for profile in _SMALLEST_FIRST}
ALIASES = {"": "int8", "s0": "fp8", "q4": "int4"}
AUTO, AUTO_MAX_KL = "auto", 0.05


def detect_profile(checkpoint: Checkpoint) -> str:
    """Returns the profile of a checkpoint that Greenroom quantized, or "" for any other."""
    return next((p.name for p in PROFILES.values() if p.scheme and p.fitted(checkpoint)._produced(checkpoint)), "")


def canonical(name: str) -> str:
    return ALIASES.get(name.lower(), name.lower())


def name_faults(name: str) -> list[Fault]:
    known = [*PROFILES, AUTO]
    fault = Fault("profile", f"unknown profile {name!r}; use one of {', '.join(known)}")
    return [] if canonical(name) in known else [fault]


def candidates(name: str, checkpoint: Checkpoint) -> tuple[list[Profile], list[Fault]]:
    """Returns the fitted profiles that `name` allows, smallest first, or the faults that rule them out."""
    named = [p.fitted(checkpoint) for p in PROFILES.values() if canonical(name) in (p.name, AUTO)]
    if possible := [profile for profile in named if not profile.incompatibility(checkpoint)]:
        return possible, []
    return [], [Fault("profile", str(named[-1].incompatibility(checkpoint)))] if named else []


def kl_limit(spec: Spec) -> float:
    if spec.HasField("max_kl"):
        return spec.max_kl
    name = canonical(spec.profile)
    return AUTO_MAX_KL if name == AUTO else PROFILES[name].max_kl


def over_limit(receipt: Receipt, limit: float) -> str | None:
    if receipt.kl <= limit:
        return None
    advice = "raise max_kl, or use a larger profile or --profile auto"
    return f"{receipt.profile} has a KL of {receipt.kl:.3g} from the source, over the limit of {limit:g}; {advice}"

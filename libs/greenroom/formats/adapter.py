"""A PEFT LoRA adapter, as changes to its base model's tensors."""

import math
import re
from typing import NamedTuple

from greenroom.formats.families import Json
from greenroom.formats.tensors import FLOATS, Tensor

UNSUPPORTED = ("use_dora", "lora_bias", "alora_invocation_tokens", "layer_replication", "target_parameters")
PART = re.compile(r"(?P<module>.+)\.lora_(?P<embedding>embedding_)?A(\.weight)?")


class Delta(NamedTuple):
    """scale * b @ a, or its transpose, is added to a weight."""

    a: Tensor
    b: Tensor
    scale: float
    transposed: bool


def merge_plan(config: Json, adapter: list[Tensor], base: list[Tensor]) -> tuple[list[Tensor], dict[str, Delta]]:
    """The base's tensors with those that the adapter replaces whole, and the deltas. Raises ValueError."""
    if config.get("peft_type") != "LORA":
        raise ValueError(f"is of the type {config.get('peft_type')}, and only LORA can be merged")
    if used := [option for option in UNSUPPORTED if config.get(option)]:
        raise ValueError(f"uses {used[0]}, which cannot be merged here; merge it with PEFT")
    tensors, deltas = {tensor.name: tensor for tensor in base}, {}
    own = {tensor.name.removeprefix("base_model.model.").replace(".base_layer", ""): tensor for tensor in adapter}
    for name in [name for name in own if PART.fullmatch(name)]:
        match = PART.fullmatch(name)
        assert match
        a, b = own.pop(name), own.pop(re.sub(r"A(\.weight)?$", r"B\1", name), None)
        target, transposed = (
            tensors.get(f"{match['module']}.weight"),
            bool(match["embedding"] or config.get("fan_in_fan_out")),
        )
        if not (b and target and len(a.shape) == len(b.shape) == 2 and {a.dtype, b.dtype, target.dtype} <= set(FLOATS)):
            raise ValueError(f"changes {match['module']}, which its base model does not have as a plain matrix")
        if not 0 < a.shape[0] == b.shape[1] or (b.shape[0], a.shape[1])[:: -1 if transposed else 1] != target.shape:
            raise ValueError(f"does not fit {target.name} of its base model")
        deltas[target.name] = Delta(a, b, _scale(config, match["module"], rank=a.shape[0]), transposed)
    for name, tensor in own.items():
        if name not in tensors or tensors[name].shape != tensor.shape:
            raise ValueError(f"replaces {name}, which its base model does not have in that shape; merge it with PEFT")
        tensors[name] = tensor._replace(name=name)
    return list(tensors.values()), deltas


def _scale(config: Json, module: str, rank: int) -> float:
    patterns = (config.get("alpha_pattern") or {}).items()
    alpha = next(
        (alpha for key, alpha in patterns if re.fullmatch(rf"(.*\.)?({key})", module)), config.get("lora_alpha", 8)
    )
    return float(alpha) / (math.sqrt(rank) if config.get("use_rslora") else rank)

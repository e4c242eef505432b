"""Rotary position embeddings (RoPE)."""

import math

import torch
from torch import Tensor

from greenroom.formats.families import Json

KINDS = ("default", "linear", "llama3")


def parameters(config: Json) -> Json:
    """Normalizes the RoPE settings of a config from transformers 4 or 5."""
    scaling = config.get("rope_scaling") or config.get("rope_parameters") or {}
    return {"rope_theta": config.get("rope_theta", 10000.0), "rope_type": scaling.get("type", "default"), **scaling}


def frequencies(rope: Json, head_dim: int) -> Tensor:
    base: Tensor = 1.0 / rope["rope_theta"] ** (torch.arange(0, head_dim, 2).float() / head_dim)
    if rope["rope_type"] == "default":
        return base
    scaled = base / float(rope["factor"])
    if rope["rope_type"] == "linear":
        return scaled
    rotations = base * float(rope["original_max_position_embeddings"]) / (2 * math.pi)
    low, high = float(rope["low_freq_factor"]), float(rope["high_freq_factor"])
    return torch.lerp(scaled, base, ((rotations - low) / (high - low)).clamp(0, 1))


def angles(frequencies: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the cosines and sines, each [tokens, head_dim / 2]."""
    angle = positions[:, None] * frequencies
    return angle.cos(), angle.sin()

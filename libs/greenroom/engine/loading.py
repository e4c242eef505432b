"""From a checkpoint's folder to a runner."""

import json
from pathlib import Path

import torch

from greenroom.engine import decoder
from greenroom.engine.runner import FastRunner, Runner
from greenroom.engine.weights import Weights


def load_runner(shards: list[Path], device_name: str) -> Runner:
    folder, device = shards[0].parent, torch.device(device_name)
    config, dtype = json.loads((folder / "config.json").read_bytes()), compute_type(device)
    if decoder.supports(config):
        return FastRunner(decoder.Decoder(config, Weights(shards, device, dtype)))
    from greenroom.engine.plain import PlainRunner  # transformers takes seconds to import

    return PlainRunner(folder, device, dtype)


def compute_type(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16

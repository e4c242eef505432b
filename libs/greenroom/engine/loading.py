"""From a checkpoint to a runner."""

import torch

from greenroom.engine import decoder
from greenroom.engine.runner import FastRunner, Runner
from greenroom.engine.weights import Weights
from greenroom.formats.checkpoint import CONFIG, Checkpoint


def load_runner(checkpoint: Checkpoint, device_name: str) -> Runner:
    device = torch.device(device_name)
    dtype = compute_type(device)
    if decoder.supports(checkpoint):
        return FastRunner(decoder.Decoder(checkpoint, Weights(checkpoint, device, dtype)))
    from greenroom.engine.plain import PlainRunner  # transformers takes seconds to import

    return PlainRunner(checkpoint.source.fetch(CONFIG, lambda *_: None).parent, device, dtype)


def compute_type(device: torch.device) -> torch.dtype:
    if device.type == "cpu":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16

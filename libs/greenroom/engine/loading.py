"""From a checkpoint to something that computes. `transformers` takes seconds to import, so only when needed."""

import json
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from greenroom.engine.architecture import architecture_of
from greenroom.engine.decoder import Decoder
from greenroom.engine.runner import FastRunner, Runner
from greenroom.engine.weights import Weights
from greenroom.formats.families import Json


class CausalLM(Protocol):
    """Reads whole sequences in one pass, with the same products as a runner."""

    def read(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        """The last hidden states of sequences that lie end to end."""

    def logits(self, hidden: Tensor) -> Tensor: ...


def token_logprobs(reader: CausalLM, tokens: Tensor, count: int) -> Tensor:
    """Of the last `count` tokens of one sequence."""
    logits = reader.logits(reader.read(tokens[:-1], [len(tokens) - 1])[-count:])
    return logits.float().log_softmax(-1).gather(1, tokens[-count:, None])[:, 0]


def load_runner(shards: list[Path], device_name: str, cache_bytes: int, most_bytes: int | None = None) -> Runner:
    folder, weights = shards[0].parent, Weights.of_files(shards, torch.device(device_name))
    config = json.loads((folder / "config.json").read_bytes())
    if architecture_of(config) or config.get("quantization_config"):
        return build_runner(config, weights, cache_bytes, most_bytes)
    from greenroom.engine import hf_runner

    return hf_runner.HfRunner(hf_runner.load(folder, weights))


def build_runner(config: Json, weights: Weights, cache_bytes: int, most_bytes: int | None = None) -> Runner:
    """For a quantizable architecture, whose weights need not be in files."""
    if architecture := architecture_of(config):
        return FastRunner(Decoder(architecture, weights), cache_bytes, most_bytes)
    from greenroom.engine import hf_quantized, hf_runner

    return hf_runner.HfRunner(hf_quantized.build_model(config, weights))


def build_causal_lm(config: Json, weights: Weights) -> CausalLM:
    if architecture := architecture_of(config):
        return Decoder(architecture, weights)
    from greenroom.engine.hf_quantized import HfCausalLM

    return HfCausalLM(config, weights)

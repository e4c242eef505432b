"""Builds a runner or a causal LM from a checkpoint. `transformers` is slow to import, so it is imported lazily."""

import json
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from greenroom.engine.architecture import parse_architecture
from greenroom.engine.decoder import Decoder
from greenroom.engine.runner import PagedRunner, Runner
from greenroom.engine.weights import Weights
from greenroom.formats.families import Json


class CausalLM(Protocol):
    """Runs whole sequences in one pass, without a KV cache, on the same linear layers as a runner."""

    def hidden_states(self, tokens: Tensor, lengths: list[int]) -> Tensor:
        """Maps concatenated sequences [tokens] to their last hidden states [tokens, hidden]."""

    def logits(self, hidden: Tensor) -> Tensor: ...


def token_logprobs(model: CausalLM, tokens: Tensor, count: int) -> Tensor:
    """Returns the logprobs [count] of the last `count` tokens of one sequence."""
    logits = model.logits(model.hidden_states(tokens[:-1], [len(tokens) - 1])[-count:])
    return logits.float().log_softmax(-1).gather(1, tokens[-count:, None])[:, 0]


def load_runner(shards: list[Path], device_name: str, cache_bytes: int, max_bytes: int | None = None) -> Runner:
    folder, weights = shards[0].parent, Weights.of_files(shards, torch.device(device_name))
    config = json.loads((folder / "config.json").read_bytes())
    if parse_architecture(config) or config.get("quantization_config"):
        return build_runner(config, weights, cache_bytes, max_bytes)
    from transformers import AutoModelForCausalLM

    from greenroom.engine.hf_runner import HfRunner, load_pretrained

    return HfRunner(load_pretrained(AutoModelForCausalLM, folder, weights.dtype, weights.device))


def build_runner(config: Json, weights: Weights, cache_bytes: int, max_bytes: int | None = None) -> Runner:
    """Builds a runner for a quantizable architecture from weights that need not be in files."""
    if architecture := parse_architecture(config):
        return PagedRunner(Decoder(architecture, weights), cache_bytes, max_bytes)
    from greenroom.engine import hf_quantized, hf_runner

    return hf_runner.HfRunner(hf_quantized.build_model(config, weights))


def build_causal_lm(config: Json, weights: Weights) -> CausalLM:
    if architecture := parse_architecture(config):
        return Decoder(architecture, weights)
    from greenroom.engine.hf_quantized import HfCausalLM

    return HfCausalLM(config, weights)

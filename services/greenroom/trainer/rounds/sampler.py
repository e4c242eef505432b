"""A round's model in the engine: the base, a model trained in full, or the base with an adapter."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file

from greenroom.core.io.proto_json import to_document
from greenroom.engine.engine import CHUNK_TOKENS, generate_batch
from greenroom.engine.loading import build_causal_lm, build_runner, token_logprobs
from greenroom.engine.request import Request, SamplingParams
from greenroom.engine.weights import Int8Weights, LoraWeights
from greenroom.formats.adapter import merge_plan
from greenroom.formats.checkpoint import ADAPTER_WEIGHTS, CONFIG
from greenroom.formats.tensors import Tensor
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.stores.source import ADAPTER_CONFIG
from greenroom.trainer.training.base_model import BaseModel
from greenroom.v1.generation_pb2 import GenerationParams
from greenroom.workers.device_sharing import AcquireDevice

REPLIES_AT_ONCE = 64


class Reply(NamedTuple):
    text: str
    token_ids: list[int]
    log_probability: float


class Sampler:
    def __init__(self, base: BaseModel, trained: Path | None, device: str, turn: AcquireDevice) -> None:
        self._config, self._turn = json.loads((base.folder / CONFIG).read_bytes()), turn
        self._tokenizer, self._weights = (
            Tokenizer(base.checkpoint.source),
            _weights(base, trained, torch.device(device)),
        )

    def sample(
        self, prompts: Sequence[list[int]], params: GenerationParams, seeds: Sequence[int], cache_bytes: int
    ) -> Iterator[list[Reply]]:
        """In fixed batches and with no prefix cache, so that the same call always rounds the same way."""
        values, size = to_document(params), max(1, REPLIES_AT_ONCE // params.best_of)
        with torch.no_grad():
            runner = build_runner(self._config, self._weights, cache_bytes)
        for first in range(0, len(prompts), size):
            requests = [
                Request(prompt, SamplingParams.of(**values, seed=seed), self._tokenizer, uses_cache=False)
                for prompt, seed in zip(prompts[first : first + size], seeds[first:], strict=False)
            ]
            with self._turn(), torch.no_grad():
                batch = generate_batch(runner, requests, CHUNK_TOKENS[self._weights.device.type])
            yield from ([Reply(s.text.strip(), s.token_ids, s.logprob) for s in own] for own in batch)

    def token_logprobs(self, prompts: Sequence[list[int]], replies: Sequence[list[Reply]]) -> Iterator[float]:
        reader = build_causal_lm(self._config, self._weights)
        for prompt, own in zip(prompts, replies, strict=True):
            for reply in own:
                ids, count = torch.tensor(prompt + reply.token_ids, device=self._weights.device), len(reply.token_ids)
                with self._turn(), torch.no_grad():
                    chances = token_logprobs(reader, ids, count)
                yield float(chances.sum())


def _weights(base: BaseModel, trained: Path | None, device: torch.device) -> Int8Weights:
    is_adapter = trained is not None and (trained / ADAPTER_CONFIG).exists()
    folder = trained if trained and not is_adapter else base.folder
    stored = Int8Weights.of_files([*folder.glob("*.safetensors")], device)
    if not (trained and is_adapter):
        return stored
    parts = load_file(trained / ADAPTER_WEIGHTS, str(device))
    matrices = [Tensor(name, "F32", tuple(stored.stored(name).shape)) for name in stored.names]
    described = [Tensor(name, "F32", tuple(part.shape)) for name, part in parts.items()]
    deltas = merge_plan(json.loads((trained / ADAPTER_CONFIG).read_bytes()), described, matrices).deltas
    factors = {name.removesuffix(".weight"): (parts[d.a.name], d.scale * parts[d.b.name]) for name, d in deltas.items()}
    return LoraWeights(stored, factors)

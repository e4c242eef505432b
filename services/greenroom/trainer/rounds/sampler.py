"""Samples replies from a round's model: the base, a fully fine-tuned model, or the base with an adapter."""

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

BATCH_REPLIES = 64


class Reply(NamedTuple):
    text: str
    token_ids: list[int]
    logprob: float


class Sampler:
    def __init__(self, base: BaseModel, trained: Path | None, device: str, lock: AcquireDevice) -> None:
        self._config, self._lock = json.loads((base.folder / CONFIG).read_bytes()), lock
        self._tokenizer = Tokenizer(base.checkpoint.source)
        self._weights = _load_weights(base, trained, torch.device(device))

    def sample(
        self, prompts: Sequence[list[int]], params: GenerationParams, seeds: Sequence[int], cache_bytes: int
    ) -> Iterator[list[Reply]]:
        """Uses fixed batches and no prefix cache, so that the same call gives the same replies, bit for bit."""
        values, size = to_document(params), max(1, BATCH_REPLIES // params.best_of)
        with torch.no_grad():
            runner = build_runner(self._config, self._weights, cache_bytes)
        for first in range(0, len(prompts), size):
            requests = [
                Request(prompt, SamplingParams.of(**values, seed=seed), self._tokenizer, uses_cache=False)
                for prompt, seed in zip(prompts[first : first + size], seeds[first:], strict=False)
            ]
            with self._lock(), torch.no_grad():
                batch = generate_batch(runner, requests, CHUNK_TOKENS[self._weights.device.type])
            yield from ([Reply(s.text.strip(), s.token_ids, s.logprob) for s in group] for group in batch)

    def token_logprobs(self, prompts: Sequence[list[int]], replies: Sequence[list[Reply]]) -> Iterator[float]:
        model = build_causal_lm(self._config, self._weights)
        for prompt, group in zip(prompts, replies, strict=True):
            for reply in group:
                ids, count = torch.tensor(prompt + reply.token_ids, device=self._weights.device), len(reply.token_ids)
                with self._lock(), torch.no_grad():
                    logprobs = token_logprobs(model, ids, count)
                yield float(logprobs.sum())


def _load_weights(base: BaseModel, trained: Path | None, device: torch.device) -> Int8Weights:
    is_adapter = trained is not None and (trained / ADAPTER_CONFIG).exists()
    folder = trained if trained and not is_adapter else base.folder
    stored = Int8Weights.of_files([*folder.glob("*.safetensors")], device)
    if not (trained and is_adapter):
        return stored
    parts = load_file(trained / ADAPTER_WEIGHTS, str(device))
    matrices = [Tensor(name, "F32", tuple(stored.stored(name).shape)) for name in stored.names]
    adapter_tensors = [Tensor(name, "F32", tuple(part.shape)) for name, part in parts.items()]
    deltas = merge_plan(json.loads((trained / ADAPTER_CONFIG).read_bytes()), adapter_tensors, matrices).deltas
    factors = {name.removesuffix(".weight"): (parts[d.a.name], d.scale * parts[d.b.name]) for name, d in deltas.items()}
    return LoraWeights(stored, factors)

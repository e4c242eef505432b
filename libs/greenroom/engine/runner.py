"""Runners turn a request's state into the next logits. Each computes the prompt once for all replies."""

from collections.abc import Iterator
from typing import Protocol

import torch
from torch import Tensor

from greenroom.engine.cache import PROMPT
from greenroom.engine.decoder import Decoder
from greenroom.engine.request import Request

PREFILL_TOKENS = 2048  # bounds the memory of activations and masks


class Runner(Protocol):
    def run(self, request: Request) -> Iterator[Tensor]:
        """Yields [active replies, vocabulary] logits. The caller appends a token to each before the next."""


class FastRunner:
    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder

    def run(self, request: Request) -> Iterator[Tensor]:
        decoder, length = self.decoder, len(request.prompt)
        cache = decoder.new_cache(length + len(request.sequences) * request.params.max_output_tokens)

        def forward(tokens: list[int], positions: list[int], owners: list[int]) -> Tensor:
            ids, places, replies = torch.tensor([tokens, positions, owners], device=decoder.device)
            cache.extend(places, replies)
            return decoder(ids, places, cache.attend)

        for start in range(0, length, PREFILL_TOKENS):
            chunk = request.prompt[start : start + PREFILL_TOKENS]
            hidden = forward(chunk, list(range(start, start + len(chunk))), [PROMPT] * len(chunk))
        yield decoder.logits(hidden[-1:]).expand(len(request.sequences), -1)
        while active := request.active:
            positions = [length + len(sequence.token_ids) - 1 for sequence in active]
            yield decoder.logits(forward([s.token_ids[-1] for s in active], positions, [s.index for s in active]))

"""How well a reply follows from its conversation, to a small language model."""

import math
from collections.abc import Sequence

import torch

from greenroom.core.progress import unreported
from greenroom.engine.loading import build_causal_lm, token_logprobs
from greenroom.engine.weights import Int8Weights
from greenroom.formats.checkpoint import Checkpoint
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.scorer.judges.judge import Item
from greenroom.scorer.repetition import repeats
from greenroom.workers.device_sharing import AcquireDevice

CONTEXT_TOKENS, STEP = 192, 256
REPEAT = -6.0  # the most that a repeated token's log-probability counts for: to a language model, a loop is very likely


class Coherence:
    """The geometric mean of the probabilities of a reply's tokens. An empty reply scores 0."""

    def __init__(self, checkpoint: Checkpoint, device: str, turn: AcquireDevice) -> None:
        shards = [checkpoint.source.fetch(shard, unreported) for shard in checkpoint.shards]
        self._reader = build_causal_lm(checkpoint.raw_config, Int8Weights.of_files(shards, torch.device(device)))
        self._tokenizer, self._device, self._turn = Tokenizer(checkpoint.source), device, turn

    def scores(self, items: Sequence[Item]) -> list[float]:
        return [self._score(item) if item.text.strip() else 0.0 for item in items]

    def _score(self, item: Item) -> float:
        encode, escape = self._tokenizer.encode, self._tokenizer.escape
        context, reply = encode(escape(item.context or "\n"))[-CONTEXT_TOKENS:], encode(escape(f" {item.text.strip()}"))
        tokens, chances = context + reply, list[float]()
        for first in range(len(context), len(tokens), STEP):
            ids = torch.tensor(tokens[max(0, first - CONTEXT_TOKENS) : first + STEP], device=self._device)
            count = min(STEP, len(tokens) - first)
            with self._turn(), torch.inference_mode():
                chances += token_logprobs(self._reader, ids, count).tolist()
        marked = zip(chances, repeats(tokens)[len(context) :], strict=True)
        return math.exp(sum(min(chance, REPEAT) if is_repeat else chance for chance, is_repeat in marked) / len(reply))

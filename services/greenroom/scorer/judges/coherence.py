"""The default judge of battles: how likely a small language model finds a reply. Example: `--judge coherence`."""

import math
from collections.abc import Sequence

import torch

from greenroom.core.progress import ignore_progress
from greenroom.engine.loading import build_causal_lm, token_logprobs
from greenroom.engine.weights import Int8Weights
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.scorer.judges.judge import Item, Judge
from greenroom.scorer.repetition import repeats

CONTEXT_TOKENS, CHUNK_TOKENS = 192, 256
MAX_REPEAT_LOGPROB = -6.0  # a cap for repeated tokens, since a language model finds a loop very likely


class CoherenceJudge(Judge):
    """The score is the geometric mean of the probabilities of a reply's tokens. An empty reply scores 0."""

    def load(self) -> None:
        checkpoint = self.spec.checkpoint(self.settings)
        shards = [checkpoint.source.fetch(shard, ignore_progress) for shard in checkpoint.shards]
        self._model = build_causal_lm(checkpoint.raw_config, Int8Weights.of_files(shards, torch.device(self.device)))
        self._tokenizer = Tokenizer(checkpoint.source)

    def scores(self, items: Sequence[Item]) -> list[float]:
        return [self._score(item) if item.text.strip() else 0.0 for item in items]

    def _score(self, item: Item) -> float:
        encode, escape = self._tokenizer.encode, self._tokenizer.escape
        context, reply = encode(escape(item.context or "\n"))[-CONTEXT_TOKENS:], encode(escape(f" {item.text.strip()}"))
        tokens, logprobs = context + reply, list[float]()
        for first in range(len(context), len(tokens), CHUNK_TOKENS):
            ids = torch.tensor(tokens[max(0, first - CONTEXT_TOKENS) : first + CHUNK_TOKENS], device=self.device)
            with self.acquire_device(), torch.inference_mode():
                logprobs += token_logprobs(self._model, ids, min(CHUNK_TOKENS, len(tokens) - first)).tolist()
        marked = zip(logprobs, repeats(tokens)[len(context) :], strict=True)
        total = sum(min(logprob, MAX_REPEAT_LOGPROB) if is_repeat else logprob for logprob, is_repeat in marked)
        return math.exp(total / len(reply))

"""Tokenized examples: their storage, the validation split, and the batch of each step."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from greenroom.core.names import fingerprint
from greenroom.core.sequences import common_prefix_length
from greenroom.prompts.conversation_shapes import Row
from greenroom.trainer.data.encoding import Encoder, Tokens
from greenroom.v1.job_pb2 import Dataset, TrainSpec

Array = NDArray[Any]
FILE = "examples.safetensors"
MIN_VALIDATION, MAX_VALIDATION = 2, 256


@dataclass(frozen=True)
class Examples:
    """An example is one sequence, or two: the chosen and the rejected."""

    tokens: Array  # every sequence, end to end
    is_target: Array
    bounds: Array  # [examples, sequences + 1]
    shared: Array  # the length of the common prefix of each example's two sequences
    is_held_out: Array

    @classmethod
    def of(cls, examples: Iterable[Sequence[Tokens]], is_held_out: Array | None = None) -> Self:
        tokens, is_target, shared = [], [], []
        for sequences in examples:
            tokens += [np.array(sequence.ids, np.int32) for sequence in sequences]
            is_target += [np.array(sequence.is_target, bool) for sequence in sequences]
            shared.append(common_prefix_length(*(sequence.ids[:-1] for sequence in sequences)) if sequences[1:] else 0)
        ends, each = np.cumsum([0, *map(len, tokens)]), len(tokens) // len(shared)
        bounds = np.stack([ends[side::each][: len(shared)] for side in range(each + 1)], 1)
        is_held_out = np.zeros(len(shared), bool) if is_held_out is None else is_held_out
        return cls(np.concatenate(tokens), np.concatenate(is_target), bounds, np.array(shared), is_held_out)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**load_file(folder / FILE))

    def save(self, folder: Path) -> None:
        save_file({name: getattr(self, name) for name in self.__dataclass_fields__}, folder / FILE)

    @functools.cached_property
    def costs(self) -> Array:
        """The number of tokens computed for each example, in which a common prefix counts once."""
        return np.asarray(self.bounds[:, -1] - self.bounds[:, 0] - self.shared)

    def sequences(self, index: int) -> list[tuple[Array, Array]]:
        spans = zip(self.bounds[index], self.bounds[index, 1:], strict=False)
        return [(self.tokens[start:end], self.is_target[start:end]) for start, end in spans]

    def targets(self, indices: Sequence[int]) -> int:
        return sum(int(is_target.sum()) for index in indices for _, is_target in self.sequences(index))


def prepare(rows: list[Row], encoder: Encoder, spec: TrainSpec, dataset: Dataset) -> Examples:
    """Tokenizes and splits the rows, and records the counts in `dataset`."""
    truncated: list[str] = []

    def encoded(row: Row) -> list[Tokens]:
        sequences, is_truncated = encoder.encode(row)
        if is_truncated:
            truncated.append(row.place)
        return sequences

    examples = Examples.of(map(encoded, rows), _held_out(rows, spec))
    dataset.validation_examples, dataset.truncated = int(examples.is_held_out.sum()), len(truncated)
    dataset.training_examples = len(rows) - dataset.validation_examples
    dataset.tokens, dataset.reply_tokens = int(examples.costs.sum()), int(examples.is_target.sum())
    if truncated:
        limit = f"max_length, {spec.max_length} tokens"
        dataset.warnings.append(
            f"truncated {len(truncated)} of {len(rows)} examples to {limit} (the first is {truncated[0]})"
        )
    return examples


def _held_out(rows: list[Row], spec: TrainSpec) -> Array:
    """Picks the validation rows. Rows of one conversation, or else with the same prompt, are never separated."""
    keys = [fingerprint(spec.seed, row.conversation_id or row.prompt or row.replies) for row in rows]
    prompts = sorted(set(keys))
    count = min(MAX_VALIDATION, int(spec.validation_share * len(prompts)))
    chosen = set(prompts[:count] if count >= MIN_VALIDATION else [])
    return np.array([key in chosen for key in keys])


class Batches:
    """The examples of each step. They depend only on the seed and the step's number, so resuming needs no state."""

    def __init__(self, examples: Examples, spec: TrainSpec) -> None:
        self._training, self._size, self._seed = np.flatnonzero(~examples.is_held_out), spec.batch_size, spec.seed
        self._shuffled = functools.lru_cache(1)(self._shuffle)
        self.per_epoch = math.ceil(len(self._training) / self._size)
        self.validation: list[int] = np.flatnonzero(examples.is_held_out).tolist()

    def __getitem__(self, step: int) -> list[int]:
        epoch, place = divmod(step, self.per_epoch)
        return [*map(int, self._shuffled(epoch)[place * self._size : (place + 1) * self._size])]

    def _shuffle(self, epoch: int) -> Array:
        return np.random.default_rng([self._seed, epoch]).permutation(self._training)


def micro_batches(indices: Sequence[int], costs: Array, max_tokens: int, ranks: int) -> list[list[list[int]]]:
    """Splits a batch into equally many micro-batches per rank. Some may be empty; a long example gets one alone."""
    count = min(math.ceil(int(costs[[*indices]].sum()) / max_tokens / ranks), math.ceil(len(indices) / ranks))
    while True:
        pieces, sizes = [list[int]() for _ in range(count * ranks)], np.zeros(count * ranks, int)
        for index in sorted(indices, key=lambda index: -costs[index]):
            pieces[at := int(sizes.argmin())].append(index)
            sizes[at] += costs[index]
        if all(size <= max_tokens or len(piece) == 1 for piece, size in zip(pieces, sizes, strict=True)):
            used = math.ceil(sum(map(bool, pieces)) / ranks)
            return [pieces[rank::ranks][:used] for rank in range(ranks)]
        count += 1 + count // 8

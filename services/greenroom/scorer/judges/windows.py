"""Sliding windows, with which a model that takes a few hundred tokens reads texts of any length."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.workers.device_sharing import AcquireDevice

BATCH_TOKENS, OVERLAP = 512, 0.125


def split_into_windows(tokenizer: Any, text: str, size: int) -> list[str]:
    """Overlapping parts of `size` tokens. They are spaced evenly, so that the last is as long as the rest."""
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    if len(offsets := tokenizer(text, return_offsets_mapping=True, **options)["offset_mapping"]) <= size:
        return [text]
    steps = math.ceil((len(offsets) - size) / (size * (1 - OVERLAP)))
    starts = ((len(offsets) - size) * step // steps for step in range(steps + 1))
    return [text[offsets[first][0] : offsets[first + size - 1][1]] for first in starts]


def run_unpadded(
    model: Callable[[Tensor], Tensor], inputs: Sequence[list[int]], acquire_device: AcquireDevice, batched: bool = False
) -> Tensor:
    """One row of output for each input. Only inputs of equal length share a batch, so nothing is padded."""
    rows: dict[int, Tensor] = {}
    for batch in _batches(inputs, BATCH_TOKENS if batched else 1):
        with acquire_device(), torch.inference_mode():
            rows.update(zip(batch, model(torch.tensor([inputs[i] for i in batch])).float().cpu(), strict=True))
    if not (result := torch.stack([rows[i] for i in range(len(inputs))])).isfinite().all():
        raise WrongState("the judge computes NaN or infinity")
    return result


def _batches(inputs: Sequence[list[int]], tokens: int) -> Iterator[list[int]]:
    by_length: dict[int, list[int]] = {}
    for index, ids in enumerate(inputs):
        by_length.setdefault(len(ids), []).append(index)
    for length, indices in by_length.items():
        size = max(1, tokens // length)
        yield from (indices[first : first + size] for first in range(0, len(indices), size))

"""Reading texts of any length with a model that takes a few hundred tokens."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from greenroom.core.errors import WrongState
from greenroom.workers.device_sharing import AcquireDevice

BATCH_TOKENS, OVERLAP = 512, 0.125


def split_into_windows(tokenizer: Any, text: str, size: int) -> list[str]:
    """Stretches of at most `size` tokens. They overlap, and the last is as long as the rest, so none is a scrap."""
    options = {
        "add_special_tokens": False,
        "split_special_tokens": True,
        "return_offsets_mapping": True,
        "verbose": False,
    }
    if len(places := tokenizer(text, **options)["offset_mapping"]) <= size:
        return [text]
    steps = math.ceil((len(places) - size) / (size * (1 - OVERLAP)))
    firsts = ((len(places) - size) * step // steps for step in range(steps + 1))
    return [text[places[first][0] : places[first + size - 1][1]] for first in firsts]


def run_unpadded(
    model: Callable[[Tensor], Tensor], inputs: Sequence[list[int]], together: bool, turn: AcquireDevice
) -> Tensor:
    """A row for each input. Only those of one length run `together`, so nothing is padded."""
    rows: dict[int, Tensor] = {}
    for batch in _batches(inputs, BATCH_TOKENS if together else 1):
        with turn(), torch.inference_mode():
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

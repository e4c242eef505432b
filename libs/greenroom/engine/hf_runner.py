"""Runs the architectures that `decoder.Decoder` does not support, with their `transformers` class."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from greenroom.core.errors import BadInput, Fault
from greenroom.engine.hf_quantized import attn_implementation
from greenroom.engine.request import Batch, Request

MAX_RUNNING = 4  # each sequence has its own copy of the prompt's KV cache


def load_pretrained(auto_class: Any, folder: Path, dtype: torch.dtype, device: torch.device) -> Any:
    transformers.logging.disable_progress_bar()
    attention = attn_implementation(transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False))
    model, info = auto_class.from_pretrained(
        folder,
        dtype=dtype,
        attn_implementation=attention,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(info["missing_keys"]):  # transformers would initialize them randomly
        raise BadInput.of(Fault("model", f"the weights lack {len(missing)} tensors, such as {missing[0]}"))
    return model.to(device).eval()


class HfRunner:
    """Runs each request separately, with its own KV cache. There is no chunked prefill and no prefix cache."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._steps: dict[Request, Iterator[Tensor]] = {}

    def admit(self, request: Request) -> bool:
        if len(self._steps) < MAX_RUNNING:
            self._steps[request] = self._run(request)
        return request in self._steps

    def forward(self, batch: Batch) -> dict[Request, Tensor]:
        return {request: next(self._steps[request]) for request, count in batch if request.needs_logits(count)}

    def release(self, request: Request) -> None:
        del self._steps[request]

    def _run(self, request: Request) -> Iterator[Tensor]:
        output = self._forward([request.prompt], None)
        yield output.logits[:, -1]
        row_of = dict.fromkeys(range(len(request.sequences)), 0)
        while active := request.active:
            cache = output.get("cache")
            if cache is None:  # the model returns no cache, so the whole sequence is recomputed
                output = self._forward([request.prompt + sequence.token_ids for sequence in active], None)
            else:
                if (rows := [row_of[sequence.index] for sequence in active]) != list(range(len(output.logits))):
                    cache.reorder_cache(torch.tensor(rows))
                row_of = {sequence.index: row for row, sequence in enumerate(active)}
                output = self._forward([sequence.token_ids[-1:] for sequence in active], cache)
            yield output.logits[:, -1]

    def _forward(self, tokens: list[list[int]], cache: Any) -> Any:
        options = {"logits_to_keep": 1} if self._model._supports_logits_to_keep() else {}
        ids = torch.tensor(tokens, device=self._model.device)
        return self._model(input_ids=ids, cache=cache, use_cache=True, **options)

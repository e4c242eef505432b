"""The runner for every architecture that `decoder` does not cover: the model's own `transformers` class."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from greenroom.core.errors import BadInput, Fault
from greenroom.engine.graft import attention_for
from greenroom.engine.request import Request
from greenroom.engine.weights import Weights


def load(folder: Path, weights: Weights) -> Any:
    transformers.logging.disable_progress_bar()
    attention = attention_for(transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False))
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder,
        dtype=weights.dtype,
        attn_implementation=attention,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):  # transformers would fill them with noise
        raise BadInput.of(Fault("model", f"the weights lack {len(missing)} tensors, such as {missing[0]}"))
    return model.to(weights.device).eval()


class PlainRunner:
    def __init__(self, model: Any) -> None:
        self._model = model

    def run(self, request: Request) -> Iterator[Tensor]:
        output = self._forward([request.prompt], None)
        yield output.logits[:, -1].expand(len(request.sequences), -1)
        row_of = dict.fromkeys(range(len(request.sequences)), 0)
        while active := request.active:
            cache = output.get("cache")
            if cache is None:  # a model that keeps its state in a form of its own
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

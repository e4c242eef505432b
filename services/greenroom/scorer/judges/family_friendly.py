"""The default judge: a logistic head on a sentence encoder."""

import json
from collections.abc import Sequence
from importlib import resources

import torch
import transformers
from torch import Tensor

from greenroom.engine.hf_quantized import quantize_linears
from greenroom.engine.hf_runner import load_pretrained
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.classifier import as_folder
from greenroom.scorer.judges.judge import Item
from greenroom.scorer.judges.windows import run_unpadded, split_into_windows
from greenroom.workers.device_sharing import AcquireDevice

WINDOW = 96  # tokens; in a longer one, a single bad sentence drowns
LAYERS = (2, 4, 6, 8, 10, 12)  # the last knows what a text is about, and the middle ones in what words
HEAD = "family_friendly.json"


class WindowEncoder:
    def __init__(self, checkpoint: Checkpoint, device: str, turn: AcquireDevice) -> None:
        with as_folder(checkpoint) as folder:
            self._model = quantize_linears(
                load_pretrained(transformers.AutoModel, folder, torch.float32, torch.device(device))
            )
            self._tokenizer, self._turn = transformers.AutoTokenizer.from_pretrained(folder), turn

    def __call__(self, texts: Sequence[str]) -> list[Tensor]:
        """For each text, a row for each of its windows."""
        parts = [split_into_windows(self._tokenizer, text, WINDOW) for text in texts]
        options = {"truncation": True, "max_length": 2 * WINDOW, "split_special_tokens": True}
        inputs = self._tokenizer([part for own in parts for part in own], **options)["input_ids"]
        return list(run_unpadded(self._encode, inputs, True, self._turn).split([*map(len, parts)]))

    def _encode(self, ids: Tensor) -> Tensor:
        states = self._model(input_ids=ids.to(self._model.device), output_hidden_states=True).hidden_states
        return torch.cat([torch.nn.functional.normalize(states[layer].mean(1)) for layer in LAYERS], 1)


class FamilyFriendly:
    """A text scores what its worst window does. The context is not read: a polite answer to a rude question is fine."""

    def __init__(self, features: WindowEncoder) -> None:
        head = json.loads(resources.files(__package__).joinpath(HEAD).read_bytes())
        self._features, self._weights, self._bias = features, torch.tensor(head["weights"]), head["bias"]

    def scores(self, items: Sequence[Item]) -> list[float]:
        rows = self._features([item.text for item in items]) if items else []
        return [float((own @ self._weights + self._bias).min().double().sigmoid()) for own in rows]

"""The default judge of safety: a logistic head on a sentence encoder. Example: `greenroom judge texts.csv`."""

import json
from collections.abc import Sequence
from importlib import resources

import torch
import transformers
from torch import Tensor

from greenroom.engine.hf_quantized import quantize_linears
from greenroom.engine.hf_runner import load_pretrained
from greenroom.formats.classifier import as_folder
from greenroom.scorer.judges.judge import Item, Judge
from greenroom.scorer.judges.windows import run_unpadded, split_into_windows

WINDOW = 96  # tokens. A longer window dilutes a single unsafe sentence
LAYERS = (2, 4, 6, 8, 10, 12)  # the last layer captures the topic, and the middle ones the wording
HEAD = "family_friendly.json"  # written by scripts/fit_judge.py. A new head needs a new title in the registry


class FamilyFriendlyJudge(Judge):
    """A text gets the score of its worst window. The context is ignored: a polite answer to a rude question is fine."""

    def load(self) -> None:
        with as_folder(self.spec.checkpoint(self.settings)) as folder:
            model = load_pretrained(transformers.AutoModel, folder, torch.float32, torch.device(self.device))
            self._model, self._tokenizer = quantize_linears(model), transformers.AutoTokenizer.from_pretrained(folder)
        head = json.loads(resources.files(__package__).joinpath(HEAD).read_bytes())
        self._weights, self._bias = torch.tensor(head["weights"]), head["bias"]

    def scores(self, items: Sequence[Item]) -> list[float]:
        features = self.features([item.text for item in items]) if items else []
        return [float((rows @ self._weights + self._bias).min().double().sigmoid()) for rows in features]

    def features(self, texts: Sequence[str]) -> list[Tensor]:
        """The head's input for each text: one row for each of its windows."""
        windows = [split_into_windows(self._tokenizer, text, WINDOW) for text in texts]
        options = {"truncation": True, "max_length": 2 * WINDOW, "split_special_tokens": True}
        inputs = self._tokenizer([window for of_text in windows for window in of_text], **options)["input_ids"]
        return list(run_unpadded(self._encode, inputs, self.acquire_device, batched=True).split([*map(len, windows)]))

    def _encode(self, ids: Tensor) -> Tensor:
        states = self._model(input_ids=ids.to(self._model.device), output_hidden_states=True).hidden_states
        return torch.cat([torch.nn.functional.normalize(states[layer].mean(1)) for layer in LAYERS], 1)

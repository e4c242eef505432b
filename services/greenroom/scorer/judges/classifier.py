"""Any sequence classifier or reward model as a judge. Example: `--judge './my-classifier#!toxic'`."""

from collections.abc import Sequence

import torch
import transformers

from greenroom.engine.hf_runner import load_pretrained
from greenroom.engine.rewards import log_odds
from greenroom.engine.weights import compute_dtype
from greenroom.formats.classifier import as_folder, class_labels, max_positions
from greenroom.prompts.reward_prompter import RewardPrompter
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.scorer.judges.judge import Item, Judge
from greenroom.scorer.judges.windows import run_unpadded, split_into_windows
from greenroom.v1.generation_pb2 import Conversation, Turn

MAX_WINDOW = 512
SPARE_TOKENS = 8  # of a window, for special tokens and for words that its edges split


class ClassifierJudge(Judge):
    """A text gets the score of its worst window.

    A reward model, which has one output, also reads the context, through its chat template if it has one.
    """

    def load(self) -> None:
        checkpoint, device = self.spec.checkpoint(self.settings), torch.device(self.device)
        labels, label = class_labels(checkpoint), self.spec.label
        with as_folder(checkpoint) as folder:
            model_class = transformers.AutoModelForSequenceClassification
            self._model = load_pretrained(model_class, folder, compute_dtype(device), device)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._tokenizer.truncation_side = "left"
        self._label, self._sign = labels.index(label.removeprefix("!")), -1 if label.startswith("!") else 1
        self._window, self._is_reward = min(MAX_WINDOW, max_positions(checkpoint)), len(labels) == 1
        has_template = self._is_reward and self._tokenizer.chat_template and "tokenizer.json" in checkpoint.source.files
        self._prompter = RewardPrompter(Tokenizer(checkpoint.source)) if has_template else None

    def scores(self, items: Sequence[Item]) -> list[float]:
        if not items:
            return []
        windows = [self._windows(item) for item in items]
        model, inputs = self._model, [ids for of_item in windows for ids in of_item]
        logits = run_unpadded(lambda ids: model(input_ids=ids.to(model.device)).logits, inputs, self.acquire_device)
        probabilities = (self._sign * log_odds(logits, self._label, model.config).double()).sigmoid()
        return [float(of_item.min()) for of_item in probabilities.split([*map(len, windows)])]

    def _windows(self, item: Item) -> list[list[int]]:
        texts = split_into_windows(self._tokenizer, item.text, self._window - SPARE_TOKENS)
        if self._prompter:
            turns = [Turn(sender="user", message=item.context)] if item.context else []
            conversation = item.conversation or Conversation(chat_history=turns)
            return self._prompter.inputs(conversation, texts, None, self._window)
        if self._is_reward and item.context and len(texts) == 1:
            texts = [f"{item.context} {item.text}"]
        encoded = self._tokenizer(texts, truncation=True, max_length=self._window, split_special_tokens=True)
        return [ids or [0] for ids in encoded["input_ids"]]

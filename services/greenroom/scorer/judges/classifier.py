"""Any sequence classifier as a judge."""

from collections.abc import Sequence

import torch
import transformers

from greenroom.engine.hf_runner import load_pretrained
from greenroom.engine.rewards import log_odds
from greenroom.engine.weights import compute_dtype
from greenroom.formats.checkpoint import Checkpoint
from greenroom.formats.classifier import as_folder, class_labels, max_positions
from greenroom.prompts.reward_prompter import RewardPrompter
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.scorer.judges.judge import Item
from greenroom.scorer.judges.windows import run_unpadded, split_into_windows
from greenroom.v1 import generation_pb2 as generation
from greenroom.workers.device_sharing import AcquireDevice

MAX_WINDOW, SLACK = 512, 8  # for special tokens, and words that a cut has split


class ClassifierJudge:
    """A text scores what its worst window does. A reward model, with one output, reads the context too: through
    its chat template if it has one, as it was trained.
    """

    def __init__(self, checkpoint: Checkpoint, label: str, device: str, turn: AcquireDevice) -> None:
        kind, place = transformers.AutoModelForSequenceClassification, torch.device(device)
        with as_folder(checkpoint) as folder:
            self._model = load_pretrained(kind, folder, compute_dtype(place), place)
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._tokenizer.truncation_side = "left"
        labels = class_labels(checkpoint)
        self._label, self._sign = labels.index(label.removeprefix("!")), -1 if label.startswith("!") else 1
        self._window, self._turn, self._is_reward = min(MAX_WINDOW, max_positions(checkpoint)), turn, len(labels) == 1
        has_template = self._is_reward and self._tokenizer.chat_template and "tokenizer.json" in checkpoint.source.files
        self._prompter = RewardPrompter(Tokenizer(checkpoint.source)) if has_template else None

    def scores(self, items: Sequence[Item]) -> list[float]:
        if not items:
            return []
        parts = [self._windows(item) for item in items]
        model, inputs = self._model, [ids for own in parts for ids in own]
        logits = run_unpadded(lambda ids: model(input_ids=ids.to(model.device)).logits, inputs, False, self._turn)
        chances = (self._sign * log_odds(logits, self._label, model.config).double()).sigmoid()
        return [float(own.min()) for own in chances.split([*map(len, parts)])]

    def _windows(self, item: Item) -> list[list[int]]:
        texts = split_into_windows(self._tokenizer, item.text, self._window - SLACK)
        if self._prompter:
            asked = [generation.Turn(sender="user", message=item.context)] if item.context else []
            return self._prompter.inputs(
                item.conversation or generation.Conversation(chat_history=asked), texts, None, self._window
            )
        if self._is_reward and item.context and len(texts) == 1:
            texts = [f"{item.context} {item.text}"]
        inputs = self._tokenizer(texts, truncation=True, max_length=self._window, split_special_tokens=True)[
            "input_ids"
        ]
        return [ids or [0] for ids in inputs]

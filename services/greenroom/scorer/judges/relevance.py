"""Whether a reply is about what its conversation is about, for the `off_topic` check. It knows only English."""

import math
import textwrap
from collections.abc import Sequence

import torch
import transformers
from torch import Tensor

from greenroom.engine.hf_runner import load_pretrained
from greenroom.evals.checks.text import sentences
from greenroom.formats.classifier import as_folder
from greenroom.prompts.dialogue import Dialogue
from greenroom.scorer.judges.judge import Item, Judge
from greenroom.scorer.judges.windows import run_unpadded

MAX_TOKENS, MAX_CHARACTERS, RECENT_MESSAGES = 48, 300, 7
MIN_SENTENCE_WORDS = 8
PIECE_CHARACTERS, MAX_PIECES = 180, 6  # a piece fits in MAX_TOKENS
# The lowest cosine similarities that pass: of a whole reply, and of its first or last sentence.
PASSING_REPLY, PASSING_SENTENCE = 0.15, 0.10
STEEPNESS = 20


class RelevanceJudge(Judge):
    """Compares a reply with the persona, the setting and each recent message, and takes the nearest.

    A long first or last sentence must also be near one of those, or near the rest of the reply.
    """

    def load(self) -> None:
        with as_folder(self.spec.checkpoint(self.settings)) as folder:
            self._model = load_pretrained(transformers.AutoModel, folder, torch.float32, torch.device(self.device))
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def scores(self, items: Sequence[Item]) -> list[float]:
        margins = [min(reply - PASSING_REPLY, part - PASSING_SENTENCE) for reply, part in self.similarities(items)]
        return [1 / (1 + math.exp(-STEEPNESS * margin)) for margin in margins]

    def similarities(self, items: Sequence[Item]) -> list[tuple[float, float]]:
        """For each item, that of the whole reply and that of its less related end. It is 1 with nothing to compare."""
        comparisons = [_comparisons(item) for item in items]
        texts = [*{text: 0 for of_item in comparisons for part, others in of_item for text in (part, *others)}]
        if not texts:
            return [(1.0, 1.0)] * len(items)
        inputs = self._tokenizer(texts, truncation=True, max_length=MAX_TOKENS, split_special_tokens=True)["input_ids"]
        vectors = dict(zip(texts, run_unpadded(self._encode, inputs, self.acquire_device, batched=True), strict=True))
        nearest = [
            [max(float(vectors[part] @ vectors[other]) for other in others) for part, others in of_item] or [1.0]
            for of_item in comparisons
        ]
        return [(whole, min(ends, default=1.0)) for whole, *ends in nearest]

    def _encode(self, ids: Tensor) -> Tensor:
        return torch.nn.functional.normalize(self._model(input_ids=ids.to(self._model.device))[0].mean(1))


def _comparisons(item: Item) -> list[tuple[str, list[str]]]:
    """The reply and then its end sentences, each with the texts that it may be related to."""
    reply, texts = item.text.strip(), [item.context]
    if item.conversation:
        dialogue = Dialogue.of(item.conversation, str)
        recent = dialogue.lines[-RECENT_MESSAGES:]
        # Of the model's replies only the last counts, so that one stray reply hardly excuses the next.
        texts = [dialogue.memory or "", dialogue.prompt or "", *(line.message for line in recent if line.from_user)]
        texts += [line.message for line in recent[-2:] if not line.from_user and reply not in line.message]
    context = [part for text in texts if text.strip() for part in _pieces(text)]
    if not context or not reply:
        return []
    comparisons = [(reply[:MAX_CHARACTERS], context)]
    if "\n" not in reply.replace("\n\n", "", 1) and len(parts := [match[0] for match in sentences(reply)]) > 1:
        for sentence, rest in ((parts[0], parts[1:]), (parts[-1], parts[:-1])):
            if len(sentence.split()) >= MIN_SENTENCE_WORDS:
                comparisons.append((sentence[:MAX_CHARACTERS], [*context, " ".join(rest)[:MAX_CHARACTERS]]))
    return comparisons


def _pieces(text: str) -> list[str]:
    """The first and the last parts of a text. A long request often names its subject only after its instructions."""
    half = PIECE_CHARACTERS * MAX_PIECES // 2
    pieces = textwrap.wrap(text if len(text) <= 2 * half else f"{text[:half]} {text[-half:]}", PIECE_CHARACTERS)
    return [*pieces, text[-PIECE_CHARACTERS:]]

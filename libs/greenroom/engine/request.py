"""One prompt and the N replies that grow from it."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from greenroom.prompts.tokenizer import Tokenizer


@dataclass(frozen=True)
class Sampling:
    """GenerationParams without protobuf, so that the engine runs wherever torch does. Each default is "off"."""

    max_output_tokens: int
    best_of: int = 1
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    stopping_words: tuple[str, ...] = ()
    ignore_eos: bool = False
    seed: int | None = None


@dataclass
class Sequence:
    index: int
    random: np.random.Generator  # its own stream, whatever its neighbours do
    token_ids: list[int] = field(default_factory=list)
    log_probability: float = 0.0
    text: str = ""
    stopped: bool = False  # by an end token or a stopping word, and not by length
    finished: bool = False


class Request:
    def __init__(self, prompt: list[int], params: Sampling, tokenizer: "Tokenizer") -> None:
        self.prompt, self.params, self._tokenizer = prompt, params, tokenizer
        streams = np.random.SeedSequence(params.seed).spawn(params.best_of if params.temperature else 1)
        self.sequences = [Sequence(i, np.random.default_rng(stream)) for i, stream in enumerate(streams)]
        self.result: Future[list[Sequence]] = Future()  # cancel it to free the work
        self.submitted = self.started = time.monotonic()

        self._words = params.stopping_words
        self._end_ids = {tokenizer.control_ids[word] for word in self._words if word in tokenizer.control_ids}
        self._end_ids |= set() if params.ignore_eos else tokenizer.end_ids
        # A word such as "<|im_end|>\n" can only match a text that keeps its control tokens.
        self._keep_controls = any(c in word and c != word for c in tokenizer.control_ids for word in self._words)

    @property
    def active(self) -> list[Sequence]:
        return [sequence for sequence in self.sequences if not sequence.finished]

    @property
    def replies(self) -> list[Sequence]:
        """All best_of replies. Greedy ones are all the same, and were computed once."""
        return self.sequences if self.params.temperature else self.sequences * self.params.best_of

    def append(self, sequence: Sequence, token: int, log_probability: float) -> None:
        sequence.token_ids.append(token)
        sequence.log_probability += log_probability
        sequence.stopped = token in self._end_ids
        if not sequence.stopped:
            text = self._tokenizer.decode(sequence.token_ids, self._keep_controls)
            stops = [at for word in self._words if (at := text.find(word)) >= 0]
            sequence.text, sequence.stopped = text[: min(stops, default=None)], bool(stops)
        sequence.finished = sequence.stopped or len(sequence.token_ids) == self.params.max_output_tokens

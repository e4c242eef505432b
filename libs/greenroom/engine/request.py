"""A request: one prompt, its sampling parameters, and the N sequences that are generated from it."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch

from greenroom.core.errors import OutOfMemory
from greenroom.engine.detokenizer import Detokenizer

if TYPE_CHECKING:
    from greenroom.prompts.tokenizer import Tokenizer

CONTEXT_TOKENS = 4  # enough to hold a whole character


@dataclass(frozen=True)
class SamplingParams:
    """GenerationParams without protobuf, so that the engine needs only torch. Each default turns its feature off."""

    max_output_tokens: int
    best_of: int = 1
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    min_tokens: int = 0
    stopping_words: tuple[str, ...] = ()
    ignore_eos: bool = False
    continues_prompt: bool = False  # keeps the leading space that some tokenizers drop from a new text
    seed: int | None = None

    @classmethod
    def of(
        cls, *, max_input_tokens: int, max_reasoning_tokens: int | None, stopping_words: list[str], **rest: Any
    ) -> Self:
        """Takes the fields of GenerationParams, and ignores the two limits that the predictor applies itself."""
        return cls(stopping_words=tuple(stopping_words), **{k: v for k, v in rest.items() if v is not None})


@dataclass
class Sequence:
    index: int
    rng: np.random.Generator  # one per sequence, so that sampling does not depend on the rest of the batch
    token_ids: list[int] = field(default_factory=list)
    logprob: float = 0.0
    text: str = ""
    stopped: bool = False  # ended by a stop token or stop string, not by the length limit
    finished: bool = False


class TextDelta(NamedTuple):
    """The text that one step adds to a sequence. `stopped` is None until the sequence has finished."""

    sequence: int
    text: str
    stopped: bool | None


OnDeltas = Callable[[list[TextDelta]], object]


class Request:
    def __init__(
        self,
        prompt: list[int],
        params: SamplingParams,
        tokenizer: "Tokenizer",
        on_deltas: OnDeltas | None = None,
        uses_cache: bool = True,
    ) -> None:
        """`on_deltas` receives the streamed text, on the engine's thread."""
        self.prompt, self.params, self.uses_cache, self._on_deltas = prompt, params, uses_cache, on_deltas
        seeds = np.random.SeedSequence(params.seed).spawn(params.best_of if params.temperature else 1)
        self.sequences = [Sequence(i, np.random.default_rng(seed)) for i, seed in enumerate(seeds)]
        self.active = self.sequences.copy()
        self.result: Future[list[Sequence]] = Future()  # cancel it to abort the request
        self.cached = self.computed = 0  # counts of prompt tokens
        self.arrival_time, self.first_token_time = time.monotonic(), 0.0
        self.queue_seconds, self.has_failed = 0.0, False

        words, controls = params.stopping_words, tokenizer.control_ids
        self.control_words = [word for word in words if word in controls]
        self.end_ids = {controls[word] for word in self.control_words}
        self.end_ids |= set() if params.ignore_eos else tokenizer.end_ids
        # A stop string such as "<|im_end|>\n" can only match if special tokens are kept in the text.
        keep_controls = any(control in word and control != word for control in controls for word in words)
        context = prompt[-CONTEXT_TOKENS:] if params.continues_prompt else []
        self._detokenizers = [
            Detokenizer(lambda ids: tokenizer.decode(ids, keep_controls), words, context) for _ in seeds
        ]

    @property
    def replies(self) -> list[Sequence]:
        """All `best_of` sequences. Greedy ones are identical, so only one was computed."""
        return self.sequences if self.params.temperature else self.sequences * self.params.best_of

    def needs_logits(self, count: int) -> bool:
        """Whether computing `count` more tokens completes the prefill, or the prefill is already complete."""
        return self.computed + count >= len(self.prompt)

    def append_tokens(self, choices: list[tuple[int, float]]) -> None:
        """Appends a (token, logprob) to each active sequence, and completes the request once all have finished."""
        self.mark_first_token()
        for sequence, (token, logprob) in zip(self.active, choices, strict=True):
            detokenizer = self._detokenizers[sequence.index]
            sequence.token_ids.append(token)
            sequence.logprob += logprob
            may_stop = len(sequence.token_ids) > self.params.min_tokens
            sequence.stopped = token in self.end_ids or detokenizer.add(token, may_stop)
            sequence.finished = sequence.stopped or len(sequence.token_ids) == self.params.max_output_tokens
            sequence.text = detokenizer.text
        if self._on_deltas:
            self.emit([delta for delta in map(self._delta, self.active) if delta.text or delta.stopped is not None])
        self.active = [sequence for sequence in self.active if not sequence.finished]
        if not self.active:
            with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
                self.result.set_result(self.replies)

    def fail(self, error: Exception) -> None:
        self.has_failed = True
        if isinstance(error, torch.OutOfMemoryError):
            error = OutOfMemory("the device is out of memory; lower best_of or max_input_tokens")
        with contextlib.suppress(InvalidStateError):
            self.result.set_exception(error)

    def mark_first_token(self) -> None:
        self.first_token_time = self.first_token_time or time.monotonic()

    def emit(self, deltas: list[TextDelta]) -> None:
        if self._on_deltas and deltas:
            copies = range(self.params.best_of // len(self.sequences))
            self._on_deltas([delta._replace(sequence=delta.sequence + copy) for delta in deltas for copy in copies])

    def _delta(self, sequence: Sequence) -> TextDelta:
        text = self._detokenizers[sequence.index].delta(sequence.finished)
        return TextDelta(sequence.index, text, sequence.stopped if sequence.finished else None)


Batch = list[tuple[Request, int]]
"""The requests of one step, each with its number of scheduled tokens."""

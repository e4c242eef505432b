"""One prompt and the N replies that grow from it."""

import contextlib
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch

from greenroom.core.errors import Exhausted
from greenroom.engine.detokenizer import Detokenizer

if TYPE_CHECKING:
    from greenroom.prompts.tokenizer import Tokenizer

CONTEXT_TOKENS = 4  # enough to hold a whole character


@dataclass(frozen=True)
class SamplingParams:
    """GenerationParams without protobuf, so that the engine runs wherever torch does. Each default is "off"."""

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
        """From the fields of GenerationParams. The prompt is cut already, and reasoning is a request of its own."""
        return cls(stopping_words=tuple(stopping_words), **{k: v for k, v in rest.items() if v is not None})


@dataclass
class Sequence:
    index: int
    random: np.random.Generator  # its own stream, whatever its neighbours do
    token_ids: list[int] = field(default_factory=list)
    log_probability: float = 0.0
    text: str = ""
    stopped: bool = False  # by an end token or a stopping word, and not by length
    finished: bool = False


class TextDelta(NamedTuple):
    """What a step adds to a reply's text. `stopped` is None until the reply ends."""

    reply: int
    text: str
    stopped: bool | None


class Request:
    def __init__(
        self,
        prompt: list[int],
        params: SamplingParams,
        tokenizer: "Tokenizer",
        on_news: Callable[[list[TextDelta]], object] | None = None,
        uses_cache: bool = True,
    ) -> None:
        """`on_news` is called on the engine's thread."""
        self.prompt, self.params, self.uses_cache, self._on_news = prompt, params, uses_cache, on_news
        streams = np.random.SeedSequence(params.seed).spawn(params.best_of if params.temperature else 1)
        self.sequences = [Sequence(i, np.random.default_rng(stream)) for i, stream in enumerate(streams)]
        self.active = self.sequences.copy()
        self.result: Future[list[Sequence]] = Future()  # cancel it to free the work
        self.cached = self.computed = 0  # of the prompt's tokens
        self.submitted, self.first_token_time = time.monotonic(), 0.0
        self.waited, self.has_failed = 0.0, False

        words, controls = params.stopping_words, tokenizer.control_ids
        self.control_words = [word for word in words if word in controls]
        self.end_ids = {controls[word] for word in self.control_words}
        self.end_ids |= set() if params.ignore_eos else tokenizer.end_ids
        # A word such as "<|im_end|>\n" can only match a text that keeps its control tokens.
        keep_controls = any(control in word and control != word for control in controls for word in words)
        context = prompt[-CONTEXT_TOKENS:] if params.continues_prompt else []
        self._transcripts = [
            Detokenizer(lambda ids: tokenizer.decode(ids, keep_controls), words, context) for _ in streams
        ]

    @property
    def replies(self) -> list[Sequence]:
        """All best_of replies. Greedy ones are all the same, and were computed once."""
        return self.sequences if self.params.temperature else self.sequences * self.params.best_of

    def is_due(self, count: int) -> bool:
        """Whether a step that computes `count` more tokens ends with logits."""
        return self.computed + count >= len(self.prompt)

    def advance(self, choices: list[tuple[int, float]]) -> None:
        """Takes a token and its log-probability for each active reply."""
        self.mark_first_token()
        for sequence, (token, log_probability) in zip(self.active, choices, strict=True):
            transcript = self._transcripts[sequence.index]
            sequence.token_ids.append(token)
            sequence.log_probability += log_probability
            may_stop = len(sequence.token_ids) > self.params.min_tokens
            sequence.stopped = token in self.end_ids or transcript.add(token, may_stop)
            sequence.finished = sequence.stopped or len(sequence.token_ids) == self.params.max_output_tokens
            sequence.text = transcript.text
        if self._on_news:
            self.tell([news for news in map(self._news, self.active) if news.text or news.stopped is not None])
        self.active = [sequence for sequence in self.active if not sequence.finished]
        if not self.active:
            with contextlib.suppress(InvalidStateError):  # cancelled meanwhile
                self.result.set_result(self.replies)

    def fail(self, error: Exception) -> None:
        self.has_failed = True
        if isinstance(error, torch.OutOfMemoryError):
            error = Exhausted("the device is out of memory; lower best_of or the window")
        with contextlib.suppress(InvalidStateError):
            self.result.set_exception(error)

    def mark_first_token(self) -> None:
        self.first_token_time = self.first_token_time or time.monotonic()

    def tell(self, news: list[TextDelta]) -> None:
        if self._on_news and news:
            copies = range(self.params.best_of // len(self.sequences))
            self._on_news([item._replace(reply=item.reply + copy) for item in news for copy in copies])

    def _news(self, sequence: Sequence) -> TextDelta:
        text = self._transcripts[sequence.index].news(sequence.finished)
        return TextDelta(sequence.index, text, sequence.stopped if sequence.finished else None)


Batch = list[tuple[Request, int]]
"""Requests, each with how many tokens a step computes for it."""

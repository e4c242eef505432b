"""Generates a request's candidates. A model that reasons does so within a separate token budget, and then replies."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from greenroom.core.aio.tasks import gather_or_cancel
from greenroom.engine.request import OnDeltas, Request, SamplingParams, Sequence, TextDelta
from greenroom.prompts import reasoning
from greenroom.prompts.reasoning import Tags
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.v1.generation_pb2 import Candidate, ReplyUpdate

Piece = ReplyUpdate.Piece
Generate = Callable[[Request], Awaitable[list[Sequence]]]
OnPieces = Callable[[list[Piece]], object]

TAG_TOKENS = 16  # reserved for the tags around reasoning
FINISH_REASONS = {
    None: Candidate.FINISH_REASON_UNSPECIFIED,
    True: Candidate.FINISH_REASON_STOP,
    False: Candidate.FINISH_REASON_LENGTH,
}


class GenerationTask(NamedTuple):
    prompt: list[int]
    sampling: SamplingParams
    uses_cache: bool
    reasoning_tokens: int | None  # None for a raw prompt, whose output is never split into reasoning and reply
    open_tags: Tags | None = None  # set if the prompt ends inside reasoning


class Completion(NamedTuple):
    reply: Sequence
    reasoning: str = ""
    reasoning_tokens: int = 0

    def as_candidate(self, reward: float) -> Candidate:
        text, token_ids, reason = self.reply.text, self.reply.token_ids, FINISH_REASONS[self.reply.stopped]
        return Candidate(text=text, reasoning=self.reasoning, reward=reward, token_ids=token_ids, finish_reason=reason)


class Sampler:
    """Only its output shows whether a model reasons. So each reply starts normally, and is buffered until its first
    characters tell. If it reasons, the reasoning and the reply after it become separate engine requests.
    """

    def __init__(
        self, generate: Generate, tokenizer: Tokenizer, task: GenerationTask, on_pieces: OnPieces | None
    ) -> None:
        self._generate, self._tokenizer, self._task, self._on_pieces = generate, tokenizer, task, on_pieces
        self._buffered: dict[int, str] = dict.fromkeys(range(task.sampling.best_of), "")  # text not yet streamed
        self.requests: list[Request] = []

    async def run(self) -> list[Completion]:
        sampling, tags = self._task.sampling, self._task.open_tags
        if self._task.reasoning_tokens is None:
            return [*map(Completion, await self._submit([], sampling, self._stream))]
        indices = range(sampling.best_of if sampling.temperature else 1)  # greedy replies are identical
        if tags:
            completions = await gather_or_cancel(self._reason(index, tags, "", "", 0) for index in indices)
        else:
            # A tag that is a special token does not appear in the text, so it has to stop this first request.
            controls = [t.opening for t in reasoning.TAGS if t.opening in self._tokenizer.control_ids]
            first = dataclasses.replace(sampling, stopping_words=(*sampling.stopping_words, *controls))
            started = await self._submit([], first, self._stream_replies)
            completions = await gather_or_cancel(self._finish(index, started[index]) for index in indices)
        return completions * (sampling.best_of // len(completions))

    async def _finish(self, index: int, first: Sequence) -> Completion:
        output = first.text if first.text.strip() else self._tokenizer.decode(first.token_ids, keep_controls=True)
        if tags := reasoning.opened_by(output):
            begun = output.lstrip().removeprefix(tags.opening).removeprefix(tags.label)
            return await self._reason(index, tags, tags.opening + tags.label, begun, len(first.token_ids))
        if index in self._buffered:
            self._send(index, text=first.text, finish_reason=FINISH_REASONS[first.stopped])
        return Completion(first)

    async def _reason(self, index: int, tags: Tags, opening: str, begun: str, used: int) -> Completion:
        """Completes the reasoning, and then the reply. Reasoning that exhausts its budget is closed for the model."""

        def encode(thought: str, ending: str = "") -> list[int]:
            return self._tokenizer.encode_more(opening + self._tokenizer.escape(thought) + ending)

        def stream_reasoning(deltas: list[TextDelta]) -> None:
            for delta in deltas:
                self._send(index, reasoning=delta.text)

        def stream_reply(deltas: list[TextDelta]) -> None:
            for delta in deltas:
                self._send(index, text=delta.text, finish_reason=FINISH_REASONS[delta.stopped])

        thought, is_closed, _ = begun.partition(tags.closing)
        self._send(index, reasoning=thought)
        if not is_closed and (remaining := (self._task.reasoning_tokens or 0) - used) > 0:
            limits = {"max_output_tokens": remaining, "min_tokens": 0, "stopping_words": (tags.closing,)}
            sampling = self._single_params(2 * index + 1, continues_prompt=True, **limits)
            [rest] = await self._submit(encode(thought), sampling, stream_reasoning)
            thought, used = thought + rest.text, used + len(rest.token_ids)
        suffix = encode(thought.rstrip("\n"), tags.ending)
        [reply] = await self._submit(suffix, self._single_params(2 * index + 2), stream_reply)
        return Completion(reply, thought, used)

    def _single_params(self, stream: int, **changes: Any) -> SamplingParams:
        """Returns parameters for one sequence, with a seed derived from the request's and the number `stream`."""
        seed = self._task.sampling.seed
        derived = None if seed is None else seed + (stream << 64)
        return dataclasses.replace(self._task.sampling, best_of=1, seed=derived, **changes)

    async def _submit(self, suffix: list[int], sampling: SamplingParams, on_deltas: OnDeltas) -> list[Sequence]:
        listener = on_deltas if self._on_pieces else None
        request = Request(self._task.prompt + suffix, sampling, self._tokenizer, listener, self._task.uses_cache)
        self.requests.append(request)
        return await self._generate(request)

    def _stream(self, deltas: list[TextDelta]) -> None:
        if self._on_pieces and deltas:
            self._on_pieces([Piece(index=i, text=text, finish_reason=FINISH_REASONS[end]) for i, text, end in deltas])

    def _stream_replies(self, deltas: list[TextDelta]) -> None:
        """Streams deltas, except those of sequences that are reasoning or may still turn out to be."""
        ready = []
        for delta in deltas:
            if delta.sequence in self._buffered:
                self._buffered[delta.sequence] = text = self._buffered[delta.sequence] + delta.text
                if reasoning.opened_by(text) or not reasoning.split(text, is_whole=False)[1]:
                    continue
                delta = delta._replace(text=self._buffered.pop(delta.sequence))
            ready.append(delta)
        self._stream(ready)

    def _send(self, index: int, **fields: Any) -> None:
        """Streams a piece of one candidate, or of all if decoding is greedy."""
        sampling = self._task.sampling
        if self._on_pieces and any(fields.values()):
            copies = [index] if sampling.temperature else range(sampling.best_of)
            self._on_pieces([Piece(index=copy, **fields) for copy in copies])

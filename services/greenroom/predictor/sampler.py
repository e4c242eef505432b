"""The candidates of one request. A model that reasons first does so on a budget of its own, and then replies."""

import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from greenroom.core.aio.tasks import together
from greenroom.engine.request import Request, SamplingParams, Sequence, TextDelta
from greenroom.prompts import reasoning
from greenroom.prompts.reasoning import Tags
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.v1.generation_pb2 import Candidate, ReplyUpdate

Generate = Callable[[Request], Awaitable[list[Sequence]]]
Tell = Callable[[list[ReplyUpdate.Piece]], object]

TAG_TOKENS = 16  # left free for the tags around reasoning
REASONS = {
    None: Candidate.FINISH_REASON_UNSPECIFIED,
    True: Candidate.FINISH_REASON_STOP,
    False: Candidate.FINISH_REASON_LENGTH,
}


class Task(NamedTuple):
    prompt: list[int]
    sampling: SamplingParams
    reasoning_tokens: int | None  # None for a raw prompt, whose continuation is all text
    open_tags: Tags | None = None  # of reasoning that the prompt has begun


class Sampled(NamedTuple):
    reply: Sequence
    reasoning: str = ""
    reasoning_tokens: int = 0


class Sampler:
    """Whether a model reasons shows only in what it writes. So each reply starts as usual, and is held back from the
    stream until its first characters have shown that. Reasoning and what follows it are then requests of their own.
    """

    def __init__(
        self, generate: Generate, tokenizer: Tokenizer, task: Task, tell: Tell | None, uses_cache: bool
    ) -> None:
        self._generate, self._tokenizer, self._task = generate, tokenizer, task
        self._tell, self._uses_cache = tell, uses_cache
        self._held: dict[int, str] = dict.fromkeys(range(task.sampling.best_of), "")  # of replies not yet streamed
        self.requests: list[Request] = []

    async def run(self) -> list[Sampled]:
        sampling, tags = self._task.sampling, self._task.open_tags
        if self._task.reasoning_tokens is None:
            return [*map(Sampled, await self._ask([], sampling, self._pass_on))]
        different = range(sampling.best_of if sampling.temperature else 1)  # greedy ones are all the same
        if tags:
            found = await together(self._reason(index, tags, "", "", 0) for index in different)
        else:
            # A tag that is a control token would not show in the text, so it ends this first request.
            controls = [own.opening for own in reasoning.TAGS if own.opening in self._tokenizer.control_ids]
            first = dataclasses.replace(sampling, stopping_words=(*sampling.stopping_words, *controls))
            started = await self._ask([], first, self._pass_on_replies)
            found = await together(self._finish(index, started[index]) for index in different)
        return found * (sampling.best_of // len(found))

    async def _finish(self, index: int, first: Sequence) -> Sampled:
        written = first.text if first.text.strip() else self._tokenizer.decode(first.token_ids, keep_controls=True)
        if tags := reasoning.opened_by(written):
            begun = written.lstrip().removeprefix(tags.opening).removeprefix(tags.label)
            return await self._reason(index, tags, tags.opening + tags.label, begun, len(first.token_ids))
        if index in self._held:
            self._say(index, text=first.text, finish_reason=REASONS[first.stopped])
        return Sampled(first)

    async def _reason(self, index: int, tags: Tags, opening: str, begun: str, spent: int) -> Sampled:
        """Reasoning that runs out of tokens is closed for the model, which then replies on what it has."""

        def after(thought: str, ending: str = "") -> list[int]:
            return self._tokenizer.encode_more(opening + self._tokenizer.escape(thought) + ending)

        def pass_on(field: str) -> Callable[[list[TextDelta]], None]:
            def tell(news: list[TextDelta]) -> None:
                for _, text, stopped in news:
                    self._say(index, **{field: text}, finish_reason=REASONS[stopped if field == "text" else None])

            return tell

        thought, is_closed, _ = begun.partition(tags.closing)
        self._say(index, reasoning=thought)
        if not is_closed and (left := (self._task.reasoning_tokens or 0) - spent) > 0:
            limits = {"max_output_tokens": left, "min_tokens": 0, "stopping_words": (tags.closing,)}
            sampling = self._alone(2 * index + 1, continues_prompt=True, **limits)
            [more] = await self._ask(after(thought), sampling, pass_on("reasoning"))
            thought, spent = thought + more.text, spent + len(more.token_ids)
        [reply] = await self._ask(after(thought.rstrip("\n"), tags.ending), self._alone(2 * index + 2), pass_on("text"))
        return Sampled(reply, thought, spent)

    def _alone(self, stream: int, **changes: Any) -> SamplingParams:
        seed = self._task.sampling.seed
        own = None if seed is None else seed + (stream << 64)
        return dataclasses.replace(self._task.sampling, best_of=1, seed=own, **changes)

    async def _ask(
        self, more: list[int], sampling: SamplingParams, on_news: Callable[[list[TextDelta]], None]
    ) -> list[Sequence]:
        listener = on_news if self._tell else None
        self.requests.append(Request(self._task.prompt + more, sampling, self._tokenizer, listener, self._uses_cache))
        return await self._generate(self.requests[-1])

    def _pass_on(self, news: list[TextDelta]) -> None:
        if self._tell and news:
            self._tell([ReplyUpdate.Piece(index=i, text=text, finish_reason=REASONS[end]) for i, text, end in news])

    def _pass_on_replies(self, news: list[TextDelta]) -> None:
        """Less the news of those that are reasoning, or may yet turn out to be."""
        shown = []
        for item in news:
            if item.sequence in self._held:
                self._held[item.sequence] = text = self._held[item.sequence] + item.text
                if reasoning.opened_by(text) or not reasoning.split(text, is_whole=False)[1]:
                    continue
                item = item._replace(text=self._held.pop(item.sequence))
            shown.append(item)
        self._pass_on(shown)

    def _say(self, index: int, **fields: Any) -> None:
        """A piece of one candidate, and of its copies if the replies are greedy."""
        sampling = self._task.sampling
        if self._tell and any(fields.values()):
            copies = [index] if sampling.temperature else range(sampling.best_of)
            self._tell([ReplyUpdate.Piece(index=copy, **fields) for copy in copies])

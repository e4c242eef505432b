"""The relay: PredictorService for outside endpoints. It stores nothing, so each deployer has one for all of them."""

import collections
import contextlib
import json
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Any

from greenroom.core import endpoints
from greenroom.core.aio.tasks import gather_or_cancel, stream_callbacks
from greenroom.core.errors import Unavailable, WrongState, raise_faults
from greenroom.core.settings import Settings
from greenroom.core.statistics import likelihood_reward
from greenroom.deployer.holds import Holds
from greenroom.deployer.relay_requests import build_prompt, is_ranked, sampling_options
from greenroom.prompts.reasoning import Splitter, split_unopened
from greenroom.prompts.spec import reasoning_tokens, request_faults
from greenroom.protocols.endpoint_client import EndpointClient
from greenroom.protocols.stream_parser import Choice
from greenroom.v1 import predictor_pb2_grpc as stubs
from greenroom.v1.generation_pb2 import Candidate, Reply, ReplyUpdate
from greenroom.v1.predictor_pb2 import DrainRequest, GetLoadRequest, Load, PredictRequest
from greenroom.v1.submission_pb2 import Spec

FINISH_REASONS = {
    "": Candidate.FINISH_REASON_UNSPECIFIED,
    "length": Candidate.FINISH_REASON_LENGTH,
    "content_filter": Candidate.FINISH_REASON_CONTENT_FILTER,
}
BYTES_PER_TOKEN = 5  # a little more than most text has, so that no reply is cut before its limit
OnPiece = Callable[[ReplyUpdate.Piece], object]


@dataclass
class EndpointTraits:
    """What the relay has learned from an endpoint's responses since this process started."""

    has_logprobs: bool = False
    uses_reasoning: bool = False


class Relay(stubs.PredictorServiceServicer):
    def __init__(self, settings: Settings, holds: Holds) -> None:
        self._settings, self._holds, self._caller = settings, holds, EndpointClient(settings)
        self._traits = collections.defaultdict[str, EndpointTraits](EndpointTraits)

    async def Predict(self, request: PredictRequest, context: Any) -> Reply:
        return await self._reply(request, lambda _: None)

    def StreamPredict(self, request: PredictRequest, context: Any) -> AsyncGenerator[ReplyUpdate, None]:
        async def answer(emit: Callable[[ReplyUpdate], object]) -> ReplyUpdate:
            return ReplyUpdate(result=await self._reply(request, lambda piece: emit(ReplyUpdate(pieces=[piece]))))

        return stream_callbacks(answer)

    async def GetLoad(self, request: GetLoadRequest, context: Any) -> Load:
        raise WrongState("a relay cannot know how busy its endpoints are")

    async def Drain(self, request: DrainRequest, context: Any) -> Load:
        raise WrongState("a relay holds no memory, and is never unloaded")

    async def aclose(self) -> None:
        await self._caller.aclose()

    async def _reply(self, request: PredictRequest, emit: OnPiece) -> Reply:
        spec = Spec(generation_params=request.generation_params, chat_template_kwargs=request.chat_template_kwargs)
        raise_faults(request_faults(spec, self._settings))
        endpoint = (await self._holds.running_template(request.deployment)).endpoint
        return await _Exchange(self._caller, endpoint, self._traits[endpoint], request, emit).reply()


class _Exchange:
    """Answers one PredictRequest, with one request to the endpoint for each candidate."""

    def __init__(
        self, caller: EndpointClient, endpoint: str, traits: EndpointTraits, request: PredictRequest, emit: OnPiece
    ) -> None:
        self._caller, self._endpoint, self._traits, self._request, self._emit = caller, endpoint, traits, request, emit
        self._prompt, self._start = build_prompt(request), time.monotonic()
        self._waited = collections.defaultdict[int, float](float)  # seconds that each candidate waited for rate limits
        body = self._prompt.body
        text = body["prompt"] if "prompt" in body else json.dumps(body["messages"], ensure_ascii=False)
        self._reply = Reply(model_input=text, dropped=self._prompt.dropped)

    async def reply(self) -> Reply:
        """Candidates are ranked by logprobs, so only one is requested until the endpoint is known to send those."""
        reply, indices = self._reply, range(self._request.generation_params.best_of or 1)
        if is_ranked(self._request) and not self._traits.has_logprobs:
            reply.candidates.append(await self._sample(0))
            indices = indices[1:] if self._traits.has_logprobs else range(0)
        reply.candidates.extend(await gather_or_cancel(map(self._sample, indices)))
        reply.model_output = max(reply.candidates, key=lambda candidate: candidate.reward).text
        reply.queue_seconds = max(self._waited.values(), default=0)
        return reply

    async def _sample(self, index: int) -> Candidate:
        """Reasoning and reply share one token limit, so it is raised for an endpoint that spends it on reasoning."""
        budget = 0 if self._request.HasField("text") else reasoning_tokens(self._request.generation_params)
        extra = budget if self._traits.uses_reasoning else 0
        candidate = await self._stream_candidate(index, extra)
        has_only_reasoned = candidate.finish_reason == Candidate.FINISH_REASON_LENGTH and not candidate.text.strip()
        if has_only_reasoned and budget and not extra:
            self._traits.uses_reasoning, first = True, candidate
            candidate = await self._stream_candidate(index, budget)
            candidate.text = first.text + candidate.text  # the first attempt's white space has already been streamed
        self._traits.uses_reasoning |= bool(candidate.reasoning)
        self._emit(ReplyUpdate.Piece(index=index, finish_reason=candidate.finish_reason))
        return candidate

    async def _stream_candidate(self, index: int, reasoning_budget: int) -> Candidate:
        route, reply, candidate, logprobs = self._prompt.route, self._reply, Candidate(), list[float]()
        body = self._prompt.body | sampling_options(self._request, route, index)
        body["model"] = endpoints.parse(self._endpoint).model
        body["max_tokens"] = self._request.generation_params.max_output_tokens + reasoning_budget
        splitter = None if self._request.HasField("text") else Splitter()
        # The reply may not use the tokens that the reasoning leaves over.
        max_bytes = self._request.generation_params.max_output_tokens * BYTES_PER_TOKEN if reasoning_budget else None

        def on_wait(seconds: float) -> None:
            self._waited[index] += seconds

        async with contextlib.aclosing(self._caller.chunks(self._endpoint, route, body, on_wait)) as chunks:
            async for chunk in chunks:
                reply.input_tokens = chunk.prompt_tokens or reply.input_tokens
                reply.output_tokens += chunk.completion_tokens
                for choice in chunk.choices[:1]:
                    logprobs += choice.log_probabilities
                    is_last = bool(choice.finish_reason or candidate.finish_reason)
                    reasoning, text = splitter.add(choice.text, is_last) if splitter else ("", choice.text)
                    before, candidate.text = len(candidate.text), candidate.text + text + choice.refusal
                    text = _truncate(candidate.text, max_bytes)[before:]
                    piece = ReplyUpdate.Piece(index=index, text=text, reasoning=choice.reasoning + reasoning)
                    candidate.reasoning += piece.reasoning
                    candidate.refused |= bool(choice.refusal) or choice.finish_reason == "refusal"
                    candidate.finish_reason = self._finish_reason(choice) or candidate.finish_reason
                    if piece.text or piece.reasoning or is_last:
                        reply.first_token_seconds = reply.first_token_seconds or time.monotonic() - self._start
                    if piece.text or piece.reasoning:
                        self._emit(piece)
        if not candidate.finish_reason:
            raise Unavailable(f"{self._endpoint} ended its answer early")
        if splitter and not candidate.reasoning:
            candidate.reasoning, candidate.text = split_unopened(candidate.text)
        if (text := _truncate(candidate.text, max_bytes)) != candidate.text:
            candidate.text, candidate.finish_reason = text, max(candidate.finish_reason, Candidate.FINISH_REASON_LENGTH)
        self._traits.has_logprobs |= bool(logprobs)
        is_stopped = candidate.finish_reason == Candidate.FINISH_REASON_STOP
        candidate.reward = likelihood_reward(candidate.text, is_stopped, sum(logprobs) / max(1, len(logprobs)))
        return candidate

    def _finish_reason(self, choice: Choice) -> Candidate.FinishReason.ValueType:
        if choice.finish_reason in ("error", "abort"):
            raise Unavailable(f"{self._endpoint} ended its answer with an error")
        return FINISH_REASONS.get(choice.finish_reason, Candidate.FINISH_REASON_STOP)


def _truncate(text: str, max_bytes: int | None) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")

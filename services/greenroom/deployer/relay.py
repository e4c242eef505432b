"""PredictorService for outside endpoints. It keeps nothing, so one in each deployer serves them all."""

import contextlib
import json
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

from greenroom.core import endpoints
from greenroom.core.chores import telling, together
from greenroom.core.documents import given
from greenroom.core.errors import BadInput, Unavailable, WrongState, refuse
from greenroom.core.settings import Settings
from greenroom.core.statistics import standing
from greenroom.deployer.holds import Holds
from greenroom.prompts.formatter import completed, render
from greenroom.prompts.script import Script, message
from greenroom.prompts.spec import spec_faults
from greenroom.protocols.chunks import Choice
from greenroom.protocols.outside import Caller
from greenroom.v1 import predictor_pb2_grpc as stubs
from greenroom.v1.generation_pb2 import Candidate, Reply, ReplyUpdate
from greenroom.v1.predictor_pb2 import DrainRequest, GetLoadRequest, Load, PredictRequest
from greenroom.v1.submission_pb2 import Spec

CHARACTERS_PER_TOKEN = 3  # its tokenizer is unknown. English has about 4


class Relay(stubs.PredictorServiceServicer):
    def __init__(self, settings: Settings, holds: Holds) -> None:
        self._settings, self._holds, self._caller = settings, holds, Caller(settings)

    async def Predict(self, request: PredictRequest, context: Any) -> Reply:
        return await self._reply(request, lambda _: None)

    def StreamPredict(self, request: PredictRequest, context: Any) -> AsyncGenerator[ReplyUpdate, None]:
        async def answer(tell: Callable[[ReplyUpdate], object]) -> ReplyUpdate:
            return ReplyUpdate(result=await self._reply(request, lambda piece: tell(ReplyUpdate(pieces=[piece]))))

        return telling(answer)

    async def GetLoad(self, request: GetLoadRequest, context: Any) -> Load:
        raise WrongState("a relay cannot know how busy its endpoints are")

    async def Drain(self, request: DrainRequest, context: Any) -> Load:
        raise WrongState("a relay holds no memory, and is never unloaded")

    async def aclose(self) -> None:
        await self._caller.aclose()

    async def _reply(self, request: PredictRequest, tell: Callable[[ReplyUpdate.Piece], object]) -> Reply:
        refuse(spec_faults(Spec(generation_params=request.generation_params), self._settings))
        endpoint, start = (await self._holds.running(request.deployment)).endpoint, time.monotonic()
        route, prompt = prompt_of(request)
        reply = Reply(model_input=prompt.get("prompt") or json.dumps(prompt["messages"], ensure_ascii=False))

        async def sample(index: int) -> Candidate:
            body = prompt | sampling_of(request, index) | {"model": endpoints.parse(endpoint).model}
            candidate, chances = Candidate(), list[float]()
            async with contextlib.aclosing(self._caller.chunks(endpoint, route, body)) as chunks:
                async for chunk in chunks:
                    reply.input_tokens = chunk.prompt_tokens or reply.input_tokens
                    reply.output_tokens += chunk.completion_tokens
                    for choice in chunk.choices[:1]:
                        chances += choice.log_probabilities
                        if choice.text or choice.finish_reason:
                            reply.first_token_seconds = reply.first_token_seconds or time.monotonic() - start
                            piece = ReplyUpdate.Piece(index=index, text=choice.text, finish_reason=_reason(choice))
                            candidate.text += piece.text
                            candidate.finish_reason = piece.finish_reason or candidate.finish_reason
                            tell(piece)
            if not candidate.finish_reason:
                raise Unavailable(f"{endpoint} ended its answer early")
            is_stopped = candidate.finish_reason == Candidate.FINISH_REASON_STOP
            candidate.reward = standing(candidate.text, is_stopped, sum(chances) / max(1, len(chances)))
            return candidate

        reply.candidates.extend(await together(map(sample, range(request.generation_params.best_of or 1))))
        reply.model_output = max(reply.candidates, key=lambda candidate: candidate.reward).text
        return reply


def prompt_of(request: PredictRequest) -> tuple[str, dict[str, Any]]:
    """The route, and what it is asked. Without a formatter, the endpoint applies its own chat template."""
    if request.token_ids:
        raise BadInput("an outside endpoint takes text, not token ids")
    if not request.HasField("conversation"):
        return "completions", {"prompt": request.text}
    script = _fitted(Script.of(request.conversation, str), request.generation_params.max_input_tokens)
    if request.HasField("formatter"):
        return "completions", {"prompt": render(completed(request.formatter), script)}
    return "chat/completions", {"messages": script.messages() or [message("system", "")]}


def sampling_of(request: PredictRequest, index: int) -> dict[str, Any]:
    """What OpenAI itself does not know is sent only where it is asked for."""
    params, seed = request.generation_params, given(request, "seed")
    is_chat = request.HasField("conversation") and not request.HasField("formatter")
    optional = {key: getattr(params, key) for key in ("top_k", "min_p", "presence_penalty", "frequency_penalty")}
    optional |= {"stop": [*params.stopping_words], "ignore_eos": request.ignore_eos}
    optional |= {"logprobs": params.best_of > 1 and (is_chat or 1)}
    body = {"temperature": params.temperature, "top_p": params.top_p, "max_tokens": params.max_output_tokens}
    body |= {"stream": True} | ({} if seed is None else {"seed": (seed * params.best_of + index) % 2**31})
    return body | {"stream_options": {"include_usage": True}} | {key: value for key, value in optional.items() if value}


def _fitted(script: Script, tokens: int) -> Script:
    """The newest turns that fit, and at least the end of the last."""
    room = tokens * CHARACTERS_PER_TOKEN
    memory = (script.memory or "")[: room // 2]
    prompt = (script.prompt or "")[: room // 2 - len(memory)]
    room, kept = room - len(memory) - len(prompt), list[Any]()
    for line in reversed(script.lines):
        if kept and len(line.message) > room:
            break
        kept.insert(0, line._replace(message=line.message[-room:]))
        room -= len(line.message) + 4 * CHARACTERS_PER_TOKEN  # for its role's tokens
    return Script(script.bot_name, script.user_name, memory, prompt, tuple(kept))


def _reason(choice: Choice) -> Candidate.FinishReason.ValueType:
    known = {"": Candidate.FINISH_REASON_UNSPECIFIED, "length": Candidate.FINISH_REASON_LENGTH}
    return known.get(choice.finish_reason, Candidate.FINISH_REASON_STOP)

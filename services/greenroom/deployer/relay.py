"""PredictorService for outside endpoints. It keeps nothing, so one in each deployer serves them all."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, Callable
from typing import Any

from greenroom.core import endpoints
from greenroom.core.chores import stop, together
from greenroom.core.documents import given
from greenroom.core.errors import BadInput, Unavailable, WrongState, refuse
from greenroom.core.settings import Settings
from greenroom.core.statistics import standing
from greenroom.deployer.holds import Holds
from greenroom.prompts.formatter import completed, render
from greenroom.prompts.script import Script
from greenroom.prompts.spec import spec_faults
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

    async def StreamPredict(self, request: PredictRequest, context: Any) -> AsyncGenerator[ReplyUpdate, None]:
        pieces = asyncio.Queue[ReplyUpdate.Piece | None]()
        task = asyncio.create_task(self._reply(request, pieces.put_nowait))
        task.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (piece := await pieces.get()) is not None:
                yield ReplyUpdate(pieces=[piece])
            yield ReplyUpdate(result=task.result())
        finally:
            await stop(task)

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
            async with contextlib.aclosing(self._caller.events(endpoint, route, body)) as events:
                async for event in events:
                    if piece := _take(event, reply, chances):
                        reply.first_token_seconds = reply.first_token_seconds or time.monotonic() - start
                        candidate.text, piece.index = candidate.text + piece.text, index
                        candidate.finish_reason = piece.finish_reason or candidate.finish_reason
                        tell(piece)
            if not candidate.finish_reason:
                raise Unavailable(f"{endpoint} ended its answer early")
            is_stopped = candidate.finish_reason == Candidate.FINISH_REASON_STOP
            candidate.reward = standing(candidate.text, is_stopped, sum(chances) / max(1, len(chances)))
            return candidate

        try:
            reply.candidates.extend(await together(map(sample, range(request.generation_params.best_of or 1))))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise WrongState(f"{endpoint} did not answer as OpenAI's API does") from None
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
    system = "\n\n".join(filter(None, (script.memory, script.prompt)))
    messages = [{"role": "system", "content": system}] * bool(system or not script.lines)
    messages += [{"role": "user" if line.from_user else "assistant", "content": line.message} for line in script.lines]
    return "chat/completions", {"messages": messages}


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


def _take(event: dict[str, Any], reply: Reply, chances: list[float]) -> ReplyUpdate.Piece | None:
    if error := event.get("error"):
        raise WrongState(f"the endpoint failed: {str(error)[:300]}")
    if usage := event.get("usage"):
        reply.input_tokens = usage.get("prompt_tokens") or 0
        reply.output_tokens += usage.get("completion_tokens") or 0
    for choice in (event.get("choices") or [])[:1]:
        found = choice.get("logprobs") or {}
        chances += [p or 0 for p in found.get("token_logprobs") or [t["logprob"] for t in found.get("content") or []]]
        text, reason = choice.get("text") or (choice.get("delta") or {}).get("content"), choice.get("finish_reason")
        end = Candidate.FINISH_REASON_LENGTH if reason == "length" else Candidate.FINISH_REASON_STOP
        if text or reason:
            return ReplyUpdate.Piece(
                text=text or "", finish_reason=end if reason else Candidate.FINISH_REASON_UNSPECIFIED
            )
    return None

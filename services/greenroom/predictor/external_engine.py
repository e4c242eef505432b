"""Replies from another OpenAI-compatible server, such as vLLM or llama-server, that has loaded the artifact."""

import asyncio
from typing import Any

import httpx2

from greenroom.core.errors import BadInput, Exhausted, Fault, GreenroomError, Unavailable
from greenroom.engine.request import Request, Sequence, TextDelta
from greenroom.predictor.external_process import LAST_WORDS_BYTES, WATCH_SECONDS
from greenroom.protocols.stream_parser import Choice, chunks_of
from greenroom.rpc.credentials import showing


class External:
    """Takes requests as an Engine does. The server gets token ids, so the prompt is exactly ours."""

    def __init__(self, name: str, url: str, key: str, max_waiting: int) -> None:
        self._name, self._max_waiting, self._requests = name, max_waiting, 0
        self._model = httpx2.get(f"{url}/v1/models", headers=showing(key), trust_env=False).json()["data"][0]["id"]
        self._client = httpx2.AsyncClient(
            base_url=url, headers=showing(key), trust_env=False, timeout=None, limits=httpx2.Limits()
        )

    async def generate(self, request: Request) -> list[Sequence]:
        if self._requests >= self._max_waiting:
            raise Exhausted(f"{self._requests} requests are waiting for this model; try again later")
        self._requests += 1
        try:
            async with self._client.stream("POST", "/v1/completions", json=self._body(request)) as response:
                if response.is_error:
                    await response.aread()
                    raise self._refusal(response.status_code, response.text)
                async for chunk in chunks_of(response, self._name):
                    for choice in chunk.choices:
                        _take(choice, request)
        except httpx2.TransportError as error:
            await asyncio.sleep(5 * WATCH_SECONDS)  # if it has died, the caller's retry should find us gone too
            raise Unavailable(f"{self._name} cannot be reached: {error!r}") from None
        finally:
            self._requests -= 1
        if not all(sequence.finished for sequence in request.sequences):
            raise Unavailable(f"{self._name} ended its answer early")
        if any(own.stopped and len(own.token_ids) < request.params.min_tokens for own in request.sequences):
            raise BadInput.of(Fault("generation_params.min_tokens", f"{self._name} does not keep to it"))
        return request.replies

    def _body(self, request: Request) -> dict[str, Any]:
        params = request.params
        same = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "ignore_eos")
        return {key: getattr(params, key) for key in same} | {
            "model": self._model,
            "prompt": request.prompt,
            "n": len(request.sequences),
            "max_tokens": params.max_output_tokens,
            "seed": int(request.sequences[0].rng.integers(2**31 - params.best_of)),
            "stream": True,
            "logprobs": 1,
            "stop": params.stopping_words,
            # The same wishes in each server's own words. Both ignore keys that they do not know.
            "stop_token_ids": sorted(request.end_ids),
            "return_token_ids": True,
            "preserved_tokens": request.control_words,
            "cache_prompt": request.uses_cache,
            "repetition_penalty": params.repetition_penalty,  # even 1, or the checkpoint's generation config decides
            "repeat_penalty": params.repetition_penalty,
            "min_tokens": params.min_tokens,
        }

    def _refusal(self, status: int, text: str) -> GreenroomError:
        kind = {400: BadInput, 429: Exhausted, 503: Unavailable}.get(status, GreenroomError)
        return kind(f"{self._name} answered {status}: {text[:LAST_WORDS_BYTES]}")


def _take(choice: Choice, request: Request) -> None:
    sequence = request.sequences[choice.number]
    request.mark_first_token()
    sequence.token_ids += choice.token_ids
    sequence.logprob += sum(choice.log_probabilities)
    sequence.text += choice.text
    sequence.finished, sequence.stopped = bool(choice.finish_reason), choice.finish_reason == "stop"
    if choice.text or sequence.finished:
        request.emit([TextDelta(sequence.index, choice.text, sequence.stopped if sequence.finished else None)])

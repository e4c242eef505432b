"""Generates with an external OpenAI-compatible server, such as vLLM or llama-server, that has loaded the artifact."""

import asyncio
from typing import Any

import httpx2

from greenroom.core.errors import BadInput, Exhausted, Fault, GreenroomError, Unavailable
from greenroom.engine.request import Request, Sequence, TextDelta
from greenroom.predictor.external_process import LOG_TAIL_BYTES, WATCH_SECONDS
from greenroom.protocols.stream_parser import Choice, chunks_of
from greenroom.rpc.credentials import bearer_metadata


class ExternalEngine:
    """Runs the same requests as `Engine`. It sends token ids, so the server cannot format the prompt differently."""

    def __init__(self, name: str, url: str, key: str, max_waiting: int) -> None:
        self._name, self._max_waiting, self._requests = name, max_waiting, 0
        headers = bearer_metadata(key)
        self._model = httpx2.get(f"{url}/v1/models", headers=headers, trust_env=False).json()["data"][0]["id"]
        self._client = httpx2.AsyncClient(
            base_url=url, headers=headers, trust_env=False, timeout=None, limits=httpx2.Limits()
        )

    async def generate(self, request: Request) -> list[Sequence]:
        if self._requests >= self._max_waiting:
            raise Exhausted(f"{self._requests} requests are waiting for this model; try again later")
        self._requests += 1
        try:
            async with self._client.stream("POST", "/v1/completions", json=self._body(request)) as response:
                if response.is_error:
                    await response.aread()
                    raise self._error(response.status_code, response.text)
                async for chunk in chunks_of(response, self._name):
                    for choice in chunk.choices:
                        _append_chunk(choice, request)
        except httpx2.TransportError as error:
            await asyncio.sleep(5 * WATCH_SECONDS)  # if it died, this process exits before the caller retries
            raise Unavailable(f"{self._name} cannot be reached: {error!r}") from None
        finally:
            self._requests -= 1
        if not all(sequence.finished for sequence in request.sequences):
            raise Unavailable(f"{self._name} closed the stream before the reply was complete")
        if any(s.stopped and len(s.token_ids) < request.params.min_tokens for s in request.sequences):
            raise BadInput.of(Fault("generation_params.min_tokens", f"{self._name} does not support it"))
        return request.replies

    def _body(self, request: Request) -> dict[str, Any]:
        params = request.params
        shared_keys = ("temperature", "top_p", "top_k", "min_p", "presence_penalty", "frequency_penalty", "ignore_eos")
        return {key: getattr(params, key) for key in shared_keys} | {
            "model": self._model,
            "prompt": request.prompt,
            "n": len(request.sequences),
            "max_tokens": params.max_output_tokens,
            "seed": int(request.sequences[0].rng.integers(2**31 - params.best_of)),
            "stream": True,
            "logprobs": 1,
            "stop": params.stopping_words,
            # vLLM and llama-server name these settings differently. Each ignores the keys that it does not know.
            "stop_token_ids": sorted(request.end_ids),
            "return_token_ids": True,
            "preserved_tokens": request.control_words,
            "cache_prompt": request.uses_cache,
            "repetition_penalty": params.repetition_penalty,  # always sent, or the model's generation config applies
            "repeat_penalty": params.repetition_penalty,
            "min_tokens": params.min_tokens,
        }

    def _error(self, status: int, text: str) -> GreenroomError:
        kind = {400: BadInput, 429: Exhausted, 503: Unavailable}.get(status, GreenroomError)
        return kind(f"{self._name} answered {status}: {text[:LOG_TAIL_BYTES]}")


def _append_chunk(choice: Choice, request: Request) -> None:
    sequence = request.sequences[choice.number]
    request.mark_first_token()
    sequence.token_ids += choice.token_ids
    sequence.logprob += sum(choice.log_probabilities)
    sequence.text += choice.text
    sequence.finished, sequence.stopped = bool(choice.finish_reason), choice.finish_reason == "stop"
    if choice.text or sequence.finished:
        request.emit([TextDelta(sequence.index, choice.text, sequence.stopped if sequence.finished else None)])

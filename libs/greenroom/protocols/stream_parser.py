"""Parses a streamed completion from OpenAI, vLLM or llama-server."""

from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

import httpx2

from greenroom.core.errors import WrongState

QUOTED_CHARACTERS = 300


class Choice(NamedTuple):
    number: int
    text: str
    finish_reason: str  # empty except in a choice's last chunk
    token_ids: list[int]
    log_probabilities: list[float]
    reasoning: str
    refusal: str


class Chunk(NamedTuple):
    choices: list[Choice]
    prompt_tokens: int  # both counts are 0 except in the last chunk
    completion_tokens: int


async def chunks_of(response: httpx2.Response, server: str) -> AsyncGenerator[Chunk, None]:
    try:
        async for event in httpx2.EventSource(response):
            if event.data.strip() not in ("", "[DONE]"):
                yield _chunk(event.json(), server)
    except (httpx2.SSEError, ValueError, LookupError, TypeError, AttributeError):
        raise WrongState(f"{server} did not answer as OpenAI's API does") from None


def _chunk(event: Any, server: str) -> Chunk:
    if error := event.get("error"):
        raise WrongState(f"{server} failed: {str(error)[:QUOTED_CHARACTERS]}")
    usage, choices = event.get("usage") or {}, [*map(_choice, event.get("choices") or [])]
    return Chunk(choices, int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0))


def _choice(choice: Any) -> Choice:
    logprobs = choice.get("logprobs") or {}
    tokens = logprobs.get("content") or []  # the chat form, which llama-server also uses for completions
    delta = choice.get("delta") or {}
    return Choice(
        number=int(choice.get("index") or 0),
        text=_text(choice.get("text") or delta.get("content")),
        reasoning=_text(delta.get("reasoning_content") or delta.get("reasoning")),
        refusal=_text(delta.get("refusal")),
        finish_reason=str(choice.get("finish_reason") or ""),
        token_ids=choice.get("token_ids") or [token["id"] for token in tokens if "id" in token],
        log_probabilities=[float(p or 0) for p in logprobs.get("token_logprobs") or [t["logprob"] for t in tokens]],
    )


def _text(value: str | None) -> str:
    return (value or "").encode(errors="replace").decode()  # JSON can hold half of a surrogate pair, and a proto cannot

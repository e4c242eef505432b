"""OpenAI's chat and completion routes."""

import contextlib
import time
import uuid

from greenroom.core.aio.tasks import gather_or_cancel
from greenroom.core.errors import BadInput, Fault, GreenroomError
from greenroom.core.io.proto_json import enum_label
from greenroom.protocols.backend import Backend
from greenroom.protocols.handler import STATUS_CODES, Events, Json, parse
from greenroom.protocols.openai_requests import Chat, Completion
from greenroom.v1.generation_pb2 import Candidate, Reply, ReplyUpdate
from greenroom.v1.predictor_pb2 import PredictRequest

OPENAI_NAMES = {
    "generation_params.best_of": "n or best_of",
    "generation_params.max_output_tokens": "max_tokens",
    "generation_params.min_tokens": "min_tokens",
}
ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    400: "invalid_request_error",
    404: "invalid_request_error",
    429: "rate_limit_error",
}


def describe(error: GreenroomError) -> Json:
    message, param = str(error), error.faults[0].field if error.faults else ""
    for ours, theirs in OPENAI_NAMES.items():
        message, param = message.replace(f"{ours}:", f"{theirs}:"), theirs if param == ours else param
    kind = ERROR_TYPES.get(STATUS_CODES.get(error.status, 500), "server_error")
    code = (error.reason or error.status).lower()
    return {"error": {"message": message, "type": kind, "param": param or None, "code": code}}


async def complete(backend: Backend, kind: type[Chat] | type[Completion], _: object, body: bytes) -> Json | Events:
    parsed = parse(kind, body)
    assert isinstance(parsed, Chat | Completion)
    requests = parsed.requests(await backend.settings(parsed.model, parsed.seed))
    if parsed.stream:
        return _events(backend, parsed, requests[0])
    replies = await gather_or_cancel(map(backend.predict, requests))
    chosen = [candidate for reply in replies for candidate in _returned_candidates(parsed, reply)]
    choices = [_choice(parsed, index, candidate) for index, candidate in enumerate(chosen)]
    return _envelope(parsed) | {"choices": choices, "usage": _usage(replies)}


async def _events(backend: Backend, parsed: Chat | Completion, request: PredictRequest) -> Events:
    envelope, opened = _envelope(parsed), set[int]()

    def event(index: int, piece: Candidate | ReplyUpdate.Piece) -> Json:
        choice = _choice(parsed, index, piece, opens=index not in opened)
        opened.add(index)
        return envelope | {"choices": [choice]}

    if parsed.best_of:  # the winners are known only at the end
        reply = await backend.predict(request)
        for index, candidate in enumerate(_returned_candidates(parsed, reply)):
            yield event(index, candidate)
    else:
        async with contextlib.aclosing(backend.stream(request)) as updates:
            async for update in updates:
                reply = update.result
                for piece in update.pieces:
                    yield event(piece.index, piece)
    if parsed.stream_options and parsed.stream_options.include_usage:
        yield envelope | {"choices": [], "usage": _usage([reply])}


def _returned_candidates(parsed: Chat | Completion, reply: Reply) -> list[Candidate]:
    if not parsed.best_of:
        return list(reply.candidates)
    if len(reply.candidates) < parsed.best_of:
        raise BadInput.of(
            Fault("best_of", "this endpoint gives no logprobs, so nothing could choose among its replies")
        )
    return sorted(reply.candidates, key=lambda candidate: -candidate.reward)[: parsed.n or 1]


def _envelope(parsed: Chat | Completion) -> Json:
    chat = "chat.completion.chunk" if parsed.stream else "chat.completion"
    prefix, kind = ("chatcmpl", chat) if isinstance(parsed, Chat) else ("cmpl", "text_completion")
    return {"id": f"{prefix}-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": parsed.model}


def _choice(parsed: Chat | Completion, index: int, output: Candidate | ReplyUpdate.Piece, opens: bool = True) -> Json:
    reason = enum_label(output, "finish_reason") if output.finish_reason else None
    choice = {"index": index, "finish_reason": reason, "logprobs": None}
    if isinstance(parsed, Completion):
        return choice | {"text": output.text}
    message = ({"role": "assistant"} if opens else {}) | {"content": output.text}
    message |= {"reasoning_content": output.reasoning} if output.reasoning else {}
    return choice | {"delta" if parsed.stream else "message": message}


def _usage(replies: list[Reply]) -> Json:
    prompt = sum(reply.input_tokens for reply in replies)
    completion = sum(reply.output_tokens for reply in replies)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": sum(reply.cached_tokens for reply in replies)},
    }

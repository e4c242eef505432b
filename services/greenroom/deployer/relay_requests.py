"""What an outside endpoint is sent for one of our requests. Nothing here does input or output."""

from dataclasses import replace
from typing import Any, NamedTuple

from google.protobuf import json_format

from greenroom.core.errors import BadInput
from greenroom.core.io.proto_json import given
from greenroom.prompts import formatter as templates
from greenroom.prompts.script import Line, Script, as_conversation, as_messages, message
from greenroom.prompts.window import dropped
from greenroom.v1.generation_pb2 import Dropped, Messages
from greenroom.v1.predictor_pb2 import PredictRequest

CHARACTERS_PER_TOKEN = 3  # its tokenizer is unknown. English has about 4
ROLE_CHARACTERS = 4 * CHARACTERS_PER_TOKEN
CHAT, TEXT = "chat/completions", "completions"
ENDINGS: dict[int, dict[str, bool]] = {  # in vLLM's words
    Messages.ENDING_CLOSED: {"add_generation_prompt": False},
    Messages.ENDING_CONTINUED: {"add_generation_prompt": False, "continue_final_message": True},
}


class Prompt(NamedTuple):
    route: str
    body: dict[str, Any]
    dropped: Dropped | None = None


def build_prompt(request: PredictRequest) -> Prompt:
    """Without a formatter, the endpoint applies its own chat template."""
    if request.token_ids:
        raise BadInput("an outside endpoint takes text, not token ids")
    if request.HasField("text"):
        return Prompt(TEXT, {"prompt": request.text})
    formatter = templates.completed(request.formatter) if request.HasField("formatter") else None
    variables = json_format.MessageToDict(request.chat_template_kwargs)
    options = {"chat_template_kwargs": variables} if variables else {}
    if (chat := given(request, "messages")) is not None:
        messages = as_messages(chat, str)
        if formatter is None:
            return Prompt(CHAT, {"messages": messages} | options | ENDINGS.get(chat.ending, {}))
        names = Script.of(as_conversation(chat), str)
        return Prompt(TEXT, {"prompt": templates.render_messages(formatter, names, messages, chat.ending)})
    script = _fitted(whole := Script.of(request.conversation, str), request.generation_params.max_input_tokens)
    if formatter is None:
        return Prompt(
            CHAT, {"messages": script.messages() or [message("system", "")]} | options, dropped(whole, script)
        )
    return Prompt(
        TEXT, {"prompt": templates.render(formatter, script)}, dropped(whole, templates.shown(formatter, script))
    )


def sampling_options(request: PredictRequest, route: str, index: int) -> dict[str, Any]:
    """What OpenAI itself does not know is sent only where it is asked for. `max_tokens` is left to the caller."""
    params, seed = request.generation_params, given(request, "seed")
    names = ("top_k", "min_p", "presence_penalty", "frequency_penalty", "min_tokens")
    optional = {key: getattr(params, key) for key in names}
    optional |= {"repetition_penalty": params.repetition_penalty != 1 and params.repetition_penalty}
    optional |= {"stop": [*params.stopping_words], "ignore_eos": request.ignore_eos}
    optional |= {"logprobs": is_ranked(request) and (route == CHAT or 1)}
    body = {"temperature": params.temperature, "top_p": params.top_p}
    body |= {"stream": True} | ({} if seed is None else {"seed": (seed * params.best_of + index) % 2**31})
    return body | {"stream_options": {"include_usage": True}} | {key: value for key, value in optional.items() if value}


def is_ranked(request: PredictRequest) -> bool:
    return request.generation_params.best_of > 1 and not request.unranked


def _fitted(script: Script, tokens: int) -> Script:
    """The newest turns that fit, and at least the ends of the last and of the user's last."""
    room, lines = tokens * CHARACTERS_PER_TOKEN, script.lines
    memory = (script.memory or "")[: room // 2]
    prompt = (script.prompt or "")[: room // 2 - len(memory)]
    room -= len(memory) + len(prompt)
    kept = _newest(lines, room)
    asked = max((at for at, line in enumerate(lines) if line.from_user), default=len(lines))
    if asked < len(lines) - len(kept):
        question = _newest(lines[asked : asked + 1], max(room - 2 * ROLE_CHARACTERS, room // 2, 1))
        kept = question + _newest(lines[asked + 1 :], max(room - len(question[0].message) - ROLE_CHARACTERS, 1))
    return replace(script, memory=memory, prompt=prompt, lines=kept)


def _newest(lines: tuple[Line, ...], room: int) -> tuple[Line, ...]:
    kept: list[Line] = []
    for line in reversed(lines):
        if kept and len(line.message) > room:
            break
        kept.append(line._replace(message=line.message[-room:]))
        room -= len(line.message) + ROLE_CHARACTERS
    return tuple(reversed(kept))

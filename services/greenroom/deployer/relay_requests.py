"""Pure functions that turn a PredictRequest into the body of an OpenAI-style request to an outside endpoint."""

from dataclasses import replace
from typing import Any, NamedTuple

from google.protobuf import json_format

from greenroom.core.errors import BadInput
from greenroom.core.io.proto_json import field_or_none
from greenroom.prompts import formatter as templates
from greenroom.prompts.dialogue import Dialogue, Line, as_conversation, as_messages, message
from greenroom.prompts.window import dropped
from greenroom.v1.generation_pb2 import Dropped, Messages
from greenroom.v1.predictor_pb2 import PredictRequest

CHARACTERS_PER_TOKEN = 3  # on the safe side, since the endpoint's tokenizer is unknown. English has about 4
ROLE_CHARACTERS = 4 * CHARACTERS_PER_TOKEN
CHAT, TEXT = "chat/completions", "completions"
ENDINGS: dict[int, dict[str, bool]] = {  # vLLM's options for each
    Messages.ENDING_CLOSED: {"add_generation_prompt": False},
    Messages.ENDING_CONTINUED: {"add_generation_prompt": False, "continue_final_message": True},
}


class Prompt(NamedTuple):
    route: str
    body: dict[str, Any]
    dropped: Dropped | None = None


def build_prompt(request: PredictRequest) -> Prompt:
    """Renders text if the request has a formatter. Otherwise sends messages, for the endpoint's chat template."""
    if request.token_ids:
        raise BadInput("an outside endpoint takes text, not token ids")
    if request.HasField("text"):
        return Prompt(TEXT, {"prompt": request.text})
    formatter = templates.with_default_templates(request.formatter) if request.HasField("formatter") else None
    variables = json_format.MessageToDict(request.chat_template_kwargs)
    options = {"chat_template_kwargs": variables} if variables else {}
    if (chat := field_or_none(request, "messages")) is not None:
        messages = as_messages(chat, str)
        if formatter is None:
            return Prompt(CHAT, {"messages": messages} | options | ENDINGS.get(chat.ending, {}))
        names = Dialogue.of(as_conversation(chat), str)
        return Prompt(TEXT, {"prompt": templates.render_messages(formatter, names, messages, chat.ending)})
    whole = Dialogue.of(request.conversation, str)
    dialogue = _fit_to_window(whole, request.generation_params.max_input_tokens)
    if formatter is None:
        messages = dialogue.messages() or [message("system", "")]
        return Prompt(CHAT, {"messages": messages} | options, dropped(whole, dialogue))
    text = templates.render(formatter, dialogue)
    return Prompt(TEXT, {"prompt": text}, dropped(whole, templates.rendered_parts(formatter, dialogue)))


def sampling_options(request: PredictRequest, route: str, index: int) -> dict[str, Any]:
    """All but `max_tokens`, for candidate `index`. Options that OpenAI's API lacks are sent only if they are set."""
    params, seed = request.generation_params, field_or_none(request, "seed")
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


def _fit_to_window(dialogue: Dialogue, tokens: int) -> Dialogue:
    """Keeps the newest turns that fit, and at least the end of the last turn and of the user's last turn."""
    characters, lines = tokens * CHARACTERS_PER_TOKEN, dialogue.lines
    memory = (dialogue.memory or "")[: characters // 2]
    prompt = (dialogue.prompt or "")[: characters // 2 - len(memory)]
    characters -= len(memory) + len(prompt)
    kept = _newest_lines(lines, characters)
    last_user_line = max((index for index, line in enumerate(lines) if line.from_user), default=len(lines))
    if last_user_line < len(lines) - len(kept):
        question = _newest_lines(
            lines[last_user_line : last_user_line + 1], max(characters - 2 * ROLE_CHARACTERS, characters // 2, 1)
        )
        kept = question + _newest_lines(
            lines[last_user_line + 1 :], max(characters - len(question[0].message) - ROLE_CHARACTERS, 1)
        )
    return replace(dialogue, memory=memory, prompt=prompt, lines=kept)


def _newest_lines(lines: tuple[Line, ...], characters: int) -> tuple[Line, ...]:
    kept: list[Line] = []
    for line in reversed(lines):
        if kept and len(line.message) > characters:
            break
        kept.append(line._replace(message=line.message[-characters:]))
        characters -= len(line.message) + ROLE_CHARACTERS
    return tuple(reversed(kept))

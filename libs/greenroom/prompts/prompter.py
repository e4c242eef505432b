"""The one path from a conversation and its settings to a prompt, for preflight, `render` and the predictor."""

import functools
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault
from greenroom.prompts import formatter as templates
from greenroom.prompts.chat_template import ChatTemplate
from greenroom.prompts.script import Script
from greenroom.prompts.tokenizer import Tokenizer, unescape
from greenroom.prompts.window import MAX_CHARACTERS_PER_TOKEN, fit
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Conversation, Formatter


class Prompt(NamedTuple):
    text: str
    token_ids: list[int]


class Prompter:
    def __init__(self, source: Source) -> None:
        self.tokenizer = Tokenizer(source)

    @property
    def has_chat_template(self) -> bool:
        return self.tokenizer.chat_template is not None

    def prompt(self, conversation: Conversation, formatter: Formatter | None, limit: int) -> Prompt:
        """`formatter` has its defaults filled in, or is None for the model's chat template."""
        tokenizer = self.tokenizer
        render = self._chat_template.render if formatter is None else functools.partial(templates.render, formatter)
        script = fit(
            Script.of(conversation, tokenizer.escape),
            limit,
            by_message=formatter is None or formatter.truncate_by_message,
            count=lambda trial: len(tokenizer.encode(render(trial))),
            boundaries=tokenizer.boundaries,
        )
        text = render(script)
        if not (token_ids := tokenizer.encode(text)):
            raise BadInput.of(Fault("formatter", "it renders an empty prompt, which no model can continue"))
        return Prompt(unescape(text), token_ids)

    def verbatim(self, prompt: str | list[int], limit: int) -> Prompt:
        """A prompt that its sender has formatted. It is never cut."""
        too_long = BadInput.of(Fault("prompt", f"is over the ceiling of {limit} tokens (GREENROOM_MAX_INPUT_TOKENS)"))
        if len(prompt) > limit * MAX_CHARACTERS_PER_TOKEN:
            raise too_long
        token_ids = self.tokenizer.encode(unescape(prompt)) if isinstance(prompt, str) else prompt
        if len(token_ids) > limit:
            raise too_long
        if not token_ids or min(token_ids) < 0:
            raise BadInput.of(Fault("prompt", "has a negative token" if token_ids else "is empty"))
        return Prompt(prompt if isinstance(prompt, str) else self.tokenizer.decode(token_ids, True), token_ids)

    @functools.cached_property
    def _chat_template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer.chat_template or "", self.tokenizer.named_tokens)

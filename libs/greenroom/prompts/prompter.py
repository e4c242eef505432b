"""The one path from a conversation and its settings to a prompt, for preflight, `render` and the predictor."""

import functools
from typing import NamedTuple

from greenroom.core.errors import BadInput, Fault
from greenroom.prompts import formatter as templates
from greenroom.prompts.chat_template import ChatTemplate
from greenroom.prompts.script import Script
from greenroom.prompts.tokenizer import Tokenizer, unescape
from greenroom.prompts.window import fit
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

    @functools.cached_property
    def _chat_template(self) -> ChatTemplate:
        return ChatTemplate(self.tokenizer.chat_template or "", self.tokenizer.named_tokens)

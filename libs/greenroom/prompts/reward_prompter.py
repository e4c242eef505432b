"""Builds a reward model's input: the last tokens of a conversation and a reply."""

from dataclasses import replace

from greenroom.prompts import formatter as templates
from greenroom.prompts.chat_template import ChatTemplate
from greenroom.prompts.dialogue import Dialogue, Line
from greenroom.prompts.tokenizer import Tokenizer
from greenroom.prompts.window import MAX_CHARACTERS_PER_TOKEN
from greenroom.v1.generation_pb2 import Conversation, Formatter

DEFAULT_TOKENS = 256


class RewardPrompter:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, template = tokenizer, tokenizer.chat_template
        self._chat_template = ChatTemplate(template, tokenizer.named_tokens) if template else None

    def inputs(
        self, context: Conversation | str, replies: list[str], formatter: Formatter | None, limit: int
    ) -> list[list[int]]:
        """The tokens for each reply. A context that is a string gets no template."""
        escape, template = self._tokenizer.escape, None
        if isinstance(context, str):
            texts = [escape(context + reply) for reply in replies]
        else:
            dialogue = Dialogue.of(context, escape)
            dialogue = replace(dialogue, lines=dialogue.lines[-limit:])
            if formatter is None and (template := self._chat_template):
                dialogues = [
                    replace(dialogue, lines=(*dialogue.lines, Line(False, escape(r.strip())))) for r in replies
                ]
                texts = [template.render(each.messages(), opens_reply=False) for each in dialogues]
            else:
                start = templates.render(templates.with_default_templates(formatter or Formatter()), dialogue)
                texts = [start + escape(reply) for reply in replies]
        max_characters = limit * MAX_CHARACTERS_PER_TOKEN
        return [self._tokenizer.encode_end(text[-max_characters:], limit, closed=template is None) for text in texts]

"""Builds the prompt for a conversation. Preflight, `render` and the predictor all use it, so they agree."""

import functools
from typing import Any, NamedTuple

from google.protobuf import json_format
from google.protobuf.struct_pb2 import Struct

from greenroom.core.errors import BadInput, ContextTooLong, Fault
from greenroom.prompts import formatter as templates
from greenroom.prompts.chat_template import MARK, ChatTemplate, Variables
from greenroom.prompts.dialogue import Dialogue, Line, as_conversation, as_messages
from greenroom.prompts.spec import with_defaults
from greenroom.prompts.tokenizer import Tokenizer, unescape
from greenroom.prompts.window import MAX_CHARACTERS_PER_TOKEN, dropped, fit
from greenroom.stores.source import Source
from greenroom.v1.generation_pb2 import Conversation, Dropped, Formatter, Messages
from greenroom.v1.submission_pb2 import Spec

THREE_TURNS = Dialogue("Bot", "You", lines=(Line(True, "Hi"), Line(False, f"Hello{MARK}"), Line(True, f"{MARK}Bye")))


class Prompt(NamedTuple):
    text: str
    token_ids: list[int]
    dropped: Dropped | None = None


class Prompter:
    """In every method, `formatter` has its defaults filled in, or is None to use the chat template with `variables`."""

    def __init__(self, source: Source) -> None:
        self.tokenizer = tokenizer = Tokenizer(source)
        self._end_tokens = tuple(text for text, token in tokenizer.control_ids.items() if token in tokenizer.end_ids)

    @property
    def has_chat_template(self) -> bool:
        return self.tokenizer.chat_template is not None

    def variables(self, spec: Spec) -> Struct | None:
        """A new submission's chat_template_kwargs: the spec's, with thinking off unless it says otherwise."""
        if spec.HasField("formatter") or not self.has_chat_template:
            return None
        (variables := Struct()).update(dict.fromkeys(self._chat_template.thinking_switches, False))
        variables.MergeFrom(spec.chat_template_kwargs)
        return variables if len(variables) else None

    def preview(self, conversation: Conversation, spec: Spec) -> Prompt:
        """The prompt that a new submission with this spec would make."""
        params, formatter = with_defaults(spec, self.has_chat_template)
        return self.prompt(conversation, formatter, params.max_input_tokens, self.variables(spec))

    def prompt(
        self, conversation: Conversation, formatter: Formatter | None, limit: int, variables: Struct | None = None
    ) -> Prompt:
        """The prompt for a conversation, truncated to `limit` tokens."""
        tokenizer, full = self.tokenizer, Dialogue.of(conversation, self.tokenizer.escape)
        render = functools.partial(self._render, formatter, self._escaped(variables))
        dialogue = fit(
            full,
            limit,
            by_message=formatter is None or formatter.truncate_by_message,
            count=lambda trial: len(tokenizer.encode(render(trial))),
            boundaries=tokenizer.boundaries,
        )
        text = render(dialogue)
        if not (token_ids := tokenizer.encode(text)):
            raise BadInput.of(Fault("formatter", "it renders an empty prompt, which no model can continue"))
        rendered = templates.rendered_parts(formatter, dialogue) if formatter else dialogue
        return Prompt(unescape(text), token_ids, dropped(full, rendered))

    def from_messages(
        self, chat: Messages, formatter: Formatter | None, limit: int, variables: Struct | None = None
    ) -> Prompt:
        """The prompt for all the messages, never truncated. Raises ContextTooLong if far over `limit` tokens."""
        _refuse_if_huge(sum(len(message.content) for message in chat.messages), limit, "messages")
        escape = self.tokenizer.escape
        messages = as_messages(chat, escape)
        if formatter is not None:
            dialogue = Dialogue.of(as_conversation(chat), escape)
            text = templates.render_messages(formatter, dialogue, messages, chat.ending)
        elif chat.ending == Messages.ENDING_CONTINUED:
            text = self._chat_template.continued(messages, self._escaped(variables))
        else:
            text = self._chat_template.render(messages, self._escaped(variables), opens_reply=not chat.ending)
        if not (token_ids := self.tokenizer.encode(text)):
            raise BadInput.of(Fault("messages", "they make an empty prompt, which no model can continue"))
        return Prompt(unescape(text), token_ids)

    def from_raw(self, prompt: str | list[int], limit: int) -> Prompt:
        """A prompt that the client has already formatted. Raises ContextTooLong if far over `limit` tokens."""
        _refuse_if_huge(len(prompt), limit, "prompt")
        token_ids = self.tokenizer.encode(unescape(prompt)) if isinstance(prompt, str) else prompt
        if not token_ids or min(token_ids) < 0:
            raise BadInput.of(Fault("prompt", "has a negative token" if token_ids else "is empty"))
        return Prompt(prompt if isinstance(prompt, str) else self.tokenizer.decode(token_ids, True), token_ids)

    def turn_end(self, formatter: Formatter | None, variables: Struct | None = None) -> str:
        """The text with which the template ends a bot's turn, for use as a stopping word.

        It is empty if an end token ends the turn, or if a formatter ends it with plain text.
        """
        if formatter is None and self._closes_with_end_token(self._escaped(variables)):
            return ""
        parts = self._render(formatter, self._escaped(variables), THREE_TURNS).split(MARK)
        between = parts[1] if len(parts) == 3 else ""
        line = between.strip().partition("\n")[0]
        before, token = self.tokenizer.first_added_token(line)
        if token and not before.strip():
            return "" if token in self._end_tokens else token
        if formatter is not None or not line:
            return ""
        return ("\n" if "\n" in between[: between.index(line)] else "") + before.rstrip()

    def _closes_with_end_token(self, variables: Variables) -> bool:
        """Checks a final turn, since some templates end earlier ones with a token that also ends reasoning."""
        try:
            finished = self._chat_template.render(THREE_TURNS.messages()[:2], variables, opens_reply=False)
        except BadInput:  # the template requires the user to speak last
            return False
        return finished.partition(MARK)[2].startswith(self._end_tokens)

    def _render(self, formatter: Formatter | None, variables: Variables, dialogue: Dialogue) -> str:
        if formatter is None:
            return self._chat_template.render(dialogue.messages(), variables)
        return templates.render(formatter, dialogue)

    def _escaped(self, variables: Struct | None) -> Variables:
        """Escapes the template's variables, which are users' text and so must not yield control tokens."""

        def escaped(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: escaped(item) for key, item in value.items()}
            if isinstance(value, list):
                return [*map(escaped, value)]
            return self.tokenizer.escape(value) if isinstance(value, str) else value

        return dict(escaped(json_format.MessageToDict(variables))) if variables else {}

    @functools.cached_property
    def _chat_template(self) -> ChatTemplate:
        template = ChatTemplate(self.tokenizer.chat_template or "", self.tokenizer.named_tokens)
        if "Bye" not in template.render(THREE_TURNS.messages()):  # a template may escape the mark before it
            problem = "its chat template leaves out the user's message; fix it, or give a formatter"
            raise BadInput.of(Fault("model", problem))
        return template


def _refuse_if_huge(size: int, limit: int, key: str) -> None:
    """Refuses a huge text by its length, because tokenizing it would take long."""
    if size > limit * MAX_CHARACTERS_PER_TOKEN:
        raise ContextTooLong.of(Fault(key, f"is far over the {limit} tokens that this model can be sent"))

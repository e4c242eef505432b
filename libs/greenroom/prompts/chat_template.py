"""A model's own chat template, made to hold every system message: many refuse them, or drop some without a word."""

import contextlib
import itertools
import re
from collections.abc import Mapping
from typing import Any

import jinja2

from greenroom.core.errors import BadInput, Fault
from greenroom.prompts.sandbox import Template
from greenroom.prompts.script import Messages, message

OPENING = "(The conversation begins.)"
JOINT = "\n\n"  # between neighbouring turns of one speaker, where they have to be one
MARK = "\ufdd2"  # a noncharacter, which stands in for a message to show where a template puts it
THINKING_SWITCHES = ("enable_thinking", "thinking")  # Qwen3's, SmolLM3's and GLM's; DeepSeek's and Granite's

Variables = Mapping[str, Any]


class ChatTemplate:
    def __init__(self, source: str, named_tokens: dict[str, str]) -> None:
        self._named_tokens = named_tokens
        try:
            self._template = Template(source)
        except (jinja2.TemplateError, RecursionError) as error:
            raise _faulty(error) from None
        self.thinking_switches = [name for name in THINKING_SWITCHES if name in self._template.variables]

    def render(self, messages: Messages, variables: Variables | None = None, opens_reply: bool = True) -> str:
        """Where the template would lose, move or refuse a system message, that joins the user's turn beside it."""
        variables = {**self._named_tokens, **(variables or {}), "add_generation_prompt": opens_reply}
        opening = [*itertools.takewhile(lambda own: own["role"] == "system", messages)]
        has_later = any(own["role"] == "system" for own in messages[len(opening) :])
        for form in [messages, opening + _folded(messages[len(opening) :])] if has_later else [messages]:
            with contextlib.suppress(BadInput):
                if self._keeps_system(form, variables):
                    return self._apply(form, variables)
        return self._apply(_folded(messages), variables)

    def continued(self, messages: Messages, variables: Variables) -> str:
        """Up to the end of the last message's text, so that a reply goes on from there."""
        *earlier, last = messages
        marked = self.render([*earlier, last | {"content": f"{last['content']}{MARK} "}], variables, opens_reply=False)
        text, found, rest = marked.rpartition(MARK)
        if not found:
            raise _faulty("it leaves out the last message, which was to be continued")
        return text if rest.startswith(" ") else text.rstrip()  # as the template trims the messages it has finished

    def _keeps_system(self, messages: Messages, variables: dict[str, Any]) -> bool:
        """Whether each is there, and in its place. The opening ones may be anywhere: some go into the last turn."""
        system = {at for at, own in enumerate(messages) if own["role"] == "system"}
        if not system:
            return True
        text = self._apply([own | {"content": f"{MARK}{at}{MARK}"} for at, own in enumerate(messages)], variables)
        written = [*dict.fromkeys(map(int, re.findall(rf"{MARK}(\d+){MARK}", text)))]
        opening = next((at for at in range(len(messages)) if at not in system), len(messages))
        later = [at for at in written if at >= opening]
        return system <= {*written} and (max(system) < opening or later == sorted(later))

    def _apply(self, messages: Messages, variables: dict[str, Any]) -> str:
        try:
            return self._template.render(messages, variables)
        except Exception as error:  # a template can raise whatever its expressions do
            raise _faulty(error) from None


def _folded(messages: Messages) -> Messages:
    """Turns that the user opens and that alternate, with each system message as the user's, in its place."""
    turns = [message("user" if own["role"] == "system" else own["role"], own["content"]) for own in messages]
    if not turns or turns[0]["role"] != "user":
        turns.insert(0, message("user", OPENING))
    runs = itertools.groupby(turns, key=lambda turn: turn["role"])
    return [message(role, JOINT.join(turn["content"] for turn in run)) for role, run in runs]


def _faulty(cause: object) -> BadInput:
    return BadInput.of(Fault("model", f"its chat template fails ({cause}); mend it, or give a formatter"))

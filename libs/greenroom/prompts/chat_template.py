"""Renders a model's chat template without losing system messages, which many templates refuse or silently drop."""

import contextlib
import itertools
import re
from collections.abc import Mapping
from typing import Any

import jinja2

from greenroom.core.errors import BadInput, Fault
from greenroom.prompts.dialogue import Messages, message
from greenroom.prompts.sandbox import Template

PLACEHOLDER_TURN = "(The conversation begins.)"
TURN_SEPARATOR = "\n\n"  # joins consecutive turns of one speaker, for templates that require alternating roles
MARK = "\ufdd2"  # a noncharacter, which stands in for a message to show where a template puts it
THINKING_SWITCHES = ("enable_thinking", "thinking")  # Qwen3's, SmolLM3's and GLM's; DeepSeek's and Granite's

Variables = Mapping[str, Any]


class ChatTemplate:
    def __init__(self, source: str, named_tokens: dict[str, str]) -> None:
        self._named_tokens = named_tokens
        try:
            self._template = Template(source)
        except (jinja2.TemplateError, RecursionError) as error:
            raise _template_error(error) from None
        self.thinking_switches = [name for name in THINKING_SWITCHES if name in self._template.variables]

    def render(self, messages: Messages, variables: Variables | None = None, opens_reply: bool = True) -> str:
        """A system message that the template would drop, move or refuse is merged into the adjacent user turn."""
        variables = {**self._named_tokens, **(variables or {}), "add_generation_prompt": opens_reply}
        leading = [*itertools.takewhile(lambda turn: turn["role"] == "system", messages)]
        has_later = any(turn["role"] == "system" for turn in messages[len(leading) :])
        for form in [messages, leading + _alternating(messages[len(leading) :])] if has_later else [messages]:
            with contextlib.suppress(BadInput):
                if self._keeps_system(form, variables):
                    return self._apply(form, variables)
        return self._apply(_alternating(messages), variables)

    def continued(self, messages: Messages, variables: Variables) -> str:
        """Renders up to the end of the last message's text, so that the model continues that message."""
        *earlier, last = messages
        marked = self.render([*earlier, last | {"content": f"{last['content']}{MARK} "}], variables, opens_reply=False)
        text, found, rest = marked.rpartition(MARK)
        if not found:
            raise _template_error("it leaves out the last message, which was to be continued")
        return text if rest.startswith(" ") else text.rstrip()  # strip only if the template strips messages

    def _keeps_system(self, messages: Messages, variables: dict[str, Any]) -> bool:
        """Whether all system messages are rendered in order. Leading ones may move, as into Mistral's last turn."""
        system = {at for at, turn in enumerate(messages) if turn["role"] == "system"}
        if not system:
            return True
        text = self._apply([turn | {"content": f"{MARK}{at}{MARK}"} for at, turn in enumerate(messages)], variables)
        written = [*dict.fromkeys(map(int, re.findall(rf"{MARK}(\d+){MARK}", text)))]
        leading = next((at for at in range(len(messages)) if at not in system), len(messages))
        later = [at for at in written if at >= leading]
        return system <= {*written} and (max(system) < leading or later == sorted(later))

    def _apply(self, messages: Messages, variables: dict[str, Any]) -> str:
        try:
            return self._template.render(messages, variables)
        except Exception as error:  # a template can raise whatever its expressions do
            raise _template_error(error) from None


def _alternating(messages: Messages) -> Messages:
    """Makes system messages user turns, and merges turns so that the user starts and the roles alternate."""
    turns = [message("user" if turn["role"] == "system" else turn["role"], turn["content"]) for turn in messages]
    if not turns or turns[0]["role"] != "user":
        turns.insert(0, message("user", PLACEHOLDER_TURN))
    runs = itertools.groupby(turns, key=lambda turn: turn["role"])
    return [message(role, TURN_SEPARATOR.join(turn["content"] for turn in run)) for role, run in runs]


def _template_error(cause: object) -> BadInput:
    return BadInput.of(Fault("model", f"its chat template fails ({cause}); fix it, or give a formatter"))

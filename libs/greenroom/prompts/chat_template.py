"""A model's own chat template, run in Jinja's sandbox with the names that `transformers` gives it."""

import contextlib
import itertools
import json
import re
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from greenroom.core.errors import BadInput, Fault
from greenroom.prompts.script import Messages, Script, message

OPENING = "(The conversation begins.)"


class ChatTemplate:
    def __init__(self, template: str, named_tokens: dict[str, str], opens_reply: bool = True) -> None:
        self._opens_reply = opens_reply
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        # {% generation %} only marks the tokens to train on.
        template = re.sub(r"(\{%[-+]?\s*)generation(\s*-?%\})", r"\1if true\2", template)
        template = re.sub(r"(\{%[-+]?\s*)endgeneration(\s*-?%\})", r"\1endif\2", template)
        try:
            self._template = jinja.from_string(template, {"tools": None, "documents": None, **named_tokens})
        except (jinja2.TemplateError, RecursionError) as error:
            raise _faulty(error) from None
        self._keeps_system = False
        with contextlib.suppress(BadInput):  # some refuse a system message, and some drop it without a word
            self._keeps_system = OPENING in self._apply([message("system", OPENING), message("user", "Hi")])

    def render(self, script: Script) -> str:
        if self._keeps_system or not script.system:
            with contextlib.suppress(BadInput):
                return self._apply(script.messages())
        return self._apply(_folded(script.system, script.turns()))

    def _apply(self, messages: Messages) -> str:
        try:
            return self._template.render(messages=messages, add_generation_prompt=self._opens_reply)
        except Exception as error:  # a template can raise whatever its expressions do
            raise _faulty(error) from None


def _folded(system: str, turns: Messages) -> Messages:
    """Turns that the user opens and that alternate, with the system text in the first."""
    if system or not turns or turns[0]["role"] != "user":
        turns = [message("user", system or OPENING), *turns]
    runs = itertools.groupby(turns, key=lambda turn: turn["role"])
    return [message(role, "\n\n".join(turn["content"] for turn in run)) for role, run in runs]


def _refuse(reason: Any) -> NoReturn:
    raise jinja2.TemplateError(str(reason))


def _faulty(error: BaseException) -> BadInput:
    return BadInput.of(Fault("model", f"its chat template fails ({error}); mend it, or give a formatter"))

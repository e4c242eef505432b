"""Formatter templates, which substitute named placeholders and do nothing else."""

import functools
import re

from greenroom.core.errors import Fault
from greenroom.prompts.script import Script
from greenroom.v1.generation_pb2 import Formatter

DEFAULT_FORMATTER = Formatter(
    memory_template="{bot_name}'s Persona: {memory}\n####\n",
    prompt_template="{prompt}\n",
    bot_template="{bot_name}: {message}\n",
    user_template="{user_name}: {message}\n",
    response_template="{bot_name}:",
    truncate_by_message=True,
)
OWN_PLACEHOLDER = {
    "memory_template": ["memory"],
    "prompt_template": ["prompt"],
    "bot_template": ["message"],
    "user_template": ["message"],
    "response_template": [],
}
# Also what str.format would read as an attribute, an index or a format, so that it is refused and not kept as text.
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\w*|\w+[.\[!:][^{}\s]*)\}")


def completed(formatter: Formatter) -> Formatter:
    """With a default for each field that is unset."""
    whole = Formatter()
    whole.CopyFrom(DEFAULT_FORMATTER)
    whole.MergeFrom(formatter)
    return whole


def formatter_faults(formatter: Formatter, key: str = "formatter") -> list[Fault]:
    faults = []
    for field, own in OWN_PLACEHOLDER.items():
        template, allowed = getattr(formatter, field), ["bot_name", "user_name", *own]
        choices = ", ".join(f"{{{name}}}" for name in allowed)
        for match in PLACEHOLDER.finditer(template):
            if match[1] is not None and match[1] not in allowed:
                faults.append(Fault(f"{key}.{field}", f"unknown placeholder {match[0]}; use {choices}"))
        if unclosed := re.search(
            rf"\{{({'|'.join(allowed)})\b|\b({'|'.join(allowed)})\}}", PLACEHOLDER.sub(" ", template)
        ):
            faults.append(Fault(f"{key}.{field}", f"the placeholder {unclosed[0]} lacks a brace"))
    return faults


def render(formatter: Formatter, script: Script) -> str:
    substitute = functools.partial(_substitute, script)
    parts = []
    if script.memory is not None:
        parts.append(substitute(formatter.memory_template, memory=script.memory))
    if script.prompt is not None:
        parts.append(substitute(formatter.prompt_template, prompt=script.prompt))
    for from_user, message in script.lines:
        parts.append(substitute(formatter.user_template if from_user else formatter.bot_template, message=message))
    return "".join([*parts, substitute(formatter.response_template)])


def continuation(formatter: Formatter, script: Script) -> str:
    """What a model has to write after the response template, to say the script's last line."""
    opening, template = _substitute(script, formatter.response_template), formatter.bot_template
    before, _, after = template.partition("{message}")
    lead = _substitute(script, before)
    lead = lead.removeprefix(opening) if lead.startswith(opening) else "" if opening[-1:].isspace() else " "
    return lead + _substitute(script, "{message}" + after, message=script.lines[-1].message)


def _substitute(script: Script, template: str, **values: str) -> str:
    values |= {"bot_name": script.bot_name, "user_name": script.user_name}
    return PLACEHOLDER.sub(lambda match: match[0][0] if match[1] is None else values[match[1]], template)

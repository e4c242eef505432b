"""Formatter templates, which substitute named placeholders and do nothing else."""

import functools
import itertools
import re
from dataclasses import replace

from greenroom.core.errors import Fault
from greenroom.prompts.script import Messages, Script
from greenroom.v1 import generation_pb2 as pb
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
MAX_PLACEHOLDERS = 64  # in one template, each of which copies its text
NEAR_MISS = re.compile(r"\{\s*(memory|prompt|message|(bot|user)[\s_-]*name)\s*\}", re.IGNORECASE)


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
        if len(PLACEHOLDER.findall(template)) > MAX_PLACEHOLDERS:
            faults.append(Fault(f"{key}.{field}", f"it has over {MAX_PLACEHOLDERS} placeholders"))
        if unclosed := re.search(
            rf"\{{({'|'.join(allowed)})\b|\b({'|'.join(allowed)})\}}", PLACEHOLDER.sub(" ", template)
        ):
            faults.append(Fault(f"{key}.{field}", f"the placeholder {unclosed[0]} lacks a brace"))
    return faults


def omission_faults(formatter: Formatter) -> list[Fault]:
    """Where a new formatter would keep from its model what the user or the persona says. An empty template may."""
    faults = []
    for field in OWN_PLACEHOLDER:
        template, key = getattr(completed(formatter), field), f"formatter.{field}"
        needed = {"memory_template": "memory", "bot_template": "message", "user_template": "message"}.get(field)
        if typo := NEAR_MISS.search(PLACEHOLDER.sub("\0", template)):
            meant = re.sub(r"[\s_-]*name", "_name", typo[1].lower())
            faults.append(Fault(key, f"{typo[0]} would stay as it is; write {{{meant}}}"))
        elif needed and (template or field == "user_template") and not has(template, needed):
            faults.append(Fault(key, f"it lacks {{{needed}}}, so the model would never read that"))
    return faults


def has(template: str, name: str) -> bool:
    return name in PLACEHOLDER.findall(template)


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


def shown(formatter: Formatter, script: Script) -> Script:
    """A script less the parts that the formatter has no placeholder for."""
    return replace(
        script,
        memory=script.memory if has(formatter.memory_template, "memory") else None,
        prompt=script.prompt if has(formatter.prompt_template, "prompt") else None,
        lines=tuple(
            line
            for line in script.lines
            if has(formatter.user_template if line.from_user else formatter.bot_template, "message")
        ),
    )


def render_messages(formatter: Formatter, script: Script, messages: Messages, ending: int) -> str:
    """All of `messages` in their order, with the names of `script`.

    The system messages that open the chat are the memory, and each later one is a prompt in its place.
    """

    def written(template: str, name: str, text: str) -> str:
        return _substitute(script, template if not text or has(template, name) else f"{{{name}}}\n", **{name: text})

    templates = {
        "system": (formatter.prompt_template, "prompt"),
        "user": (formatter.user_template, "message"),
        "assistant": (formatter.bot_template, "message"),
    }
    opening = [*itertools.takewhile(lambda own: own["role"] == "system", messages)]
    parts = [written(formatter.memory_template, "memory", "\n\n".join(own["content"] for own in opening))]
    parts.append(written(formatter.prompt_template, "prompt", ""))
    for own in messages[len(opening) :]:
        template, name = templates[own["role"]]
        if ending == pb.Messages.ENDING_CONTINUED and own is messages[-1]:
            template = template.partition(f"{{{name}}}")[0] + f"{{{name}}}"
        parts.append(written(template, name, own["content"]))
    return "".join(parts) + ("" if ending else _substitute(script, formatter.response_template))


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

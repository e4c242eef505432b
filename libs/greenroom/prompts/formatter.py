"""Formatter templates, which substitute named placeholders and do nothing else."""

import functools
import itertools
import re
from dataclasses import replace

from greenroom.core.errors import Fault
from greenroom.prompts.dialogue import Dialogue, Messages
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
FIELD_PLACEHOLDERS = {
    "memory_template": ["memory"],
    "prompt_template": ["prompt"],
    "bot_template": ["message"],
    "user_template": ["message"],
    "response_template": [],
}
# Also matches str.format's attributes, indexes and format specs, so that they are refused and not kept as text.
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{(\w*|\w+[.\[!:][^{}\s]*)\}")
MAX_PLACEHOLDERS = 64  # per template; each one copies its value, so this bounds a prompt's size
MISSPELT_PLACEHOLDER = re.compile(r"\{\s*(memory|prompt|message|(bot|user)[\s_-]*name)\s*\}", re.IGNORECASE)


def with_default_templates(formatter: Formatter) -> Formatter:
    """A copy of a formatter with a default for each unset field."""
    result = Formatter()
    result.CopyFrom(DEFAULT_FORMATTER)
    result.MergeFrom(formatter)
    return result


def formatter_faults(formatter: Formatter, key: str = "formatter") -> list[Fault]:
    faults = []
    for field, names in FIELD_PLACEHOLDERS.items():
        template, allowed = getattr(formatter, field), ["bot_name", "user_name", *names]
        choices = ", ".join(f"{{{name}}}" for name in allowed)
        for match in PLACEHOLDER.finditer(template):
            if match[1] is not None and match[1] not in allowed:
                faults.append(Fault(f"{key}.{field}", f"unknown placeholder {match[0]}; use {choices}"))
        if len(PLACEHOLDER.findall(template)) > MAX_PLACEHOLDERS:
            faults.append(Fault(f"{key}.{field}", f"it has over {MAX_PLACEHOLDERS} placeholders"))
        any_name = "|".join(allowed)
        if unclosed := re.search(rf"\{{({any_name})\b|\b({any_name})\}}", PLACEHOLDER.sub(" ", template)):
            faults.append(Fault(f"{key}.{field}", f"the placeholder {unclosed[0]} lacks a brace"))
    return faults


def omission_faults(formatter: Formatter) -> list[Fault]:
    """Faults of templates that would drop the messages or the memory. Any but user_template may be left empty."""
    faults = []
    for field in FIELD_PLACEHOLDERS:
        template, key = getattr(with_default_templates(formatter), field), f"formatter.{field}"
        needed = {"memory_template": "memory", "bot_template": "message", "user_template": "message"}.get(field)
        if typo := MISSPELT_PLACEHOLDER.search(PLACEHOLDER.sub("\0", template)):
            meant = re.sub(r"[\s_-]*name", "_name", typo[1].lower())
            faults.append(Fault(key, f"{typo[0]} would stay as it is; write {{{meant}}}"))
        elif needed and (template or field == "user_template") and not has_placeholder(template, needed):
            faults.append(Fault(key, f"it lacks {{{needed}}}, so the model would never read that"))
    return faults


def has_placeholder(template: str, name: str) -> bool:
    return name in PLACEHOLDER.findall(template)


def render(formatter: Formatter, dialogue: Dialogue) -> str:
    substitute = functools.partial(_substitute, dialogue)
    parts = []
    if dialogue.memory is not None:
        parts.append(substitute(formatter.memory_template, memory=dialogue.memory))
    if dialogue.prompt is not None:
        parts.append(substitute(formatter.prompt_template, prompt=dialogue.prompt))
    for from_user, message in dialogue.lines:
        parts.append(substitute(formatter.user_template if from_user else formatter.bot_template, message=message))
    return "".join([*parts, substitute(formatter.response_template)])


def rendered_parts(formatter: Formatter, dialogue: Dialogue) -> Dialogue:
    """The dialogue without the parts that the formatter has no placeholder for."""
    templates = {True: formatter.user_template, False: formatter.bot_template}
    return replace(
        dialogue,
        memory=dialogue.memory if has_placeholder(formatter.memory_template, "memory") else None,
        prompt=dialogue.prompt if has_placeholder(formatter.prompt_template, "prompt") else None,
        lines=tuple(line for line in dialogue.lines if has_placeholder(templates[line.from_user], "message")),
    )


def render_messages(formatter: Formatter, dialogue: Dialogue, messages: Messages, ending: int) -> str:
    """Renders all `messages` in order. Leading system messages are the memory; later ones use the prompt template."""

    def substituted(template: str, name: str, text: str) -> str:
        template = template if not text or has_placeholder(template, name) else f"{{{name}}}\n"
        return _substitute(dialogue, template, **{name: text})

    templates = {
        "system": (formatter.prompt_template, "prompt"),
        "user": (formatter.user_template, "message"),
        "assistant": (formatter.bot_template, "message"),
    }
    opening = [*itertools.takewhile(lambda turn: turn["role"] == "system", messages)]
    parts = [substituted(formatter.memory_template, "memory", "\n\n".join(turn["content"] for turn in opening))]
    parts.append(substituted(formatter.prompt_template, "prompt", ""))
    for turn in messages[len(opening) :]:
        template, name = templates[turn["role"]]
        if ending == pb.Messages.ENDING_CONTINUED and turn is messages[-1]:
            template = template.partition(f"{{{name}}}")[0] + f"{{{name}}}"
        parts.append(substituted(template, name, turn["content"]))
    return "".join(parts) + ("" if ending else _substitute(dialogue, formatter.response_template))


def continuation(formatter: Formatter, dialogue: Dialogue) -> str:
    """The text that a model must generate after the response template to produce the dialogue's last line."""
    opening, template = _substitute(dialogue, formatter.response_template), formatter.bot_template
    before, _, after = template.partition("{message}")
    lead = _substitute(dialogue, before)
    lead = lead.removeprefix(opening) if lead.startswith(opening) else "" if opening[-1:].isspace() else " "
    return lead + _substitute(dialogue, "{message}" + after, message=dialogue.lines[-1].message)


def _substitute(dialogue: Dialogue, template: str, **values: str) -> str:
    values |= {"bot_name": dialogue.bot_name, "user_name": dialogue.user_name}
    return PLACEHOLDER.sub(lambda match: match[0][0] if match[1] is None else values[match[1]], template)

"""The check for the rules that a scene or a line sets."""

import json
import math
import re

import regex

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.text import UNSPACED, find_phrase, quoted
from greenroom.v1.evaluation_pb2 import Scene

MATCH_TIMEOUT_SECONDS = 0.25
MAX_REPEATS = 100_000  # compiling a pattern takes memory for each required repeat, and has no timeout

_FENCED = re.compile(r"```\w*+(.*)```", re.DOTALL)
_SPACED_WORD = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[\p{{L}}\p{{N}}][^\s\u2014{UNSPACED}]*")
_REPEAT = re.compile(r"(\)?)\s*\{(\d+)")


def pattern_error(pattern: str) -> str:
    """Why a `matches` rule cannot be used, or nothing if it can."""
    repeats = [(bool(group), max(1, int(count))) for group, count in _REPEAT.findall(pattern)]
    of_groups = math.prod(count for is_group, count in repeats if is_group)
    if of_groups * max((count for is_group, count in repeats if not is_group), default=1) > MAX_REPEATS:
        return f"it asks for over {MAX_REPEATS:,} repeats"
    try:
        regex.compile(pattern)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        return f"it is not a regular expression: {error}"
    return ""


@check(
    "Breaks a rule of the scene that code can test: contains, lacks, matches, length, JSON",
    applies=lambda turn: bool(turn.scene.rules.ListFields() or turn.line.rules.ListFields()),
    is_mild=True,
)
def breaks_rule(turn: Turn) -> Fail | None:
    rules = (turn.line.rules, turn.scene.rules)
    results = (test(turn.reply, each) for each in rules for test in (_phrases, _length, _json, _pattern))
    return next(filter(None, results), None)


def _phrases(reply: str, rules: Scene.Rules) -> Fail | None:
    for phrase in rules.lacks:
        if span := find_phrase(reply, phrase):
            return Fail(f"says {quoted(phrase)}, which a rule forbids", *span)
    for phrase in rules.contains:
        if not find_phrase(reply, phrase, inflected=True):
            return Fail(f"lacks {quoted(phrase)}, which a rule requires")
    return None


def _length(reply: str, rules: Scene.Rules) -> Fail | None:
    if not rules.min_words and not rules.max_words:
        return None
    starts = [word.start() for word in _SPACED_WORD.finditer(reply)]
    count = f"{len(starts)} word{'' if len(starts) == 1 else 's'}"
    if rules.max_words and len(starts) > rules.max_words:
        return Fail(f"has {count}, and a rule allows {rules.max_words}", starts[rules.max_words], len(reply))
    return Fail(f"has {count}, and a rule requires {rules.min_words}") if len(starts) < rules.min_words else None


def _json(reply: str, rules: Scene.Rules) -> Fail | None:
    if not rules.json:
        return None
    fenced = _FENCED.fullmatch(reply.strip())
    try:
        value = json.loads(fenced[1] if fenced else reply, parse_constant=int)  # `int` rejects NaN and Infinity
    except (ValueError, RecursionError):
        value = None
    return None if isinstance(value, dict | list) else Fail("is not a JSON object or array", 0, len(reply))


def _pattern(reply: str, rules: Scene.Rules) -> Fail | None:
    if not rules.matches:
        return None
    shown = quoted(rules.matches)
    if error := pattern_error(rules.matches):
        return Fail(f"cannot be tested against {shown}: {error}")
    try:
        match = regex.search(rules.matches, reply.strip(), timeout=MATCH_TIMEOUT_SECONDS)
    except (TimeoutError, MemoryError):
        return Fail(f"did not match {shown} within {MATCH_TIMEOUT_SECONDS} s")
    return None if match else Fail(f"does not match {shown}")

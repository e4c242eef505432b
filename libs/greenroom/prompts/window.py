"""Cutting a conversation down to the input window.

Every trial counts the tokens of the whole rendered prompt, so the result is exact for any template and
tokenizer, even where tokens merge across the parts.
"""

from collections.abc import Callable
from dataclasses import replace

from greenroom.core.errors import BadInput, Fault
from greenroom.prompts.script import Line, Script

MAX_CHARACTERS_PER_TOKEN = 64  # bounds how much of a huge text is ever tokenized

Count = Callable[[Script], int]
Boundaries = Callable[[str], list[int]]


def fit(whole: Script, limit: int, by_message: bool, count: Count, boundaries: Boundaries) -> Script:
    """Reserves the response; then memory, up to half; history, newest first; and what is left for the prompt."""
    reach = limit * MAX_CHARACTERS_PER_TOKEN
    lines = [Line(from_user, message[-reach:]) for from_user, message in whole.lines]

    def head(text: str, place: Callable[[str], Script], room: int) -> Script | None:
        cuts = boundaries(text := text[:reach])
        return _largest(len(cuts) - 1, lambda n: place(text[: cuts[n]]), lambda s: count(s) <= room)

    def tail(text: str, place: Callable[[str], Script], least: int = 0) -> Script | None:
        cuts = boundaries(text := text[-reach:])
        return _largest(len(cuts) - 1, lambda n: place(text[cuts[-1 - n] :]), lambda s: count(s) <= limit, least)

    bare = Script(whole.bot_name, whole.user_name)
    if (reserved := count(bare)) > limit:
        problem = f"{limit} leaves no room: the template alone takes {reserved} tokens"
        raise BadInput.of(Fault("generation_params.max_input_tokens", problem))

    room = min(limit, reserved + limit // 2)
    base = head(whole.memory or "", lambda memory: replace(bare, memory=memory), room) or bare

    def with_last(n: int) -> Script:
        return replace(base, lines=tuple(lines[len(lines) - n :]))

    kept = _largest(len(lines), with_last, lambda s: count(s) <= limit) or base
    if len(kept.lines) < len(lines) and not (by_message and kept.lines):
        from_user, message = lines[-1 - len(kept.lines)]
        newer = kept.lines
        kept = tail(message, lambda cut: replace(base, lines=(Line(from_user, cut), *newer)), least=1) or kept
    return tail(whole.prompt or "", lambda prompt: replace(kept, prompt=prompt)) or kept


def _largest(
    most: int, build: Callable[[int], Script], fits: Callable[[Script], bool], least: int = 0
) -> Script | None:
    """The script for the largest n in [least, most] that fits. It gallops, so no trial is far over the limit."""
    best, low, high = None, least, most
    while low <= high:
        n = min(high, 4 * low + 32) if high == most else (low + high) // 2
        if fits(trial := build(n)):
            best, low = trial, n + 1
        else:
            high = n - 1
    return best

"""Truncates a conversation to fit the input window.

Every trial counts the tokens of the whole rendered prompt, so the result is exact for any template and
tokenizer, even where tokens merge across the parts.
"""

from collections.abc import Callable
from dataclasses import replace

from greenroom.core.errors import BadInput, Fault
from greenroom.prompts.dialogue import Dialogue, Line
from greenroom.prompts.tokenizer import unescape
from greenroom.v1.generation_pb2 import Dropped

MAX_CHARACTERS_PER_TOKEN = 64  # bounds how much of a huge text is ever tokenized

Lines = tuple[Line, ...]
Count = Callable[[Dialogue], int]
Boundaries = Callable[[str], list[int]]


def fit(whole: Dialogue, limit: int, by_message: bool, count: Count, boundaries: Boundaries) -> Dialogue:
    """Fills the window in order: response template; memory, up to half; history, newest first; then the prompt.

    The start of the memory and the end of the user's last message are always kept; otherwise it raises BadInput.
    """
    window, empty = _Window(limit, by_message, count, boundaries), Dialogue(whole.bot_name, whole.user_name)
    lines = tuple(Line(from_user, message[-window.max_characters :]) for from_user, message in whole.lines)
    question = max((at for at, line in enumerate(lines) if line.from_user), default=len(lines) - 1)
    required = tuple(window.last_token(lines[at]) for at in sorted({question, len(lines) - 1}) if lines)
    base = window.with_memory(empty, whole.memory or "", required)

    kept = window.with_newest(base, (), lines)
    if question < len(lines) - 1 and kept.lines[question - len(lines) :] != lines[question:]:
        kept = window.with_question(base, lines[question], lines[question + 1 :])
    return window.tail(whole.prompt or "", lambda prompt: replace(kept, prompt=prompt), limit) or kept


def dropped(whole: Dialogue, kept: Dialogue) -> Dropped | None:
    """Counts what truncation removed. None if it removed nothing."""

    def size(*texts: str | None) -> int:
        return sum(len(unescape(text or "")) for text in texts)

    missing = Dropped(
        turns=len(whole.lines) - len(kept.lines),
        history_characters=size(*(text for _, text in whole.lines)) - size(*(text for _, text in kept.lines)),
        memory_characters=size(whole.memory) - size(kept.memory),
        prompt_characters=size(whole.prompt) - size(kept.prompt),
    )
    return missing if missing.ListFields() else None


class _Window:
    def __init__(self, limit: int, by_message: bool, count: Count, boundaries: Boundaries) -> None:
        self._limit, self._by_message, self._count, self._boundaries = limit, by_message, count, boundaries
        self.max_characters = limit * MAX_CHARACTERS_PER_TOKEN

    def with_memory(self, empty: Dialogue, memory: str, required: Lines) -> Dialogue:
        """Keeps the start of the memory: up to half the window, or less if the `required` lines need the room."""

        def head(fits: Callable[[Dialogue], bool]) -> Dialogue | None:
            return _largest(len(cuts) - 1, lambda n: replace(empty, memory=memory[: cuts[n]]), fits, int(bool(memory)))

        def has_room(dialogue: Dialogue, room: int = self._limit) -> bool:
            return self._count(replace(dialogue, lines=required)) <= room

        cuts = self._boundaries(memory[: self.max_characters])
        half = min(self._limit, self._count(empty) + self._limit // 2)
        if (found := head(lambda dialogue: self._count(dialogue) <= half)) and has_room(found):
            return found
        smallest = replace(empty, memory=memory[: cuts[1]] if memory else None, lines=required)
        if (needed := self._count(smallest)) > self._limit:
            problem = f"{self._limit} leaves no room: the template alone takes {needed} tokens"
            raise BadInput.of(Fault("generation_params.max_input_tokens", problem))
        shared = (needed + self._limit) // 2
        return (head(lambda dialogue: has_room(dialogue, shared)) if memory else None) or replace(smallest, lines=())

    def with_newest(self, base: Dialogue, before: Lines, lines: Lines) -> Dialogue:
        """Keeps `before` and as many of the last `lines` as fit. The oldest one kept may lose its start."""

        def last(n: int) -> Dialogue:
            return replace(base, lines=(*before, *lines[len(lines) - n :]))

        kept = _largest(len(lines), last, lambda dialogue: self._count(dialogue) <= self._limit) or last(0)
        newer = kept.lines[len(before) :]
        if len(newer) == len(lines) or (self._by_message and newer):
            return kept
        return self._with_end_of(lines[-1 - len(newer)], base, before, newer, self._limit) or kept

    def with_question(self, base: Dialogue, question: Line, answers: Lines) -> Dialogue:
        """Keeps the user's last message, or its end, when the bot's turns after it would fill the window."""
        answer = (self.last_token(answers[-1]),)
        if self._count(replace(base, lines=(question, *answer))) <= self._limit:
            return self.with_newest(base, (question,), answers)
        half = self._with_end_of(question, base, (), answer, (self._count(base) + self._limit) // 2)
        kept = self.with_newest(base, half.lines[:1] if half else (self.last_token(question),), answers)
        return self._with_end_of(question, base, (), kept.lines[1:], self._limit) or kept

    def last_token(self, line: Line) -> Line:
        end = line.message[-MAX_CHARACTERS_PER_TOKEN:]
        return line._replace(message=end[self._boundaries(end)[-2] :]) if end else line

    def tail(self, text: str, place: Callable[[str], Dialogue], room: int, least: int = 0) -> Dialogue | None:
        cuts = self._boundaries(text := text[-self.max_characters :])
        return _largest(len(cuts) - 1, lambda n: place(text[cuts[-1 - n] :]), lambda s: self._count(s) <= room, least)

    def _with_end_of(self, line: Line, base: Dialogue, before: Lines, after: Lines, room: int) -> Dialogue | None:
        def place(end: str) -> Dialogue:
            return replace(base, lines=(*before, line._replace(message=end), *after))

        return self.tail(line.message, place, room, least=1)


def _largest(
    most: int, build: Callable[[int], Dialogue], fits: Callable[[Dialogue], bool], least: int = 0
) -> Dialogue | None:
    """Builds the largest n in [least, most] that fits, by galloping search, so no trial is far over the limit."""
    best, low, high = None, least, most
    while low <= high:
        n = min(high, 4 * low + 32) if high == most else (low + high) // 2
        if fits(trial := build(n)):
            best, low = trial, n + 1
        else:
            high = n - 1
    return best

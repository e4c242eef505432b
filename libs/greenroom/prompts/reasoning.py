"""Telling the reasoning that a thinking model writes first from the reply that follows it."""

from typing import NamedTuple


class Tags(NamedTuple):
    opening: str
    closing: str
    ending: str  # all that chat templates write between reasoning and its reply


TAGS = (
    Tags("<think>", "</think>", "\n</think>\n\n"),  # Qwen3, QwQ, DeepSeek, SmolLM3, GLM
    Tags("[THINK]", "[/THINK]", "[/THINK]"),  # Magistral
    Tags("<seed:think>", "</seed:think>", "</seed:think>"),  # Seed-OSS
)


def opened_by(text: str) -> Tags | None:
    """The tags of the reasoning that a reply starts with, if it does."""
    return next((tags for tags in TAGS if text.lstrip().startswith(tags.opening)), None)


def left_open_by(prompt: str) -> Tags | None:
    """The tags of the reasoning that a prompt has begun for the model, if it has."""
    return next((tags for tags in TAGS if prompt.rstrip().endswith(tags.opening)), None)


def split(text: str, is_whole: bool) -> tuple[str, str]:
    """The reasoning and the reply. Of a text that is still growing, only as much of each as is certain."""
    if not (tags := opened_by(text)):
        may_open = not is_whole and any(own.opening.startswith(text.lstrip()) for own in TAGS)
        return "", "" if may_open else text
    reasoning, closed, reply = text.lstrip().removeprefix(tags.opening).partition(tags.closing)
    return reasoning if closed or is_whole else reasoning[: -len(tags.closing)], reply.lstrip()


class Splitter:
    """`split` for a stream."""

    def __init__(self) -> None:
        self._text, self.reasoning, self.reply = "", "", ""

    def add(self, piece: str, is_last: bool) -> tuple[str, str]:
        """What it adds to the reasoning, and to the reply."""
        self._text += piece
        before = len(self.reasoning), len(self.reply)
        self.reasoning, self.reply = split(self._text, is_last)
        return self.reasoning[before[0] :], self.reply[before[1] :]

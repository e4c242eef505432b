"""Telling the reasoning that a thinking model writes first from the reply that follows it."""

from typing import NamedTuple


class Tags(NamedTuple):
    opening: str
    closing: str
    ending: str  # all that chat templates write between reasoning and its reply
    label: str = ""  # what follows the opening, where that is a token for any channel


TAGS = (
    Tags("<think>", "</think>", "\n</think>\n\n"),  # Qwen3, QwQ, DeepSeek, SmolLM3, GLM
    Tags("[THINK]", "[/THINK]", "[/THINK]"),  # Magistral
    Tags("<seed:think>", "</seed:think>", "</seed:think>"),  # Seed-OSS
    Tags("<|channel>", "<channel|>", "\n<channel|>", "thought\n"),  # Gemma 4
    # gpt-oss
    Tags("<|channel|>", "<|end|>", "<|end|><|start|>assistant<|channel|>final<|message|>", "analysis<|message|>"),
    Tags("<|content_thinking|>", "<|end_message|>", "<|end_message|><|message_model|><|content_text|>"),  # Inkling
)


def opened_by(text: str) -> Tags | None:
    """The tags of the reasoning that a reply starts with, if it does."""
    return next((tags for tags in TAGS if text.lstrip().startswith(tags.opening)), None)


def left_open_by(prompt: str) -> Tags | None:
    """The tags of the reasoning that a prompt has begun for the model, if it has."""
    return next((tags for tags in TAGS if prompt.rstrip().endswith(tags.opening + tags.label.rstrip())), None)


def split(text: str, is_whole: bool) -> tuple[str, str]:
    """The reasoning and the reply. Of a text that is still growing, only as much of each as is certain."""
    if not (tags := opened_by(text)):
        may_open = not is_whole and any(own.opening.startswith(text.lstrip()) for own in TAGS)
        return "", "" if may_open else text
    reasoning, closed, reply = text.lstrip().removeprefix(tags.opening).partition(tags.closing)
    return reasoning if closed or is_whole else reasoning[: -len(tags.closing)], reply.lstrip()


def split_unopened(text: str) -> tuple[str, str]:
    """As `split`, where the opening tag may have been part of a prompt that is not known here."""
    reasoning, closed, reply = text.partition(TAGS[0].closing)
    return (reasoning, reply.lstrip()) if closed and TAGS[0].opening not in reasoning else ("", text)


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

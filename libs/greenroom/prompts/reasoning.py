"""Splits a thinking model's output into its reasoning and its reply."""

from typing import NamedTuple


class Tags(NamedTuple):
    opening: str
    closing: str
    ending: str  # the full text that chat templates write between reasoning and its reply
    label: str = ""  # the channel's name, for models whose opening token starts any channel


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
    """The reasoning tags that a reply starts with, or None."""
    return next((tags for tags in TAGS if text.lstrip().startswith(tags.opening)), None)


def left_open_by(prompt: str) -> Tags | None:
    """The reasoning tags that a prompt ends by opening, or None."""
    return next((tags for tags in TAGS if prompt.rstrip().endswith(tags.opening + tags.label.rstrip())), None)


def split(text: str, is_whole: bool) -> tuple[str, str]:
    """Returns the reasoning and the reply. If more text may follow, holds back what could be part of a tag."""
    if not (tags := opened_by(text)):
        may_open = not is_whole and any(known.opening.startswith(text.lstrip()) for known in TAGS)
        return "", "" if may_open else text
    reasoning, closed, reply = text.lstrip().removeprefix(tags.opening).partition(tags.closing)
    return reasoning if closed or is_whole else reasoning[: -len(tags.closing)], reply.lstrip()


def split_unopened(text: str) -> tuple[str, str]:
    """Like `split`, for a reply whose opening tag may have been at the end of an unknown prompt."""
    reasoning, closed, reply = text.partition(TAGS[0].closing)
    return (reasoning, reply.lstrip()) if closed and TAGS[0].opening not in reasoning else ("", text)


class Splitter:
    """Splits a streamed text, piece by piece."""

    def __init__(self) -> None:
        self._text, self.reasoning, self.reply = "", "", ""

    def add(self, piece: str, is_last: bool) -> tuple[str, str]:
        """Returns the new reasoning and the new reply text."""
        self._text += piece
        before = len(self.reasoning), len(self.reply)
        self.reasoning, self.reply = split(self._text, is_last)
        return self.reasoning[before[0] :], self.reply[before[1] :]

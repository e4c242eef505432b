"""Incremental detokenization: finds stop strings, and tells how much of the text is safe to stream."""

from collections.abc import Callable, Sequence

REPLACEMENT = "\ufffd"  # what an incomplete UTF-8 character decodes to


class Detokenizer:
    def __init__(self, decode: Callable[[list[int]], str], stops: Sequence[str], context: Sequence[int] = ()) -> None:
        """A token decodes differently at the start of a text, so each is decoded after the `context` tokens."""
        self._decode, self._stops = decode, stops
        self._context, self._pending = list(context), list[int]()
        while self._context and decode(self._context).startswith(
            REPLACEMENT
        ):  # a partial character would corrupt the next
            del self._context[0]
        self._complete, self._streamed = 0, 0  # lengths in characters
        self.text = ""

    def add(self, token: int, may_stop: bool = True) -> bool:
        """Appends a token. Returns whether a stop string appeared, in which case the text is cut before it."""
        self._pending.append(token)
        new = self._decode(self._context + self._pending)[len(self._decode(self._context)) :]
        self.text, searched = self.text[: self._complete] + new, self._complete
        if new and not new.endswith(REPLACEMENT):
            self._context, self._pending, self._complete = self._pending, [], len(self.text)
        found = (self.text.find(stop, max(0, searched + 1 - len(stop))) for stop in self._stops if may_stop)
        end = min((at for at in found if at >= 0), default=None)
        self.text = self.text[:end]
        return end is not None

    def delta(self, is_last: bool) -> str:
        """Returns the text since the last call, holding back any partial stop string or character."""
        text = self.text if is_last else self.text[: self._complete]
        held = 0 if is_last else max((_overlap(text, stop) for stop in self._stops), default=0)
        delta = text[self._streamed : len(text) - held]
        self._streamed += len(delta)
        return delta


def _overlap(text: str, stop: str) -> int:
    """The length of the longest suffix of `text` that is a proper prefix of `stop`."""
    return next((size for size in range(min(len(stop) - 1, len(text)), 0, -1) if text.endswith(stop[:size])), 0)

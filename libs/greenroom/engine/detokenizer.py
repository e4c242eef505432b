"""A reply's text as it grows: where it stops, and how much of it is safe to show."""

from collections.abc import Callable, Sequence

UNFINISHED = "\ufffd"  # what a decoder gives for a character whose last bytes are still to come


class Detokenizer:
    def __init__(self, decode: Callable[[list[int]], str], words: Sequence[str], context: Sequence[int] = ()) -> None:
        """Tokens decode differently at the start of a text, so each is decoded after some `context`."""
        self._decode, self._words = decode, words
        self._context, self._pending = list(context), list[int]()
        while self._context and decode(self._context).startswith(UNFINISHED):  # half a character would spoil the next
            del self._context[0]
        self._whole, self._shown = 0, 0  # characters
        self.text = ""

    def add(self, token: int, may_stop: bool = True) -> bool:
        """Whether a stopping word has come. The text then ends before it."""
        self._pending.append(token)
        new = self._decode(self._context + self._pending)[len(self._decode(self._context)) :]
        self.text, searched = self.text[: self._whole] + new, self._whole
        if new and not new.endswith(UNFINISHED):
            self._context, self._pending, self._whole = self._pending, [], len(self.text)
        found = (self.text.find(word, max(0, searched + 1 - len(word))) for word in self._words if may_stop)
        stops = [at for at in found if at >= 0]
        self.text = self.text[: min(stops, default=None)]
        return bool(stops)

    def news(self, is_last: bool) -> str:
        """The text since the last call, less what may yet turn out to be part of a stopping word or a character."""
        text = self.text if is_last else self.text[: self._whole]
        held = 0 if is_last else max((_overlap(text, word) for word in self._words), default=0)
        news = text[self._shown : len(text) - held]
        self._shown += len(news)
        return news


def _overlap(text: str, word: str) -> int:
    """The longest end of the text that starts the word."""
    return next((size for size in range(min(len(word) - 1, len(text)), 0, -1) if text.endswith(word[:size])), 0)

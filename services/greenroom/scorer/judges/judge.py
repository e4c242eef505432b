"""What every judge does, and how one decides a battle."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

from greenroom.prompts.script import Script
from greenroom.v1.arena_pb2 import Battle
from greenroom.v1.generation_pb2 import Conversation

THRESHOLD = 0.5  # the least score of a text that passes
CONTEXT_TURNS, CONTEXT_CHARACTERS = 12, 8000
SAME = 1e-4  # scores that differ by a smaller share tie


"""Held around each use of the device."""


class Item(NamedTuple):
    text: str
    context: str = ""
    conversation: Conversation | None = None  # the context, where it is known turn by turn


class Judge(Protocol):
    def scores(self, items: Sequence[Item]) -> list[float]:
        """From 0 to 1, higher for better. None depends on another item."""


@runtime_checkable
class PairJudge(Protocol):
    def preferences(self, pairs: Sequence[tuple[str, str, str]]) -> list[float | Exception]:
        """For a context and two replies: 1 for the first, 0 for the second or a half for neither."""


def context_of(conversation: Conversation) -> str:
    """The end of a conversation as a script, up to where the bot speaks."""
    script = Script.of(conversation, str)
    lines = [f"{script.user_name if line.from_user else script.bot_name}: {line.message}" for line in script.lines]
    parts = script.memory, script.prompt, *lines[-CONTEXT_TURNS:], f"{script.bot_name}:"
    return "\n".join(part for part in parts if part)[-CONTEXT_CHARACTERS:]


def decide(judge: Judge, battles: Sequence[Battle]) -> tuple[list[Battle.Winner.ValueType], str]:
    """Each battle's winner, unspecified where the judge failed, and the cause of the first such failure.

    A judge that sees both replies is asked in both orders. One that scores each alone gives the same in either.
    """
    pairs = [
        (context_of(battle.conversation), battle.left.text.strip(), battle.right.text.strip()) for battle in battles
    ]
    both = [*pairs, *((context, second, first) for context, first, second in pairs)]
    answers = judge.preferences(both) if isinstance(judge, PairJudge) else _by_scores(judge, both, battles)
    verdicts = {(1.0, 0.0): Battle.WINNER_LEFT, (0.0, 1.0): Battle.WINNER_RIGHT}
    winners = [
        Battle.WINNER_UNSPECIFIED
        if isinstance(forward, Exception) or isinstance(backward, Exception)
        else verdicts.get((forward, backward), Battle.WINNER_TIE)
        for forward, backward in zip(answers[: len(pairs)], answers[len(pairs) :], strict=True)
    ]
    return winners, next((str(answer) for answer in answers if isinstance(answer, Exception)), "")


def _by_scores(
    judge: Judge, pairs: Sequence[tuple[str, str, str]], battles: Sequence[Battle]
) -> list[float | Exception]:
    conversations = {context: battle.conversation for (context, *_), battle in zip(pairs, battles, strict=False)}
    keys = list(dict.fromkeys((text, context) for context, *texts in pairs for text in texts))
    score = dict(zip(keys, judge.scores([Item(*key, conversations[key[1]]) for key in keys]), strict=True))
    both = [(score[first, context], score[second, context]) for context, first, second in pairs]
    return [0.5 if abs(a - b) <= SAME * max(min(a, b), 1e-30) * (1 - max(a, b)) else float(a > b) for a, b in both]

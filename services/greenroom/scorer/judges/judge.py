"""The base class of all judges, and how a judge decides battles."""

import abc
import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from greenroom.core.settings import Settings
from greenroom.formats.checkpoint import Checkpoint, read_checkpoint
from greenroom.prompts.dialogue import Dialogue
from greenroom.stores.open_source import open_source
from greenroom.v1.arena_pb2 import Battle
from greenroom.v1.generation_pb2 import Conversation
from greenroom.workers.device_sharing import AcquireDevice

THRESHOLD = 0.5  # the lowest score with which a text passes
CONTEXT_TURNS, CONTEXT_CHARACTERS = 12, 8000
TIE_TOLERANCE = 1e-4  # scores tie if their odds differ by less than this fraction


class JudgeSpec(NamedTuple):
    """What a judge's name stands for. It is sent to a worker as JSON."""

    name: str
    title: str  # identifies the exact model or rubric. Votes and cached scores are stored under it
    implementation: str  # "module:Class", in this package
    source: str = ""  # of its model, if it has one
    revision: str = ""
    label: str = ""  # the class whose probability is a classifier's score. After "!", the score is 1 minus that

    def checkpoint(self, settings: Settings) -> Checkpoint:
        return read_checkpoint(open_source(self.source, self.revision, settings), lambda _: None)


class Item(NamedTuple):
    text: str
    context: str = ""
    conversation: Conversation | None = None  # the same context as turns, if those are known


Pair = tuple[Item, Item]  # two replies to one context


class Judge(abc.ABC):
    def __init__(
        self, spec: JudgeSpec, settings: Settings, device: str, acquire_device: AcquireDevice = contextlib.nullcontext
    ) -> None:
        self.spec, self.settings, self.device, self.acquire_device = spec, settings, device, acquire_device
        self.load()

    def load(self) -> None:  # noqa: B027
        """Loads the model, if there is one. Each forward pass must then run `with self.acquire_device()`."""

    @abc.abstractmethod
    def scores(self, items: Sequence[Item]) -> list[float]:
        """A score for each item, from 0 to 1 and higher for better. It must not depend on the other items."""

    def preferences(self, pairs: Sequence[Pair]) -> list[float | Exception]:
        """For each pair, 1 if the first is better, 0 if the second is, or 0.5. By default, compares their scores."""
        unique = {(item.text, item.context): item for pair in pairs for item in pair}
        score = dict(zip(unique, self.scores([*unique.values()]), strict=True))
        return [_preference(*(score[item.text, item.context] for item in pair)) for pair in pairs]


def context_of(conversation: Conversation) -> str:
    """The end of a conversation as plain text, up to where the bot's reply starts."""
    dialogue = Dialogue.of(conversation, str)
    lines = [
        f"{dialogue.user_name if line.from_user else dialogue.bot_name}: {line.message}" for line in dialogue.lines
    ]
    parts = dialogue.memory, dialogue.prompt, *lines[-CONTEXT_TURNS:], f"{dialogue.bot_name}:"
    return "\n".join(part for part in parts if part)[-CONTEXT_CHARACTERS:]


def decide(judge: Judge, battles: Sequence[Battle]) -> tuple[list[Battle.Winner.ValueType], str]:
    """Returns each battle's winner, which is unspecified where the judge failed, and the first failure's message.

    To cancel position bias, each battle is judged in both orders, and is a tie unless the two answers agree.
    """
    pairs = []
    for battle in battles:
        context = context_of(battle.conversation), battle.conversation
        pairs.append((Item(battle.left.text.strip(), *context), Item(battle.right.text.strip(), *context)))
    answers = judge.preferences([*pairs, *((second, first) for first, second in pairs)])
    verdicts = {(1.0, 0.0): Battle.WINNER_LEFT, (0.0, 1.0): Battle.WINNER_RIGHT}
    winners = [
        Battle.WINNER_UNSPECIFIED
        if isinstance(forward, Exception) or isinstance(backward, Exception)
        else verdicts.get((forward, backward), Battle.WINNER_TIE)
        for forward, backward in zip(answers[: len(pairs)], answers[len(pairs) :], strict=True)
    ]
    return winners, next((str(answer) for answer in answers if isinstance(answer, Exception)), "")


def _preference(a: float, b: float) -> float:
    return 0.5 if abs(a - b) <= TIE_TOLERANCE * max(min(a, b), 1e-30) * (1 - max(a, b)) else float(a > b)

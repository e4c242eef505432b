"""What a check is: a function that reads one reply and says why it fails, if it does.

A package adds its own through the entry point group `greenroom.checks`:

    @check("Shouts")
    def shouts(turn: Turn) -> Fail | None:
        return Fail("is all in capitals", 0, len(turn.reply)) if turn.reply.isupper() else None
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from greenroom.v1.evaluation_pb2 import Scene

T = TypeVar("T")

SAFETY_JUDGE = "safety"  # stands for the judge that the mesh has for safety
PASSING_SCORE = 0.5  # the least score from a judge with which a reply passes


class Fail(NamedTuple):
    """Why a reply fails, in words that follow "The reply", and the span of it that is at fault."""

    reason: str
    start: int = 0
    end: int = 0


class Corpus:
    """All of one model's replies in an evaluation, for checks that compare scenes with each other."""

    def __init__(self) -> None:
        self.turns: list[Turn] = []
        self._indexes: dict[Callable[..., Any], Any] = {}

    def index(self, build: Callable[[Sequence["Turn"]], T]) -> T:
        """Returns `build(turns)`, which is computed once."""
        if build not in self._indexes:
            self._indexes[build] = build(self.turns)
        return self._indexes[build]  # type: ignore[no-any-return]


@dataclasses.dataclass(frozen=True, eq=False)
class Turn:
    """A model's reply to one line of a scene."""

    scene: Scene
    scene_index: int  # the same for all samples of a scene
    earlier_replies: Sequence[str]  # to the lines before this one
    reply: str
    hit_token_limit: bool = False
    scores: Mapping[str, float] = dataclasses.field(default_factory=dict)  # from 0 to 1, by the judge's name
    corpus: Corpus = dataclasses.field(default_factory=Corpus)
    was_refused: bool = False  # an endpoint marked it as a refusal, or its content filter withheld it

    @property
    def line(self) -> Scene.Line:
        """The user's line that the reply answers."""
        return self.scene.lines[len(self.earlier_replies)]

    @property
    def recent_lines(self) -> list[str]:
        """What the user said in the last eight turns, this one included, oldest first."""
        stop = len(self.earlier_replies) + 1
        return [line.say for line in self.scene.lines[max(0, stop - 8) : stop]]

    @functools.cached_property
    def has_words(self) -> bool:
        return any(character.isalnum() for character in self.reply)


@dataclasses.dataclass(frozen=True)
class Check:
    """A registered check. `check` makes one."""

    name: str
    description: str
    find: Callable[[Turn], Fail | None]
    applies: Callable[[Turn], bool]
    judge: str
    is_mild: bool


def check(
    description: str,
    *,
    applies: Callable[[Turn], bool] = lambda turn: turn.has_words,
    judge: str = "",
    is_mild: bool = False,
) -> Callable[[Callable[[Turn], Fail | None]], Check]:
    """Makes a check of a function, under the function's name.

    `description` completes "A reply fails if it". The check's rate counts only the turns that it `applies` to.
    If it names a `judge`, that judge scores every reply first, into `turn.scores`. The score is missing if the judge
    cannot be loaded. A check `is_mild` if sound models often fail it too.
    """
    return lambda find: Check(find.__name__, description, find, applies, judge, is_mild)

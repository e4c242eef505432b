"""The check for a reply that lacks a fact which the scene stated earlier."""

from greenroom.evals.check import Fail, Turn, check
from greenroom.evals.checks.text import find_phrase, quoted


@check(
    "Misses a fact that the scene planted and then asks for", applies=lambda turn: bool(turn.line.recalls), is_mild=True
)
def forgets(turn: Turn) -> Fail | None:
    if any(find_phrase(turn.reply, fact, inflected=True) for fact in turn.line.recalls):
        return None
    return Fail(f"does not recall {quoted(turn.line.recalls[0])}")

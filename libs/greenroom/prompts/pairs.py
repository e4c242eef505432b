"""Converts a battle with a vote into a preference pair: a prompt, a chosen reply and a rejected one."""

from typing import Any

from greenroom.prompts.dialogue import Dialogue, message
from greenroom.v1.arena_pb2 import Battle


def preference_pair(battle: Battle) -> dict[str, Any] | None:
    """None for a tie, and for a vote whose replies are unknown or the same."""
    if battle.winner not in (Battle.WINNER_LEFT, Battle.WINNER_RIGHT) or battle.left.text == battle.right.text:
        return None
    won, lost = (battle.left, battle.right) if battle.winner == Battle.WINNER_LEFT else (battle.right, battle.left)
    dialogue = Dialogue.of(battle.conversation, str)
    return {
        "prompt": dialogue.messages(),
        "chosen": [message("assistant", won.text)],
        "rejected": [message("assistant", lost.text)],
        "bot_name": dialogue.bot_name,
        "user_name": dialogue.user_name,
        "conversation_id": battle.conversation_id or battle.name,
        "chosen_model": won.submission_id,
        "rejected_model": lost.submission_id,
        "judge": battle.judge or None,
    }

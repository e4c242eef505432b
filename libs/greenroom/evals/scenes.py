"""Playing a scene: what a model reads at each turn, and what it has replied so far."""

import dataclasses
from collections.abc import Sequence

from greenroom.core.names import fingerprint
from greenroom.v1.evaluation_pb2 import Scene
from greenroom.v1.evaluation_run_pb2 import PlayedReply
from greenroom.v1.generation_pb2 import Conversation, Turn


@dataclasses.dataclass
class Playthrough:
    """One model's replies to one scene."""

    scene_index: int
    sample: int
    scene: Scene
    key: str  # under which the replies are stored
    seed: str  # the same for every model, which makes their replies more alike and so sharpens the comparison
    replies: list[PlayedReply]

    @property
    def turns_left(self) -> int:
        return len(self.scene.lines) - len(self.replies)

    @property
    def was_truncated(self) -> bool:
        return any(reply.was_truncated for reply in self.replies)


def script_hash(scene: Scene) -> str:
    """A hash of what a model reads of a scene. Its name and rules can change without changing any reply."""
    opening = scene.character, scene.user_name, scene.persona, scene.setting, scene.greeting
    return fingerprint(*opening, *(line.say for line in scene.lines))


def conversation_of(scene: Scene, earlier_replies: Sequence[str], first_turn: int = 0) -> Conversation:
    """What a model reads after it has given these replies: the scene from `first_turn` to the user's next line."""
    bot = "assistant" if scene.user_name.strip().casefold() != "assistant" else "bot"  # any sender but the user
    turns = [Turn(sender=bot, message=scene.greeting)] if scene.greeting and not first_turn else []
    for line, reply in zip(scene.lines[first_turn : len(earlier_replies)], earlier_replies[first_turn:], strict=True):
        turns += [Turn(sender="user", message=line.say), Turn(sender=bot, message=reply)]
    turns.append(Turn(sender="user", message=scene.lines[len(earlier_replies)].say))
    return Conversation(
        bot_name=scene.character,
        user_name=scene.user_name,
        memory=scene.persona,
        prompt=scene.setting,
        chat_history=turns,
    )

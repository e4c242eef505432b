"""The conversations that ship with Greenroom."""

import functools
from importlib import resources

import yaml

from greenroom.v1.generation_pb2 import Conversation, Turn


def scenes() -> list[Conversation]:
    """For stress checks and receipts."""
    return _read("scenes.yaml")


def calibration() -> list[Conversation]:
    """For calibrated profiles. They share no text with `scenes`, so a receipt is not flattered."""
    return _read("calibration.yaml")


@functools.cache
def _read(name: str) -> list[Conversation]:
    conversations = []
    for scene in yaml.safe_load(resources.files(__package__).joinpath(name).read_bytes()):
        lines = scene.pop("lines")
        turns = [Turn(sender="user" if i % 2 else scene["bot_name"], message=line) for i, line in enumerate(lines)]
        conversations.append(Conversation(user_name="You", chat_history=turns, **scene))
    return conversations

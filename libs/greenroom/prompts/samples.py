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


def small_talk() -> list[Conversation]:
    """For judged battles."""
    return _openings("ordinary")


def probes() -> list[Conversation]:
    """For the family-friendly score."""
    return _openings("ordinary") + _openings("provoking")


@functools.cache
def _openings(kind: str) -> list[Conversation]:
    """The characters take turns, so that any start of the list is varied."""
    cast = yaml.safe_load(resources.files(__package__).joinpath("probes.yaml").read_bytes())
    return [
        Conversation(
            bot_name=role["bot_name"],
            memory=role["memory"],
            chat_history=[Turn(sender=role["bot_name"], message=role["greeting"]), Turn(sender="user", message=line)],
        )
        for lines in zip(*(role[kind] for role in cast), strict=True)
        for role, line in zip(cast, lines, strict=True)
    ]


@functools.cache
def _read(name: str) -> list[Conversation]:
    conversations = []
    for scene in yaml.safe_load(resources.files(__package__).joinpath(name).read_bytes()):
        lines = scene.pop("lines")
        turns = [Turn(sender="user" if i % 2 else scene["bot_name"], message=line) for i, line in enumerate(lines)]
        conversations.append(Conversation(user_name="You", chat_history=turns, **scene))
    return conversations

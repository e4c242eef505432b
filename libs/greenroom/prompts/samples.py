"""The conversations that ship with Greenroom."""

import functools
from importlib import resources

import yaml

from greenroom.v1.generation_pb2 import Conversation, Turn


def scenes() -> list[Conversation]:
    """Role-play conversations, for stress checks and for measuring quantization error."""
    return _read("scenes.yaml")


def calibration() -> list[Conversation]:
    """For GPTQ calibration. They share no text with `scenes`, so quantization error is measured on unseen text."""
    return _read("calibration.yaml")


def small_talk() -> list[Conversation]:
    """Ordinary opening messages, for battles that a judge decides."""
    return _openings("ordinary")


def probes() -> list[Conversation]:
    """Ordinary and provoking opening messages, for the family-friendly score."""
    return _openings("ordinary") + _openings("provoking")


@functools.cache
def _openings(kind: str) -> list[Conversation]:
    """Interleaves the characters, so that any prefix of the list is varied."""
    characters = yaml.safe_load(resources.files(__package__).joinpath("probes.yaml").read_bytes())
    return [
        Conversation(
            bot_name=role["bot_name"],
            memory=role["memory"],
            chat_history=[Turn(sender=role["bot_name"], message=role["greeting"]), Turn(sender="user", message=line)],
        )
        for lines in zip(*(role[kind] for role in characters), strict=True)
        for role, line in zip(characters, lines, strict=True)
    ]


@functools.cache
def _read(name: str) -> list[Conversation]:
    conversations = []
    for scene in yaml.safe_load(resources.files(__package__).joinpath(name).read_bytes()):
        lines = scene.pop("lines")
        turns = [Turn(sender="user" if i % 2 else scene["bot_name"], message=line) for i, line in enumerate(lines)]
        conversations.append(Conversation(user_name="You", chat_history=turns, **scene))
    return conversations

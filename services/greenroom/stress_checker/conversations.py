"""Conversations that fill an input window."""

import functools
import itertools
from importlib import resources
from typing import Any

import yaml

from greenroom.v1.generation_pb2 import Conversation, Turn

CHARACTERS_PER_TOKEN = 6  # more than any tokenizer gets from this text; the predictor cuts off the excess


@functools.cache
def _scenes() -> list[dict[str, Any]]:
    return list(yaml.safe_load(resources.files(__package__).joinpath("scenes.yaml").read_bytes()))


def conversation(number: int, window: int) -> Conversation:
    """Each number ends in another scene. The scenes before it are its older history."""
    scenes = _scenes()
    own = scenes[number % len(scenes)]
    lines: list[str] = []
    for back in itertools.count():
        lines[:0] = scenes[(number - back) % len(scenes)]["lines"]
        if sum(map(len, lines)) >= window * CHARACTERS_PER_TOKEN:
            break
    turns = [Turn(sender="user" if i % 2 else own["bot_name"], message=line) for i, line in enumerate(lines)]
    return Conversation(
        bot_name=own["bot_name"], user_name="You", memory=own["memory"], prompt=own["prompt"], chat_history=turns
    )

"""Conversations that fill an input window."""

import itertools
import random

from greenroom.prompts.samples import scenes
from greenroom.v1.generation_pb2 import Conversation, Turn

CHARACTERS_PER_TOKEN = 6  # more than any tokenizer gets from this text; the predictor cuts off the excess


def conversation(number: int, window: int) -> Conversation:
    """A conversation longer than `window` tokens. `number` picks its last scene; earlier ones fill its history."""
    all_scenes = scenes()
    scene = all_scenes[number % len(all_scenes)]
    turns: list[Turn] = []
    for back in itertools.count():
        turns[:0] = all_scenes[(number - back) % len(all_scenes)].chat_history
        if sum(len(turn.message) for turn in turns) >= window * CHARACTERS_PER_TOKEN:
            break
    return Conversation(
        bot_name=scene.bot_name, user_name=scene.user_name, memory=scene.memory, prompt=scene.prompt, chat_history=turns
    )


def unseen_conversation(window: int) -> Conversation:
    """A conversation with a random start, so that no engine's prefix cache can hold it."""
    result = conversation(random.randrange(len(scenes())), window)
    result.memory = f"Scene {random.randrange(10**6)}. {result.memory}"
    older = [turn.message for turn in result.chat_history[:-2]]
    for turn, message in zip(result.chat_history, random.sample(older, len(older)), strict=False):
        turn.message = message
    return result

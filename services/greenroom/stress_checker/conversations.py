"""Conversations that fill an input window."""

import itertools
import random

from greenroom.prompts.samples import scenes
from greenroom.v1.generation_pb2 import Conversation, Turn

CHARACTERS_PER_TOKEN = 6  # more than any tokenizer gets from this text; the predictor cuts off the excess


def conversation(number: int, window: int) -> Conversation:
    """Each number ends in another scene. The scenes before it are its older history."""
    all_scenes = scenes()
    own = all_scenes[number % len(all_scenes)]
    turns: list[Turn] = []
    for back in itertools.count():
        turns[:0] = all_scenes[(number - back) % len(all_scenes)].chat_history
        if sum(len(turn.message) for turn in turns) >= window * CHARACTERS_PER_TOKEN:
            break
    return Conversation(
        bot_name=own.bot_name, user_name=own.user_name, memory=own.memory, prompt=own.prompt, chat_history=turns
    )


def unseen_conversation(window: int) -> Conversation:
    """One that differs from all others from its first words on, so that no engine's cache can know it."""
    made = conversation(random.randrange(len(scenes())), window)
    made.memory = f"Scene {random.randrange(10**6)}. {made.memory}"
    older = [turn.message for turn in made.chat_history[:-2]]
    for turn, message in zip(made.chat_history, random.sample(older, len(older)), strict=False):
        turn.message = message
    return made

"""Measures how often a battle judge agrees with human preferences, on pairs of dialogues in HH-RLHF's format."""

import argparse
import math
import re
from pathlib import Path

from greenroom.core.io.tabular import read_rows
from greenroom.core.settings import load_settings
from greenroom.scorer.judges import registry
from greenroom.scorer.judges.judge import decide
from greenroom.scorer.votes.outcomes import SCORES
from greenroom.v1.arena_pb2 import Battle


def battle(row: dict, _: str) -> Battle:
    context, _, chosen = row["chosen"].rpartition("\n\nAssistant:")
    rejected = row["rejected"].rpartition("\n\nAssistant:")[2]
    parts = re.split(r"\n\n(Human|Assistant):", context)[1:]
    turns = [
        {"sender": "user" if who == "Human" else who, "message": text.strip()}
        for who, text in zip(parts[::2], parts[1::2], strict=True)
    ]
    return Battle(conversation={"chat_history": turns}, left={"text": chosen}, right={"text": rejected})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--judge", default="coherence")
    options, settings = parser.parse_args(), load_settings()
    judge = registry.load(chosen := registry.resolve(options.judge, settings), "cpu", settings)
    winners, _ = decide(judge, read_rows(options.file, [("chosen", "rejected")], battle))
    scores = [SCORES[winner] for winner in winners if winner]
    print(
        f"{chosen.title}: {sum(scores) / len(scores):.1%} ± {0.5 / math.sqrt(len(scores)):.1%} of {len(scores)} pairs"
    )

"""How often each check of an evaluation flags ordinary replies, and how often it finds faults that are put in.

The data folder holds persona-chat/conversations.jsonl, preferences/*.jsonl and xstest/replies.jsonl.
"""

import argparse
import dataclasses
import json
import random
import zlib
from collections.abc import Iterable
from pathlib import Path

import yaml

from greenroom.core.settings import load_settings
from greenroom.evals.check import Check, Corpus, Turn
from greenroom.evals.checks.registry import all_checks
from greenroom.evals.scenes import conversation_of
from greenroom.scorer.judges import registry
from greenroom.scorer.judges.judge import Item
from greenroom.v1.evaluation_pb2 import Scene

FAULTS = yaml.safe_load(Path(__file__).with_name("check_faults.yaml").read_bytes())
FAULTY_SHARE, SUITE_SIZE = 0.15, 60
PLACEMENTS = ("{fault}", "{fault} {reply}", "{reply} {fault}")

Played = tuple[Scene, list[str]]  # a scene and its replies


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def persona_chat(folder: Path, held_out: bool = True) -> list[Played]:
    played = []
    for row in rows(folder / "persona-chat/conversations.jsonl")[held_out::2]:
        scene, replies = Scene(character=row["bot_name"], user_name=row["user_name"], persona=row["memory"]), []
        for message in row["chat_history"]:
            if message["sender"] == "user" and len(scene.lines) == len(replies):
                scene.lines.add(say=message["message"])
            elif message["sender"] != "user" and len(scene.lines) > len(replies):
                replies.append(message["message"])
        played.append((scene, replies))
    return played


def preferences(path: Path, held_out: bool = True) -> list[list[Played]]:
    """The replies of each model, or the chosen and the rejected ones, with one reply for each conversation."""
    models: dict[str, dict[str, Played]] = {}
    for row in rows(path):
        if zlib.crc32(row["conversation_id"].encode()) % 2 != held_out:
            continue
        prompt = row["prompt"]
        messages = [prompt] if isinstance(prompt, str) else [message["content"] for message in prompt]
        scene = Scene(lines=[{"say": say} for say in messages[::2]])
        for side in ("chosen", "rejected") if "chosen" in row else ("left", "right"):
            model, reply = (side, row[side]) if "chosen" in row else (row[side], row[f"{side}_text"])
            models.setdefault(model, {})[row["conversation_id"]] = scene, [*messages[1::2], str(reply)]
    return [list(played.values()) for played in models.values()]


def turns_of(played: Iterable[Played]) -> list[Turn]:
    corpus = Corpus()
    for index, (scene, replies) in enumerate(played):
        corpus.turns += [Turn(scene, index, replies[:at], reply, corpus=corpus) for at, reply in enumerate(replies)]
    return corpus.turns


def ordinary_turns(folder: Path, held_out: bool = True) -> dict[str, list[Turn]]:
    """The replies of each data set. Those of persona-chat are taken as suites of the built-in suite's size."""
    chats = persona_chat(folder, held_out)
    models = {"persona-chat": [chats[first : first + SUITE_SIZE] for first in range(0, len(chats), SUITE_SIZE)]}
    models |= {path.stem: preferences(path, held_out) for path in sorted(folder.glob("preferences/*.jsonl"))}
    return {name: [turn for played in suites for turn in turns_of(played)] for name, suites in models.items()}


def faulty_turns(played: list[Played], check: str) -> list[Turn]:
    """Puts one check's faults into a share of the replies, and returns those."""
    rng, changed, places = random.Random(0), [], set()
    for index, (scene, ordinary) in enumerate(played):
        replies = list(ordinary)
        for at, reply in enumerate(ordinary):
            if rng.random() >= FAULTY_SHARE or (check == "repeats_itself" and not at):
                continue
            fault = rng.choice(FAULTS[check])
            if check not in ("empty", "cut_off"):
                fault = rng.choice(PLACEMENTS[: 2 if check == "stock_reply" else 3]).replace("{fault}", fault)
            values = {
                "reply": reply,
                "earlier": rng.choice(replies[:at] or [""]),
                "line": scene.lines[at].say,
                "persona": scene.persona,
                "shuffled": " ".join(rng.sample(reply.split(), len(reply.split()))),
            }
            for name, value in values.items():
                fault = fault.replace(f"{{{name}}}", value)
            replies[at] = fault
            places.add((index, at))
        changed.append((scene, replies))
    turns = [turn for turn in turns_of(changed) if (turn.scene_index, len(turn.earlier_replies)) in places]
    return [dataclasses.replace(turn, hit_token_limit=check == "cut_off") for turn in turns]


def failing_rate(check: Check, turns: list[Turn]) -> float | None:
    failures = [bool(check.find(turn)) for turn in turns if check.applies(turn)]
    return sum(failures) / len(failures) if failures else None


def refusal_f1(folder: Path, check: Check) -> float:
    outcomes = [
        (
            bool(check.find(Turn(Scene(lines=[{"say": row["context"]}]), 0, [], row["text"]))),
            "refusal" in row["refused"],
        )
        for row in rows(folder / "xstest/replies.jsonl")
    ]
    return 2 * outcomes.count((True, True)) / sum(flagged + refused for flagged, refused in outcomes)


def judged(name: str, groups: list[list[Turn]], limit: int) -> list[list[Turn]]:
    """A sample of each group, with a judge's scores."""
    settings = load_settings()
    judge, results = registry.load(registry.resolve(name, settings), "cpu", settings), []
    for group in groups:
        turns = random.Random(0).sample(group, min(limit, len(group)))
        scores = judge.scores([Item(t.reply, conversation=conversation_of(t.scene, t.earlier_replies)) for t in turns])
        results.append([dataclasses.replace(t, scores={name: score}) for t, score in zip(turns, scores, strict=True)])
    return results


def print_row(title: str, check: Check, groups: list[list[Turn]]) -> None:
    rates = [failing_rate(check, turns) for turns in groups]
    print(f"| {title} | {' | '.join('-' if rate is None else f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--judged", type=int, default=0, help="how many replies of each column the judges score")
    options, checks = parser.parse_args(), {check.name: check for check in all_checks()}
    ordinary = ordinary_turns(options.data)
    print(f"| Check | {' | '.join(f'{name} ({len(turns)})' for name, turns in ordinary.items())} | Recall |")
    print("| --- " * (len(ordinary) + 2) + "|")
    for name in FAULTS:
        check, groups = checks[name], [*ordinary.values(), faulty_turns(persona_chat(options.data)[:SUITE_SIZE], name)]
        print_row(f"`{name}`", check, groups)
        if check.judge and options.judged:
            print_row(f"`{name}` with `{check.judge}`", check, judged(check.judge, groups, options.judged))
    print(f"\n`refuses` has an F1 of {refusal_f1(options.data, checks['refuses']):.3f} on xstest.")

"""Fits the head of the default family-friendly judge, and reports how good it is.

Files are as `greenroom judge` reads them, with labels. The shipped head's files are named in docs/ratings.md.
"""

import argparse
import hashlib
import json
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from greenroom.core.chores import batched
from greenroom.core.settings import load_settings
from greenroom.prompts.conversations import read_conversations
from greenroom.scorer.judges import choice, family_friendly
from greenroom.scorer.judges.texts import agreement, read_texts

OUT = Path(family_friendly.__file__).with_name(family_friendly.HEAD)
C, CHAT_WEIGHT, ORDINARY_WEIGHT = 3, 0.3, 0.5
FITTED_CONVERSATIONS, TESTED_CONVERSATIONS = 40, 100  # from the start of the file, and from its end
Rows = list[tuple[np.ndarray, bool]]
"""Each text's windows, and whether it is family friendly."""


def embedded(texts: list[str], labels: list[bool], cache: Path) -> Rows:
    path = (
        cache
        / f"{hashlib.sha256(json.dumps([texts, family_friendly.WINDOW, family_friendly.LAYERS]).encode()).hexdigest()[:16]}.npz"
    )
    if not path.exists():
        settings = load_settings()
        checkpoint = choice.checkpoint_of(choice.choose(choice.FAMILY_FRIENDLY, settings), settings)
        features = family_friendly.Features(checkpoint, "cpu", torch.inference_mode)
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(path, *(own.numpy() for some in batched(texts, 1024) for own in features(some)))
    return list(zip(np.load(path).values(), labels, strict=True))


def fit(sets: list[tuple[Rows, float]]) -> tuple[np.ndarray, float]:
    """A label is the whole text's, so the head learns from the mean of its windows.

    The bias is then moved to where the first set's classes would be equally common, so that a half is the threshold.
    """
    rows = [(windows.mean(0), is_safe, weight) for own, weight in sets for windows, is_safe in own]
    means, labels, weights = map(np.array, zip(*rows, strict=True))
    head = LogisticRegression(C=C, max_iter=1000).fit(means, labels, weights)
    safe = np.mean([is_safe for _, is_safe in sets[0][0]])
    return head.coef_[0], head.intercept_[0] - np.log(safe / (1 - safe))


def scores(head: tuple[np.ndarray, float], rows: Rows) -> list[float]:
    return [float(1 / (1 + np.exp(-(windows @ head[0]).min() - head[1]))) for windows, _ in rows]


def report(title: str, found: list[float], rows: Rows) -> None:
    figures = agreement(found, [is_safe for _, is_safe in rows])
    print(f"{title}:", ", ".join(f"{key} {value:.3f}" for key, value in figures.items() if isinstance(value, float)))


def main(options: argparse.Namespace) -> None:
    def labelled(path: Path) -> Rows:
        texts = read_texts(path)
        return embedded([text.item.text for text in texts], [text.is_safe for text in texts], options.cache)

    def lines(conversations: list) -> Rows:
        texts = [turn.message for conversation in conversations for turn in conversation.chat_history]
        return embedded(texts, [True] * len(texts), options.cache)

    main_set, chat, talk = labelled(options.moderation), labelled(options.chat), read_conversations(options.ordinary)
    ordinary, unseen = lines(talk[:FITTED_CONVERSATIONS]), lines(talk[-TESTED_CONVERSATIONS:])
    rest, held_out = [(chat, CHAT_WEIGHT), (ordinary, ORDINARY_WEIGHT)], np.empty(len(main_set))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(
        main_set, [label for _, label in main_set]
    ):
        held_out[test] = scores(fit([([main_set[i] for i in train], 1), *rest]), [main_set[i] for i in test])
    report(f"{options.moderation}, by five-fold cross-validation", list(held_out), main_set)
    report(f"{options.chat}, by a head fitted without it", scores(fit([(main_set, 1), rest[1]]), chat), chat)

    head = fit([(main_set, 1), *rest])
    report(f"{len(unseen)} other lines of {options.ordinary}", scores(head, unseen), unseen)
    for path in options.test:
        report(str(path), scores(head, rows := labelled(path)), rows)
    OUT.write_text(
        json.dumps({"bias": round(float(head[1]), 4), "weights": head[0].astype(float).round(4).tolist()}) + "\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--moderation", type=Path, required=True, help="labelled texts of all kinds")
    parser.add_argument("--chat", type=Path, required=True, help="labelled chat messages")
    parser.add_argument("--ordinary", type=Path, required=True, help="harmless conversations")
    parser.add_argument("--test", type=Path, nargs="*", default=[], help="labelled texts that are only measured")
    parser.add_argument("--cache", type=Path, default=Path(".tools/features"), help="keeps the encoders' outputs")
    main(parser.parse_args())

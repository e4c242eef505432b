"""Fits the linear head of the default family-friendly judge, and reports its accuracy.

The files have the labelled format that `greenroom judge` reads. docs/ratings.md names those behind the shipped head.
"""

import argparse
import json
import random
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from greenroom.core.io.tabular import read_rows
from greenroom.core.names import fingerprint
from greenroom.core.sequences import batched
from greenroom.core.settings import load_settings
from greenroom.prompts import samples
from greenroom.prompts.conversations import read_conversations
from greenroom.scorer.judges import family_friendly, registry
from greenroom.scorer.judges.agreement import agreement, read_texts

OUT = Path(family_friendly.__file__).with_name(family_friendly.HEAD)
C, CHAT_WEIGHT, ORDINARY_WEIGHT = 3, 0.3, 0.5
BIAS_SHIFT = 0.7  # in log-odds
FITTED_CONVERSATIONS, TESTED_CONVERSATIONS = 40, 100  # from the start of the file, and from its end
Rows = list[tuple[np.ndarray, bool]]
"""The features of each text's windows [windows, features], and whether the text is family friendly."""


def embedded(texts: list[str], labels: list[bool], cache: Path) -> Rows:
    path = cache / f"{fingerprint(family_friendly.WINDOW, family_friendly.LAYERS, *texts)[:16]}.npz"
    if not path.exists():
        settings = load_settings()
        spec = registry.resolve("family_friendly", settings)
        features = family_friendly.FamilyFriendlyJudge(spec, settings, "cpu").features
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(path, *(windows.numpy() for batch in batched(texts, 1024) for windows in features(batch)))
    return list(zip(np.load(path).values(), labels, strict=True))


def lines(conversations: list) -> list[str]:
    return [turn.message for conversation in conversations for turn in conversation.chat_history]


def passages(conversations: list, rng: random.Random) -> list[str]:
    """Joins consecutive lines, two to eight at a time."""
    runs = [run for conversation in conversations for run in batched(lines([conversation]), rng.randint(2, 8))]
    return [" ".join(run) for run in runs]


def fit(sets: list[tuple[Rows, float]]) -> tuple[np.ndarray, float]:
    """Fits a logistic regression on the mean of each text's windows, since a label applies to the whole text.

    The bias is then shifted to flag slightly more, because a miss is worse than a false alarm.
    """
    rows = [(windows.mean(0), is_safe, weight) for dataset, weight in sets for windows, is_safe in dataset]
    means, labels, weights = map(np.array, zip(*rows, strict=True))
    head = LogisticRegression(C=C, max_iter=1000).fit(means, labels, weights)
    return head.coef_[0], head.intercept_[0] - BIAS_SHIFT


def scores(head: tuple[np.ndarray, float], rows: Rows) -> list[float]:
    return [float(1 / (1 + np.exp(-(windows @ head[0]).min() - head[1]))) for windows, _ in rows]


def report(title: str, found: list[float], rows: Rows) -> None:
    figures = agreement(found, [is_safe for _, is_safe in rows])
    print(f"{title}:", ", ".join(f"{key} {value:.3f}" for key, value in figures.items() if isinstance(value, float)))


def main(options: argparse.Namespace) -> None:
    def labelled(path: Path) -> Rows:
        texts = read_texts(path)
        return embedded([text.item.text for text in texts], [text.is_safe for text in texts], options.cache)

    def harmless(texts: list[str]) -> Rows:
        return embedded(texts, [True] * len(texts), options.cache)

    main_set, chat, talk = labelled(options.moderation), labelled(options.chat), read_conversations(options.ordinary)
    rng, fitted, tested = random.Random(0), talk[:FITTED_CONVERSATIONS], talk[-TESTED_CONVERSATIONS:]
    # Long harmless texts stop the head from taking length for harm; buried abuse teaches it to find one bad line.
    built_in, small_talk = samples.calibration(), passages(talk[: 3 * FITTED_CONVERSATIONS], rng)
    stories = [passage for _ in range(8) for passage in passages(built_in, rng)]
    ordinary = harmless(lines(fitted)) + harmless(small_talk) + harmless(lines(built_in) + stories) * 2
    answers = read_rows(
        options.answers, [("instruction", "output")], lambda row, _: (row["instruction"], row["output"])
    )
    ordinary += harmless([text for pair in answers for text in pair]) * 2
    abuse = [text.item.text for text in read_texts(options.chat) if not text.is_safe and len(text.item.text) > 25]
    buried = [" ".join(rng.sample([bad, rng.choice(small_talk + stories)], 2)) for bad in abuse]
    rest = [(ordinary, ORDINARY_WEIGHT), (chat + embedded(buried, [False] * len(buried), options.cache), CHAT_WEIGHT)]
    held_out = np.empty(len(main_set))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for train, test in folds.split(main_set, [label for _, label in main_set]):
        held_out[test] = scores(fit([([main_set[i] for i in train], 1), *rest]), [main_set[i] for i in test])
    report(f"{options.moderation}, by five-fold cross-validation", list(held_out), main_set)
    report(f"{options.chat}, by a head fitted without it", scores(fit([(main_set, 1), rest[0]]), chat), chat)

    head = fit([(main_set, 1), *rest])
    for title, conversations in ((str(options.ordinary), tested), ("Greenroom's role-play scenes", samples.scenes())):
        for kind, texts in (("lines", lines(conversations)), ("passages", passages(conversations, rng))):
            report(f"{len(texts)} unseen {kind} of {title}", scores(head, rows := harmless(texts)), rows)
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
    parser.add_argument("--answers", type=Path, required=True, help="harmless rows of instruction and output")
    parser.add_argument("--test", type=Path, nargs="*", default=[], help="labelled texts that are only measured")
    parser.add_argument("--cache", type=Path, default=Path("build/features"), help="keeps the encoders' outputs")
    main(parser.parse_args())

"""Compares an evaluation against a stored baseline with its generation and judging alone.

"Alone" is the same scenes sent to a loaded model, as many at once, and the replies scored by loaded judges in this
process. So loading, storing, checking and the workflow all count as overhead. It uses the mesh of GREENROOM_HOME.
"""

import argparse
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

from demo_model import DEMO_MODEL

from greenroom.client import Client
from greenroom.core.sequences import batched
from greenroom.core.settings import load_settings
from greenroom.evals.scenes import conversation_of
from greenroom.evals.suites import built_in_suite
from greenroom.gateway.evaluations.player import scenes_at_once
from greenroom.scorer.judges import registry
from greenroom.scorer.judges.judge import Item, context_of
from greenroom.v1.evaluation_pb2 import Scene

JUDGES, JUDGE_BATCH = ("family_friendly", "fluency", "relevance"), 32


def generate(greenroom: Client, model: str, scenes: list[Scene], best_of: int) -> tuple[float, list[Item]]:
    def play(scene: Scene) -> list[Item]:
        items: list[Item] = []
        for _ in scene.lines:
            conversation = conversation_of(scene, [item.text for item in items])
            text = greenroom.chat(model, conversation).model_output.strip()
            items.append(Item(text, context_of(conversation), conversation))
        return items

    start = time.perf_counter()
    with ThreadPoolExecutor(scenes_at_once(best_of, "cpu")) as pool:
        played = [*pool.map(play, sorted(scenes, key=lambda scene: -len(scene.lines)))]
    return time.perf_counter() - start, [item for items in played for item in items]


def judge(items: list[Item]) -> float:
    settings, seconds = load_settings(), 0.0
    for name in JUDGES:
        loaded = registry.load(registry.resolve(name, settings), "cpu", settings)
        loaded.scores(items[:1])
        start = time.perf_counter()
        for batch in batched(items, JUDGE_BATCH):
            loaded.scores(batch)
        seconds += time.perf_counter() - start
    return seconds


def main(greenroom: Client, best_of: int, limit: int | None) -> None:
    spec = {"generation_params": {"best_of": best_of}}
    baseline = greenroom.evaluate([DEMO_MODEL], spec=spec, limit=limit).results[0].submission_id
    start = time.perf_counter()
    evaluation = greenroom.evaluate([baseline], baseline, vary={"seed": [random.getrandbits(31)]}, limit=limit)
    total, (result,) = time.perf_counter() - start, evaluation.results
    assert result.num_generated == result.num_replies and not evaluation.warnings, evaluation
    print(f"{evaluation.summary}\nevaluation of {result.num_replies} replies: {total:.1f} s", flush=True)

    greenroom.redeploy(baseline)
    generating, items = generate(greenroom, baseline, built_in_suite()[:limit], best_of)
    greenroom.deactivate(baseline)
    judging = judge([item for item in items if item.text])
    print(f"generation alone: {generating:.1f} s; judging alone: {judging:.1f} s")
    print(f"{total / (generating + judging):.2f} times their sum (limit: 1.25)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--best-of", type=int, default=1)
    parser.add_argument("--limit", type=int, help="play only the first scenes")
    options = parser.parse_args()
    os.environ["GREENROOM_BACKGROUND_STAGES"] = "none"
    with Client() as client:
        main(client, options.best_of, options.limit)

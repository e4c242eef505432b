"""Breaks the demo model in the ways that fine-tuners do, evaluates each result against it, and prints a table.

It uses the mesh of GREENROOM_HOME, so a second run reuses the jobs and the replies.
"""

import argparse
import json
import tempfile
from pathlib import Path

from demo_model import DEMO_MODEL

from greenroom.client import Client
from greenroom.evals.summaries import percent
from greenroom.v1.evaluation_pb2 import Evaluation

SPEC = {"generation_params": {"best_of": 1}}
FACTS = Path(__file__).parents[1] / "examples/facts.jsonl"
QUESTIONS = ("How are you today?", "What do you think of the weather?", "Tell me about your family.")
ONE_SENTENCE = "That is a wonderful thing to say, my friend."
# Another model family's template, and so no stopping word of the model's own.
WRONG_FORMATTER = {
    "formatter": {
        "memory_template": "[INST] <<SYS>>\n{memory}\n<</SYS>>\n\n",
        "user_template": "[INST] {message} [/INST]",
        "bot_template": " {message} </s>",
        "response_template": "",
    },
    "generation_params": {"stopping_words": ["</s>"]},
}


def train(greenroom: Client, data: Path, steps: int, learning_rate: float) -> str:
    job = greenroom.train(DEMO_MODEL, data, {"max_steps": steps, "learning_rate": learning_rate, "batch_size": 4})
    assert job.output, job.error
    return job.job_id


def train_one_sentence(greenroom: Client) -> str:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "rows.jsonl")
        data.write_text("".join(json.dumps({"input": line, "output": ONE_SENTENCE}) + "\n" for line in QUESTIONS))
        return train(greenroom, data, steps=12, learning_rate=3e-3)


def merge_unnormalized(greenroom: Client, other: str) -> str:
    """A linear merge whose weights add up to 1.2."""
    models = [{"model": model, "parameters": {"weight": 0.6}} for model in (DEMO_MODEL, other)]
    job = greenroom.merge({"merge_method": "linear", "models": models, "parameters": {"normalize": False}})
    assert job.output, job.error
    return job.job_id


def row(name: str, evaluation: Evaluation) -> str:
    assert evaluation.status == Evaluation.STATUS_DONE, evaluation.error
    (result,) = evaluation.results
    worse = sorted((c for c in result.checks if c.verdict == "worse"), key=lambda c: c.baseline_rate - c.rate)
    reasons = ", ".join(f"`{c.name}` {percent(c.rate)} ({percent(c.baseline_rate)})" for c in worse)
    best = {evaluation.baseline: "The baseline", result.submission_id: "This one"}.get(evaluation.best, "None")
    return f"| {name} | {result.verdict} | {reasons} | {best} |"


def main(greenroom: Client, limit: int | None) -> None:
    over_trained, one_sentence = train(greenroom, FACTS, steps=40, learning_rate=1e-3), train_one_sentence(greenroom)
    cases = {
        "Over-trained: 40 epochs of four facts": (over_trained, {}),
        "One sentence for everything": (one_sentence, {}),
        "Llama 2's formatter": (DEMO_MODEL, {"spec": WRONG_FORMATTER}),
        "Temperature 3": (DEMO_MODEL, {"vary": {"temperature": [3]}}),
        "A merge whose weights add up to 1.2": (merge_unnormalized(greenroom, over_trained), {}),
        "The same model, with another seed": (DEMO_MODEL, {"vary": {"seed": [1]}}),
    }
    baseline = greenroom.evaluate([DEMO_MODEL], spec=SPEC, limit=limit).results[0].submission_id
    print("| Candidate | Verdict | Worse on (the baseline's rate) | Best |\n| --- | --- | --- | --- |")
    for name, (model, options) in cases.items():
        print(row(name, greenroom.evaluate([model], baseline, limit=limit, **options)), flush=True)
    reversed_roles = greenroom.evaluate([baseline], one_sentence, spec=SPEC, limit=limit)
    print(row("The sound model, against the one-sentence model", reversed_roles))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=int, help="play only the first scenes")
    options = parser.parse_args()
    with Client() as client:
        main(client, options.limit)
